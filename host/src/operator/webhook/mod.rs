//! The admission and conversion webhooks. Every replica serves them, and the leader keeps the API
//! server pointed at them.

mod certificates;
mod configurations;
mod conversions;
mod drain;
mod guards;
mod hooks;
mod release;
mod reviews;
mod tls;

use std::sync::Arc;

use anyhow::Result;
pub use configurations::{API_VERSION, KINDS};
pub use drain::LONGEST_STOP;
pub use hooks::Purpose;
use tokio::{net::TcpListener, sync::watch};
use tokio_util::sync::CancellationToken;

pub use super::address::{Address, NAME};
use super::{HostContext, context::WebhookState, telemetry::ReadinessGate};

/// Returns after `draining` is cancelled, once requests have stopped coming and all have been answered.
pub async fn serve(
    host: Arc<HostContext>,
    listener: TcpListener,
    address: Address,
    draining: CancellationToken,
    has_certificate: ReadinessGate,
) -> Result<()> {
    let (identity, identities) = watch::channel(None);
    let routes = reviews::routes(host.clone()).merge(conversions::routes(host.clone()));
    let (routes, drained) = drain::drainable(routes, draining);
    let release = release::Release::new(host.api.clone());
    let server = axum::serve(tls::Listener::new(listener, identities.clone()), routes)
        .with_graceful_shutdown(drained);
    tokio::select! {
        served = server => Ok(served?),
        () = certificates::keep(&host, &release, address.host_name(&host.namespace), identity, has_certificate) => Ok(()),
        () = announce(&host, &address, identities.clone()) => Ok(()),
        () = configurations::keep(&host, &release, &address, identities) => Ok(()),
    }
}

/// Tells the controllers where the webhook is, and which certificates their CRDs must trust.
async fn announce(
    host: &HostContext,
    address: &Address,
    mut identities: watch::Receiver<Option<certificates::Identity>>,
) {
    while identities.changed().await.is_ok() {
        if let Some(identity) = &*identities.borrow_and_update() {
            host.webhook.send_replace(WebhookState::Serving {
                address: address.clone(),
                bundle: identity.bundle.clone(),
            });
        }
    }
}
