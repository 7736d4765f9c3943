//! How the API server reaches the host's webhook.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

/// The name of the Service, of the Secret and of both webhook configurations.
pub const NAME: &str = "oarlock-webhook";

/// The webhook's address, as it is given to the API server in webhook configurations and CRDs.
#[derive(Clone, PartialEq)]
pub enum Address {
    /// Through the Service in the host's namespace.
    Service,
    Url(http::Uri),
}

impl Address {
    pub fn parse(url: Option<&str>) -> Result<Self> {
        let Some(url) = url else {
            return Ok(Self::Service);
        };
        let url: http::Uri = url.parse().context("--webhook-url is not a URL")?;
        ensure!(
            url.scheme_str() == Some("https") && url.host().is_some(),
            "--webhook-url must start with https://"
        );
        Ok(Self::Url(url))
    }

    pub fn host_name(&self, namespace: &str) -> String {
        match self {
            Self::Service => format!("{NAME}.{namespace}.svc"),
            Self::Url(url) => url
                .host()
                .unwrap_or_default()
                .trim_matches(['[', ']'])
                .into(),
        }
    }

    /// The `clientConfig` of a webhook at this `path`, in a webhook configuration or a CRD.
    pub fn client_config(&self, namespace: &str, path: &str, bundle: &str) -> Value {
        match self {
            Self::Service => {
                let service =
                    json!({"namespace": namespace, "name": NAME, "path": path, "port": 443});
                json!({"service": service, "caBundle": bundle})
            }
            Self::Url(url) => {
                let url = format!("{}{path}", url.to_string().trim_end_matches('/'));
                json!({"url": url, "caBundle": bundle})
            }
        }
    }
}
