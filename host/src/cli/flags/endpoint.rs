//! The flag with which `load` and `diff` give an endpoint its URL and its login.

use anyhow::{Context, Result, anyhow, bail, ensure};
use oarlock_core::{api::Endpoint, model::text};
use oarlock_manifests::install::DraftSpec;
use serde_json::{Value, json};

#[derive(clap::Args)]
#[group(id = "endpoint_flags")]
pub struct Flags {
    /// Give an endpoint its URL and its login, as in broker=https://rabbit.example/api,basic=rabbit-admin. May be
    /// repeated. A login is in a Secret of the host's namespace: bearer=SECRET[/KEY], basic=SECRET, header=NAME:SECRET[/KEY],
    /// oauth2=SECRET with token-url=URL and any scope=SCOPE, or tls=SECRET. The other settings are ca=FILE, insecure,
    /// check=PATH, same-as=URL, poll=DURATION, rate=REQUESTS_PER_SECOND, adoption=Never|Uncontrolled and prune=Confirm|Auto
    /// [default: the existing settings]
    #[arg(long, value_name = "NAME=URL[,SETTING...]")]
    endpoint: Vec<String>,
}

impl Flags {
    /// Sets the flags in a spec that has the plugin's request already. Fails if an endpoint is left without a URL.
    pub fn set_in(&self, spec: &mut DraftSpec) -> Result<()> {
        for flag in &self.endpoint {
            // No message quotes the flag, since someone may have put a password into it.
            let (name, rest) = flag.split_once('=').context("--endpoint takes NAME=URL")?;
            let names = text::some_of(spec.endpoints.iter().map(|it| &it.name));
            let endpoint = spec.endpoints.iter_mut().find(|it| it.name == name);
            let endpoint = endpoint.with_context(|| {
                format!("--endpoint names an endpoint that the plugin does not ask for; it asks for [{names}]")
            })?;
            *endpoint =
                with_settings(endpoint, rest).with_context(|| format!("--endpoint {name}"))?;
        }
        for endpoint in &spec.endpoints {
            let name = &endpoint.name;
            ensure!(
                !endpoint.url.is_empty(),
                "the plugin needs the endpoint {name}; give its URL and its login, as in --endpoint {name}=https://{name}.example,bearer=SECRET"
            );
            endpoint.check().map_err(|it| anyhow!(it.message))?;
        }
        Ok(())
    }
}

/// The login belongs to the URL, so it is not carried over. A mistyped URL is then sent none that was meant for another.
fn with_settings(endpoint: &Endpoint, flag: &str) -> Result<Endpoint> {
    let mut settings = flag.split(',');
    let mut fields = json!(endpoint);
    fields["url"] = settings.next().into();
    fields["auth"] = json!({});
    fields["insecure"] = false.into();

    for setting in settings {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        ensure!(
            value.is_empty() == (name == "insecure"),
            "each setting but insecure has the form NAME=VALUE"
        );
        match name {
            "bearer" => fields["auth"][name]["secretRef"] = secret_key(value)?,
            "basic" | "oauth2" | "tls" => fields["auth"][name]["secretRef"] = secret(value)?,
            "header" => {
                let (header, key) = value.split_once(':').context("header takes NAME:SECRET")?;
                fields["auth"][name] = json!({"name": header, "secretRef": secret_key(key)?});
            }
            "token-url" => fields["auth"]["oauth2"]["tokenUrl"] = value.into(),
            "scope" => match &mut fields["auth"]["oauth2"]["scopes"] {
                Value::Array(scopes) => scopes.push(value.into()),
                none => *none = json!([value]),
            },
            "ca" => {
                let pem = std::fs::read_to_string(value).with_context(|| format!("ca={value}"))?;
                fields["caBundle"] = pem.trim_start_matches('\u{feff}').into();
            }
            "insecure" => fields[name] = true.into(),
            "same-as" => fields["sameAs"] = value.into(),
            "check" => fields["loginCheck"] = value.into(),
            "poll" => fields["pollInterval"] = value.into(),
            "rate" => {
                let rate: std::num::NonZeroU32 =
                    value.parse().context("rate takes a number of requests")?;
                fields["requestsPerSecond"] = rate.get().into();
            }
            "adoption" | "prune" => fields[name] = value.into(),
            _ => bail!("it has an unknown setting; `oarlock load --help` lists them"),
        }
    }
    let logins = ["bearer", "basic", "header", "oauth2"].iter();
    let logins = logins.filter(|it| !fields["auth"][it].is_null());
    ensure!(
        logins.count() <= 1,
        "give only one of bearer, basic, header and oauth2"
    );
    Ok(serde_path_to_error::deserialize(fields)?)
}

fn secret(name: &str) -> Result<Value> {
    ensure!(
        name.split('.').all(text::is_label),
        "a login is given as the name of a Secret in the host's namespace, and never as its value"
    );
    Ok(json!({"name": name}))
}

fn secret_key(text: &str) -> Result<Value> {
    let (name, key) = text
        .split_once('/')
        .map_or((text, None), |it| (it.0, Some(it.1)));
    let mut reference = secret(name)?;
    reference["key"] = key.into();
    Ok(reference)
}
