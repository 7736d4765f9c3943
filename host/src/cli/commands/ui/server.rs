//! The routes of the web view. The data of the view at `/PATH` is at `/api/PATH`.

use std::{net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{Path, Request, State},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::get,
};
use http::{HeaderMap, HeaderValue, StatusCode, Uri, header};
use include_dir::{Dir, include_dir};
use oarlock_core::model::quick_hash;
use serde_json::json;

use super::views::Views;
use crate::cli::target::is_forbidden;

static ASSETS: Dir<'_> = include_dir!("$CARGO_MANIFEST_DIR/src/cli/commands/ui/assets");

/// The page may load nothing but its own files, and no script in it may turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub fn routes(views: Arc<Views>, address: SocketAddr) -> Router {
    Router::new()
        .route("/api/", get(data))
        .route("/api/{*path}", get(data))
        .route(
            "/assets/{name}",
            get(async |Path(name): Path<String>| asset(&name)),
        )
        .fallback(get(async || asset("index.html")))
        .layer(from_fn_with_state(address, guard))
        .with_state(views)
}

/// Refuses a request for another host name, as a site that has rebound its name to loopback would send, and one that
/// another site's page makes.
async fn guard(State(address): State<SocketAddr>, request: Request, next: Next) -> Response {
    let is_allowed = {
        let text = |name: &str| {
            request
                .headers()
                .get(name)
                .map(|it| it.to_str().unwrap_or_default())
        };
        let own_names = [address.to_string(), format!("localhost:{}", address.port())];
        let is_own_host = text("host").is_some_and(|host| own_names.iter().any(|it| it == host));
        let is_own_page =
            text("sec-fetch-site").is_none_or(|it| ["same-origin", "none"].contains(&it));
        is_own_host && (is_own_page || !request.uri().path().starts_with("/api/"))
    };
    if !is_allowed {
        return (StatusCode::FORBIDDEN, format!("Open http://{address}/\n")).into_response();
    }
    let mut response = next.run(request).await;
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ] {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

fn asset(name: &str) -> Response {
    let media_type = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    match ASSETS.get_file(name) {
        Some(file) => ([(header::CONTENT_TYPE, media_type)], file.contents()).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}

/// The page polls this, and gets no body while the data stays the same.
async fn data(State(views): State<Arc<Views>>, uri: Uri, headers: HeaderMap) -> Response {
    let decode = |segment| {
        percent_encoding::percent_decode_str(segment)
            .decode_utf8_lossy()
            .into_owned()
    };
    let path = Vec::from_iter(
        uri.path()
            .split('/')
            .filter(|it| !it.is_empty())
            .skip(1)
            .map(decode),
    );
    let (code, body) = match views.read(&path).await {
        Ok(Some(data)) => (StatusCode::OK, data),
        Ok(None) => (
            StatusCode::NOT_FOUND,
            json!({"error": "There is nothing at this address. It may have been deleted."}),
        ),
        Err(error) if is_forbidden(&error) => (
            StatusCode::FORBIDDEN,
            json!({"error": format!("{error:#}")}),
        ),
        Err(error) => (
            StatusCode::BAD_GATEWAY,
            json!({"error": format!("{error:#}")}),
        ),
    };
    let body = body.to_string();
    let tag = format!("\"{:x}\"", quick_hash(&body));
    if code.is_success()
        && headers
            .get(header::IF_NONE_MATCH)
            .is_some_and(|it| *it == *tag)
    {
        return StatusCode::NOT_MODIFIED.into_response();
    }
    (
        code,
        [
            (header::CONTENT_TYPE, "application/json".into()),
            (header::ETAG, tag),
        ],
        body,
    )
        .into_response()
}
