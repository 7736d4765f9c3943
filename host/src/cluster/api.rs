//! Requests to the API server, as one user.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Request, Response, header};
use kube::client::Body;
use serde_json::Value;
use tracing::Instrument;

use super::{ApiError, Fence, resource::Discovery};
use crate::telemetry::Series;

const TIMEOUT: Duration = Duration::from_secs(65);
pub(super) const JSON: &str = "application/json";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    /// Who is impersonated.
    user: Option<Arc<str>>,
    fence: Option<Fence>,
    series: Arc<Series>,
    pub(super) discovery: Arc<Discovery>,
}

impl Api {
    pub fn new(mut config: kube::Config) -> Result<Self> {
        // The queue has its own backoff, and knows which writes are safe to repeat.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.headers.push((header::USER_AGENT, concat!("oarlock/", env!("CARGO_PKG_VERSION")).try_into()?));
        Ok(Self {
            client: config.try_into()?,
            user: None,
            fence: None,
            series: Series::of_host(),
            discovery: Arc::default(),
        })
    }

    pub fn impersonating(&self, namespace: &str, service_account: &str, series: Arc<Series>) -> Self {
        Self {
            user: Some(format!("system:serviceaccount:{namespace}:{service_account}").into()),
            series,
            ..self.clone()
        }
    }

    /// The same, but sending no write while the fence is closed.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self { fence: Some(fence), ..self.clone() }
    }

    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// A successful reply, with its body still to come.
    pub(super) async fn open(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Response<Body>, ApiError> {
        if method != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(ApiError { code: 429, message: "this host is not sure that it still leads".into() });
        }
        let mut request = Request::builder().method(&method).uri(path).header(header::ACCEPT, accept);
        if let Some(user) = &self.user {
            request = request.header("Impersonate-User", &**user);
        }
        let request = match body {
            Some((kind, body)) => {
                request.header(header::CONTENT_TYPE, kind).body(body.to_string().into_bytes().into())
            }
            None => request.body(Body::empty()),
        };
        let request = request.map_err(|error| ApiError { code: 400, message: format!("{path}: {error}") })?;
        let reply = within_time(self.client.send(request)).await;
        self.series.requested(method.as_str(), reply.as_ref().map_or(0, |reply| reply.status().as_u16()));
        let reply = reply?;
        if reply.status().is_success() {
            return Ok(reply);
        }
        let code = reply.status().as_u16();
        let body = collect(reply).await?;
        let error = ApiError::from_status(
            code,
            &serde_json::from_slice(&body).unwrap_or_default(),
            &String::from_utf8_lossy(&body),
        );
        let is_refused = code == 403 && self.user.is_some() && !error.is_namespace_terminating();
        Err(if is_refused && self.is_doomed(path).await { ApiError::namespace_terminating() } else { error })
    }

    /// Whether the path is in a namespace that is going or gone, which takes its RoleBindings along.
    async fn is_doomed(&self, path: &str) -> bool {
        let Some((namespace, _)) = path.split_once("/namespaces/").and_then(|(_, rest)| rest.split_once('/'))
        else {
            return false;
        };
        let Ok(request) = Request::get(format!("/api/v1/namespaces/{namespace}")).body(Body::empty()) else {
            return false;
        };
        let Ok(reply) = within_time(self.client.send(request)).await else { return false };
        let is_terminating = |body: Bytes| {
            serde_json::from_slice::<Value>(&body).is_ok_and(|it| it["status"]["phase"] == "Terminating")
        };
        reply.status() == 404 || collect(reply).await.is_ok_and(is_terminating)
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value, ApiError> {
        let span = tracing::debug_span!("request", %method, path);
        let bytes =
            async { collect(self.open(method, path, JSON, body).await?).await }.instrument(span).await?;
        serde_json::from_slice(&bytes).map_err(ApiError::no_reply)
    }
}

pub(super) async fn collect(reply: Response<Body>) -> Result<Bytes, ApiError> {
    within_time(reply.into_body().collect_bytes()).await
}

async fn within_time<T>(work: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
    tokio::time::timeout(TIMEOUT, work).await.map_err(ApiError::no_reply)?.map_err(ApiError::no_reply)
}
