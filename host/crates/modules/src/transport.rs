//! Sends requests to one registry. It answers the registry's challenge for credentials, and waits when
//! the registry asks it to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use docker_credential::DockerCredential;
use futures::TryStreamExt;
use http::{
    Method, StatusCode,
    header::{CONTENT_TYPE, WWW_AUTHENTICATE},
};
use http_auth::ChallengeRef;
use oarlock_core::model::text;
use oarlock_kube::{
    encode,
    retry_after::{LONGEST_WAIT, MOST_RETRIES, wait_asked_for},
};
use oci_spec::distribution::Reference;
use parking_lot::Mutex;
use reqwest::{Client, RequestBuilder, Response, Url, header::LINK};
use serde_json::Value;
use tokio::time::Instant;

const REFUSED: &str = "the registry refuses access; give the host a pullSecretRef, or run `docker login` for a command";
/// The most bytes that are read of a token service's reply or of an error's body.
const LARGEST_TOKEN_OR_ERROR: u64 = 1 << 20;
/// How long to wait for a reply, or for the next part of one.
pub(crate) const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// In bytes per second.
const SLOWEST_UPLOAD: u64 = 1000;
/// The longest time for which a `Retry-After` can stop requests to a registry.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// For each registry that has asked for a long wait, when that ends.
pub type Pauses = Arc<Mutex<HashMap<String, Instant>>>;

/// An HTTP client for one repository of a registry. It keeps the authorization between requests.
pub(crate) struct Transport {
    client: Client,
    /// The URL of the repository, ending in a slash.
    base: Url,
    repository: String,
    credential: Option<DockerCredential>,
    authorization: Mutex<Option<Authorization>>,
    pauses: Pauses,
}

#[derive(Clone)]
enum Authorization {
    Basic,
    Bearer(String),
}

impl Transport {
    pub fn new(
        client: Client,
        image: &Reference,
        is_insecure: bool,
        credential: Option<DockerCredential>,
        pauses: Pauses,
    ) -> Result<Self> {
        let scheme = if is_insecure { "http" } else { "https" };
        let host = match image.registry() {
            "docker.io" => "registry-1.docker.io",
            other => other,
        };
        Ok(Self {
            client,
            base: format!("{scheme}://{host}/v2/{}/", image.repository()).parse()?,
            repository: image.repository().into(),
            credential,
            authorization: Mutex::default(),
            pauses,
        })
    }

    /// `path` is relative to the repository, or is a location that the registry has given.
    pub fn request(&self, method: Method, path: &str) -> Result<RequestBuilder> {
        Ok(self.client.request(method, self.base.join(path)?))
    }

    /// Returns `None` if the registry has no such thing, and fails for any other error.
    pub async fn send(&self, request: RequestBuilder) -> Result<Option<Response>> {
        let reply = self.exchange(request).await?;
        match reply.status() {
            status if status.is_success() => Ok(Some(reply)),
            StatusCode::NOT_FOUND => Ok(None),
            _ => Err(failure(reply).await),
        }
    }

    /// Like [`Self::send`], but returns the reply whatever its status. After a 401 from the registry, it
    /// answers the challenge, keeps the authorization for later requests, and sends the request once more.
    pub async fn exchange(&self, request: RequestBuilder) -> Result<Response> {
        let reply = self.send_with_retries(self.authorized(&request)?).await?;
        // Another host, to which the registry has redirected, must not get to name a token service.
        if reply.status() != StatusCode::UNAUTHORIZED || !self.is_own(reply.url()) {
            return Ok(reply);
        }
        let writes = !copy(&request)?.build()?.method().is_safe();
        *self.authorization.lock() = Some(self.answer_challenge(&reply, writes).await?);
        self.send_with_retries(self.authorized(&request)?).await
    }

    /// The next page of a list, from the `Link` header. A link to another host is an error, since it is not
    /// followed, and a part of a list must not be taken for the whole.
    pub fn next_page(&self, reply: &Response) -> Result<Option<Url>> {
        let headers = reply
            .headers()
            .get_all(LINK)
            .iter()
            .filter_map(|it| it.to_str().ok());
        let mut links = headers
            .flat_map(|it| it.split('<'))
            .filter_map(|it| it.split_once('>'));
        let Some((target, _)) = links.find(|(_, parameters)| parameters.contains("next")) else {
            return Ok(None);
        };
        let next = reply.url().join(target).ok().filter(|url| self.is_own(url));
        next.map(Some)
            .context("the registry says that the rest of a list is on another host")
    }

    fn is_own(&self, url: &Url) -> bool {
        url.origin() == self.base.origin()
    }

    /// Copies the request, and adds the current authorization if the request goes to the registry itself.
    fn authorized(&self, request: &RequestBuilder) -> Result<RequestBuilder> {
        let request = copy(request)?.build()?;
        let authorization = self.authorization.lock().clone();
        let authorization = authorization.filter(|_| self.is_own(request.url()));
        let request = RequestBuilder::from_parts(self.client.clone(), request);
        Ok(match authorization {
            Some(Authorization::Bearer(token)) => request.bearer_auth(token),
            Some(Authorization::Basic) => self.with_password(request),
            None => request,
        })
    }

