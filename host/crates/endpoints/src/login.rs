//! Reads an endpoint's Secrets, and makes of them the header and the TLS client with which requests are sent.
//!
//! The host may not watch Secrets. So it reads them again now and then, and at once when a login is refused.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use base64::prelude::*;
use http::{HeaderName, HeaderValue, header::AUTHORIZATION};
use oarlock_core::{
    api::{Endpoint, SecretKeyRef},
    model::HttpFailure,
    timers::timers,
};
use oarlock_kube::Resource;
use oarlock_modules::tls_config;
use tokio::sync::Mutex;

use crate::{Surroundings, oauth, scrub::Scrubber};

/// However many requests are refused, a login is renewed no more often than this.
const LEAST_AGE: Duration = Duration::from_secs(1);

/// All that one request needs in order to be let in.
pub struct Login {
    pub http: reqwest::Client,
    pub header: Option<(HeaderName, HeaderValue)>,
    pub scrubber: Scrubber,
    values: Values,
    /// When an OAuth token must be replaced.
    expires: Option<Instant>,
}

/// The values from the Secrets that an endpoint names, each under its usual key.
#[derive(Clone, Default, PartialEq)]
struct Values(BTreeMap<&'static str, String>);

impl Values {
    fn get(&self, key: &str) -> &str {
        self.0.get(key).map_or("", |it| it)
    }
}

type Outcome = Result<Arc<Login>, HttpFailure>;

/// The latest login of one endpoint.
pub struct Logins {
    endpoint: Endpoint,
    surroundings: Surroundings,
    /// With the time at which its Secrets were read. A request waits here while the login is being made.
    latest: Mutex<Option<(Outcome, Instant)>>,
}

impl Logins {
    pub fn new(endpoint: &Endpoint, surroundings: &Surroundings) -> Self {
        Self {
            endpoint: endpoint.clone(),
            surroundings: surroundings.clone(),
            latest: Mutex::default(),
        }
    }

    pub async fn get(&self) -> Result<Arc<Login>, HttpFailure> {
        let mut latest = self.latest.lock().await;
        let old = match &*latest {
            Some((Err(failure), at)) if at.elapsed() < LEAST_AGE => return Err(failure.clone()),
            Some((Ok(login), at)) if login.expires.is_none_or(|it| Instant::now() < it) => {
                if at.elapsed() < timers().login {
                    return Ok(login.clone());
                }
                Some(login.clone())
            }
            _ => None,
        };
        let login = self.make(old).await;
        latest.insert((login, Instant::now())).0.clone()
    }

    /// Call this after the server has refused a login with this status. Returns whether there is another to try.
    pub async fn renew(&self, refused: &Arc<Login>, status: u16) -> bool {
        let mut latest = self.latest.lock().await;
        if latest
            .as_ref()
            .is_none_or(|(_, at)| at.elapsed() >= LEAST_AGE)
        {
            // A token may have been revoked before its time.
            let needs_token = status == 401 && self.endpoint.auth.oauth2.is_some();
            let old = latest
                .take()
                .and_then(|it| it.0.ok())
                .filter(|_| !needs_token);
            *latest = Some((self.make(old).await, Instant::now()));
        }
        matches!(&*latest, Some((Ok(login), _)) if !Arc::ptr_eq(login, refused))
    }

    /// Returns the `old` login if the Secrets are unchanged, or if the API server is down.
    async fn make(&self, old: Option<Arc<Login>>) -> Result<Arc<Login>, HttpFailure> {
        match (self.read_values().await, old) {
            (Ok(values), Some(old)) if old.values == values => Ok(old),
            (Err(failure), Some(old)) if !failure.is_permanent => Ok(old),
            (values, _) => Ok(Arc::new(self.log_in(values?).await?)),
        }
    }

    async fn read_values(&self) -> Result<Values, HttpFailure> {
        let auth = &self.endpoint.auth;
        let mut wanted: Vec<(&str, &'static str, &str)> = Vec::new();
        let token = (auth.bearer.as_ref().map(|it| &it.secret_ref))
            .or(auth.header.as_ref().map(|it| &it.secret_ref));
        if let Some(SecretKeyRef { name, key }) = token {
            wanted.push((name, "token", key.as_deref().unwrap_or("token")));
        }
        for (secret, keys) in [
            (
                auth.basic.as_ref().map(|it| &it.secret_ref),
                ["username", "password"],
            ),
            (
                auth.oauth2.as_ref().map(|it| &it.secret_ref),
                ["client-id", "client-secret"],
            ),
            (
                auth.tls.as_ref().map(|it| &it.secret_ref),
                ["tls.crt", "tls.key"],
            ),
        ] {
            wanted.extend(
                secret
                    .into_iter()
                    .flat_map(|it| keys.map(|key| (&*it.name, key, key))),
            );
        }
        let mut values = Values::default();
        for of_secret in wanted.chunk_by(|one, other| one.0 == other.0) {
            let name = of_secret[0].0;
            let data = self.read_secret(name).await?;
            for (_, usual_key, key) in of_secret {
                let value = data[key]
                    .as_str()
                    .and_then(|it| BASE64_STANDARD.decode(it).ok());
                let value = value
                    .and_then(|it| String::from_utf8(it).ok())
                    .ok_or_else(|| {
                        let namespace = &self.surroundings.namespace;
                        HttpFailure::permanent(format!(
                            "the Secret {namespace}/{name} has no text under the key {key}"
                        ))
                    })?;
                // A Secret that is made from a file often has that file's byte order mark or final line break.
                let value = value
                    .trim_start_matches('\u{feff}')
                    .trim_end_matches(['\r', '\n']);
                values.0.insert(usual_key, value.into());
            }
        }
        Ok(values)
    }

    async fn read_secret(&self, name: &str) -> Result<serde_json::Value, HttpFailure> {
        let secrets = Resource::known("v1", "Secret", true);
        let key = secrets.key(&self.surroundings.namespace, name);
        match self.surroundings.api.get(&secrets, &key).await {
            Ok(Some(mut secret)) => Ok(secret["data"].take()),
            Ok(None) => Err(HttpFailure::permanent(format!("the {key} does not exist"))),
            Err(error) => Err(HttpFailure::passing(format!(
                "the {key} cannot be read: {error}"
            ))),
        }
    }

    async fn log_in(&self, values: Values) -> Result<Login, HttpFailure> {
        let auth = &self.endpoint.auth;
        let http = self.http_client(&values).map_err(|error| {
            HttpFailure::permanent(format!("its TLS settings are invalid: {error:#}"))
        })?;
        let mut secrets = Vec::from_iter(
            ["token", "password", "client-secret"].map(|it| values.get(it).to_owned()),
        );
        let mut expires = None;
        let header = if auth.bearer.is_some() {
            Some((
                AUTHORIZATION.as_str(),
                format!("Bearer {}", values.get("token")),
            ))
        } else if let Some(header) = &auth.header {
            // The value may begin with a scheme, as in "token abc".
            secrets.extend(
                values
                    .get("token")
                    .split_once(' ')
                    .map(|it| it.1.to_owned()),
            );
            Some((&*header.name, values.get("token").to_owned()))
        } else if auth.basic.is_some() {
            let pair = format!("{}:{}", values.get("username"), values.get("password"));
            let header = format!("Basic {}", BASE64_STANDARD.encode(&pair));
            secrets.push(pair);
            Some((AUTHORIZATION.as_str(), header))
        } else if let Some(oauth2) = &auth.oauth2 {
            let credentials = (values.get("client-id"), values.get("client-secret"));
            let (token, lifetime) = oauth::fetch_token(&http, oauth2, credentials).await?;
            expires = lifetime.and_then(|it| Instant::now().checked_add(it.mul_f64(0.9)));
            secrets.push(token.clone());
            Some((AUTHORIZATION.as_str(), format!("Bearer {token}")))
        } else {
            None
        };
        Ok(Login {
            http,
            header: header
                .map(|(name, value)| sensitive_header(name, &value))
                .transpose()?,
            scrubber: Scrubber::new(&secrets, values.get("username")),
            values,
            expires,
        })
    }

    fn http_client(&self, values: &Values) -> anyhow::Result<reqwest::Client> {
        let bundle = self.endpoint.ca_bundle.trim();
        let authorities = BASE64_STANDARD
            .decode(bundle)
            .unwrap_or_else(|_| bundle.into());
        let is_pem = String::from_utf8_lossy(&authorities).contains("BEGIN CERTIFICATE");
        anyhow::ensure!(
            bundle.is_empty() || is_pem,
            "caBundle holds no certificate in PEM"
        );
        let identity = (self.endpoint.auth.tls.as_ref())
            .map(|_| (values.get("tls.crt"), values.get("tls.key")));
        let mut builder = reqwest::Client::builder()
            .tls_backend_preconfigured(tls_config(&[authorities], identity)?)
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(timers().reply / 3)
            .timeout(timers().reply)
            .pool_max_idle_per_host(crate::client::MOST_REQUESTS_AT_ONCE as usize)
            .user_agent(concat!("oarlock/", env!("CARGO_PKG_VERSION")));
        // A proxy would see the login of an unencrypted request.
        if !self.endpoint.url.to_ascii_lowercase().starts_with("https:") {
            builder = builder.no_proxy();
        }
        Ok(builder.build()?)
    }
}

fn sensitive_header(name: &str, value: &str) -> Result<(HeaderName, HeaderValue), HttpFailure> {
    let name = HeaderName::try_from(name);
    let name = name.map_err(|_| HttpFailure::permanent("auth.header.name is no header's name"))?;
    let mut value = HeaderValue::try_from(value).map_err(|_| {
        HttpFailure::permanent("its Secret holds a character that no header can have")
    })?;
    value.set_sensitive(true);
    Ok((name, value))
}
