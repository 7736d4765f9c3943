//! Serves /healthz, /readyz and /metrics.

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use tokio::net::TcpListener;

use super::{Readiness, metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const PLAIN: &str = "text/plain; version=0.0.4; charset=utf-8";

pub async fn serve(listener: TcpListener, readiness: Readiness) -> std::io::Result<()> {
    let ready = async move || match &readiness.reasons()[..] {
        [] => (StatusCode::OK, "ok\n".to_owned()),
        reasons => (StatusCode::SERVICE_UNAVAILABLE, reasons.join("\n") + "\n"),
    };
    let metrics = async |headers: http::HeaderMap| {
        let accepted = headers
            .get(http::header::ACCEPT)
            .and_then(|value| value.to_str().ok());
        match accepted.is_some_and(|types| types.contains("openmetrics")) {
            true => ([(CONTENT_TYPE, OPEN_METRICS)], metrics::encode()),
            false => ([(CONTENT_TYPE, PLAIN)], to_plain(&metrics::encode())),
        }
    };

    // The probes run on the runtime that does the work, so an answer shows that it is alive.
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    axum::serve(listener, routes).await
}

/// Prometheus's older format differs from OpenMetrics in naming a counter's family with `_total`.
fn to_plain(open: &str) -> String {
    let counters = open
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(open.replace("# EOF\n", ""), |text, name| {
        text.replace(&format!(" {name} "), &format!(" {name}_total "))
    })
}
