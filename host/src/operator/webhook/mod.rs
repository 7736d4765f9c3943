//! The admission webhook. Every replica serves it; the leader keeps the API server pointed at it.

mod certificates;
mod configurations;
mod reviews;
mod tls;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

use super::{HostContext, telemetry::Gate};

pub use configurations::{API_VERSION, KINDS, name_of};
/// The name of the Service, of the Secret and of both webhook configurations.
pub const NAME: &str = "oarlock-webhook";

/// How the API server reaches the webhook.
#[derive(Clone)]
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

    fn host_name(&self, namespace: &str) -> String {
        match self {
            Self::Service => format!("{NAME}.{namespace}.svc"),
            Self::Url(url) => url
                .host()
                .unwrap_or_default()
                .trim_matches(['[', ']'])
                .into(),
        }
    }
}

/// Returns after `stop` is cancelled, once the requests in flight have been answered.
pub async fn serve(
    host: Arc<HostContext>,
    listener: TcpListener,
    address: Address,
    stop: CancellationToken,
    has_certificate: Gate,
) -> Result<()> {
    let (identity, identities) = watch::channel(None);
    let routes = reviews::routes(host.policies.subscribe());
    let server = axum::serve(tls::Listener::new(listener, identities.clone()), routes)
        .with_graceful_shutdown(stop.cancelled_owned());
    tokio::select! {
        served = server => Ok(served?),
        () = certificates::keep(&host, address.host_name(&host.namespace), identity, has_certificate) => Ok(()),
        () = configurations::keep(&host, &address, identities) => Ok(()),
    }
}