    fn with_password(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.credential {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                request.basic_auth(user, Some(password))
            }
            Some(DockerCredential::IdentityToken(token)) => {
                request.basic_auth("<token>", Some(token))
            }
            None => request,
        }
    }

    async fn answer_challenge(&self, refusal: &Response, writes: bool) -> Result<Authorization> {
        let headers = refusal.headers().get_all(WWW_AUTHENTICATE).iter();
        let challenges =
            headers.filter_map(|it| http_auth::parse_challenges(it.to_str().ok()?).ok());
        let bearer = challenges
            .flatten()
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("Bearer"));
        let Some(bearer) = bearer else {
            return Ok(Authorization::Basic);
        };

        let reply = self
            .send_with_retries(self.token_request(&bearer, writes)?)
            .await?;
        // A token service answers 400 to a refresh token that has expired.
        ensure!(reply.status() != StatusCode::BAD_REQUEST, REFUSED);
        if !reply.status().is_success() {
            return Err(failure(reply).await);
        }
        let reply: Value =
            serde_json::from_slice(&read(reply, LARGEST_TOKEN_OR_ERROR).await?).unwrap_or_default();
        let token = reply["token"].as_str().or(reply["access_token"].as_str());
        let token = token.context("the registry's token service has sent no token")?;
        Ok(Authorization::Bearer(token.into()))
    }

    fn token_request(&self, challenge: &ChallengeRef<'_>, writes: bool) -> Result<RequestBuilder> {
        let parameter = |name: &str| {
            let mut all = challenge.params.iter();
            let (_, value) = all.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
            Some(value.to_unescaped())
        };
        let realm: Url = parameter("realm")
            .and_then(|realm| realm.parse().ok())
            .context("the registry names no token service")?;
        ensure!(
            realm.scheme() == "https" || self.base.scheme() == "http",
            "the registry's token service does not use HTTPS"
        );
        let actions = if writes { "pull,push" } else { "pull" };
        let scope = parameter("scope").filter(|it| !it.is_empty());
        let scope = scope.unwrap_or(format!("repository:{}:{actions}", self.repository));
        let mut fields = vec![("scope", scope)];
        fields.extend(parameter("service").map(|service| ("service", service)));

        let Some(DockerCredential::IdentityToken(token)) = &self.credential else {
            return Ok(self.with_password(self.client.get(realm).query(&fields)));
        };
        // An identity token is a refresh token of OAuth 2.
        fields.extend([
            ("grant_type", "refresh_token".into()),
            ("refresh_token", token.clone()),
            ("client_id", "oarlock".into()),
        ]);
        let form = fields
            .iter()
            .map(|(name, value)| format!("{name}={}", encode(value)));
        let request = self.client.post(realm).body(Vec::from_iter(form).join("&"));
        Ok(request.header(CONTENT_TYPE, "application/x-www-form-urlencoded"))
    }

    /// Waits and tries again after a short `Retry-After`. After a long one, every request to this
    /// registry fails at once until that time has passed.
    async fn send_with_retries(&self, request: RequestBuilder) -> Result<Response> {
        let registry = self.base.authority();
        let paused_until = self.pauses.lock().get(registry).copied();
        let throttled = "the registry limits requests, and has asked to wait; try again later";
        ensure!(
            paused_until.is_none_or(|end| end <= Instant::now()),
            throttled
        );

        // The reply to an upload starts only once all of it has been sent.
        let size = copy(&request)?
            .build()?
            .body()
            .and_then(|it| it.as_bytes())
            .map_or(0, <[u8]>::len);
        let patience = LONGEST_SILENCE + Duration::from_secs(size as u64 / SLOWEST_UPLOAD);
        for _ in 0..=MOST_RETRIES {
            let reply = tokio::time::timeout(patience, copy(&request)?.send()).await;
            let reply = reply
                .ok()
                .with_context(|| {
                    format!("the registry has not answered in {} s", patience.as_secs())
                })?
                .map_err(connection_error)?;
            match wait_asked_for(reply.status(), reply.headers()) {
                None => return Ok(reply),
                Some(wait) if wait <= LONGEST_WAIT => tokio::time::sleep(wait).await,
                Some(wait) => {
                    let end = Instant::now() + wait.min(LONGEST_PAUSE);
                    self.pauses.lock().insert(registry.into(), end);
                    break;
                }
            }
        }
        bail!(throttled)
    }
}

fn copy(request: &RequestBuilder) -> Result<RequestBuilder> {
    request.try_clone().context("the request is malformed")
}

/// Reads a body of at most `limit` bytes.
pub(crate) async fn read(reply: Response, limit: u64) -> Result<Vec<u8>> {
    let mut chunks = reply.bytes_stream();
    let mut bytes = Vec::new();
    let failed = "its download failed";
    while let Some(chunk) = tokio::time::timeout(LONGEST_SILENCE, chunks.try_next())
        .await
        .context(failed)?
        .context(failed)?
    {
        bytes.extend_from_slice(&chunk);
        ensure!(
            bytes.len() as u64 <= limit,
            "the server sends more than the {limit} bytes expected"
        );
    }
    Ok(bytes)
}

pub(crate) async fn failure(reply: Response) -> anyhow::Error {
    let status = reply.status();
    if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return anyhow!(REFUSED);
    }
    let body = read(reply, LARGEST_TOKEN_OR_ERROR)
        .await
        .unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    match body["errors"][0]["message"].as_str() {
        Some(message) => anyhow!(
            "the registry answers {status}: {}",
            text::clipped(message, 256)
        ),
        None => anyhow!("the registry answers {status}"),
    }
}

fn connection_error(error: reqwest::Error) -> anyhow::Error {
    let cause = anyhow::Error::from(error).root_cause().to_string();
    let remedy = if cause.contains("certificate") {
        "; for a private CA, use --registry-ca"
    } else if cause.contains("corrupt message") {
        "; for plain HTTP, use --insecure-registry"
    } else {
        ""
    };
    anyhow!("the registry cannot be reached: {cause}{remedy}")
}
