//! Lets the API servers move to another replica before this one stops answering.
//!
//! An API server keeps its connection open, whatever the Service's endpoints are. A request fails if it is sent just as
//! its connection is closed. So during a drain, each reply has `Connection: close`, which makes the API server open a
//! new connection for its next request.

use std::{sync::Arc, time::Duration};

use axum::{Router, middleware::map_response, response::Response};
use http::{HeaderValue, header::CONNECTION};
use oarlock_core::timers::timers;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

/// The longest drain, and the time that its last requests may take. A Pod has 30 s to stop.
pub const LONGEST_STOP: Duration = Duration::from_secs(24);

/// Returns the routes to serve, and a future that ends once they have been drained.
pub fn drainable(
    routes: Router,
    draining: CancellationToken,
) -> (Router, impl Future<Output = ()>) {
    let answered = Arc::new(Notify::new());
    let (signal, is_draining) = (answered.clone(), draining.clone());
    let close_if_draining = move |mut reply: Response| {
        if is_draining.is_cancelled() {
            reply
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
            signal.notify_one();
        }
        std::future::ready(reply)
    };
    let drained = async move {
        draining.cancelled().await;
        // Ends once no request has been answered for `timers().drain`.
        let until_quiet = async {
            while tokio::time::timeout(timers().drain, answered.notified())
                .await
                .is_ok()
            {}
        };
        tokio::time::timeout(timers().drain * 4, until_quiet)
            .await
            .ok();
    };
    (routes.layer(map_response(close_if_draining)), drained)
}
