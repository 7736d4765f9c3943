//! Requests to the API server, as one user.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use bytes::Bytes;
use http::{Method, Request, Response, header};
use kube::client::Body;
use oarlock_core::model::Object;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;
use tracing::Instrument;

use crate::{
    ApiError, Fence, clock,
    cluster_info::LastFetchedInfo,
    connections::Connections,
    resource::Discovery,
    retry_after::{LONGEST_WAIT, MOST_RETRIES, retry_after, wait_asked_for},
    served::ServedApis,
};

/// How long to wait for the headers of a reply, for its body, or for the next chunk of a list. The
/// API server itself gives up on a write after 34 s.
const TIMEOUT: Duration = Duration::from_secs(40);
pub(super) const JSON: &str = "application/json";

/// Is told about requests and watches, so that the host can keep metrics.
pub trait Observer: Send + Sync {
    /// Called after each request. The code is 0 if there was no reply.
    fn requested(&self, _method: &str, _code: u16) {}

    fn watch_timed_out(&self) {}

    /// Called with 1 when a cache becomes stale, and with -1 when a stale cache recovers, fails or
    /// is dropped.
    fn stale_watches_changed(&self, _change: i64) {}
}

struct Unobserved;

impl Observer for Unobserved {}

/// A type that a JSON reply can be parsed into. An [`Object`] is much cheaper than a [`Value`].
pub trait Reply: Sized {
    /// The Accept header that asks for such a reply.
    const ACCEPT: &str = JSON;

    fn read(json: &[u8]) -> Result<Self, ApiError>;
}

impl Reply for Value {
    fn read(json: &[u8]) -> Result<Self, ApiError> {
        serde_json::from_slice(json).map_err(ApiError::no_reply)
    }
}

impl Reply for Object {
    fn read(json: &[u8]) -> Result<Self, ApiError> {
        let json = str::from_utf8(json).map_err(ApiError::no_reply)?;
        Self::from_json(json).map_err(ApiError::malformed)
    }
}

/// For a caller that has no use for the reply. The API server sends only the object's metadata.
impl Reply for () {
    const ACCEPT: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

    fn read(_json: &[u8]) -> Result<Self, ApiError> {
        Ok(())
    }
}

/// A client of the API server. Its clones share their connections and their discovery cache.
#[derive(Clone)]
pub struct Api {
    pub(super) connections: Arc<Connections>,
    /// Makes every cache list its kind again.
    distrust: Arc<Notify>,
    /// The user to impersonate, if any.
    user: Option<Arc<str>>,
    fence: Option<Fence>,
    /// How many times a throttled request is repeated.
    retries: usize,
    pub(super) is_dry_run: bool,
    /// Where the warnings in replies go, if anyone wants them.
    warnings: Option<Arc<Mutex<Vec<String>>>>,
    pub(super) observer: Arc<dyn Observer>,
    pub(super) discovery: Arc<Discovery>,
    pub(super) cluster_info: Arc<LastFetchedInfo>,
    pub(super) served: Arc<ServedApis>,
}

impl Api {
    /// `host_namespace` is where the host keeps its record of the cluster's APIs.
    pub fn new(mut config: kube::Config, host_namespace: &str) -> Result<Self> {
        // The queue has its own backoff, and knows which writes are safe to repeat.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(10));
        config.headers.push((
            header::USER_AGENT,
            concat!("oarlock/", env!("CARGO_PKG_VERSION")).try_into()?,
        ));
        Ok(Self {
            connections: Arc::new(Connections::new(config)?),
            distrust: Arc::default(),
            user: None,
            fence: None,
            retries: 0,
            is_dry_run: false,
            warnings: None,
            observer: Arc::new(Unobserved),
            discovery: Arc::default(),
            cluster_info: Arc::default(),
            served: Arc::new(ServedApis::new(host_namespace)),
        })
    }

    /// Returns a client that waits and tries again when the API server throttles it. It is for
    /// commands, which have no queue to do that.
    pub fn with_retries(self) -> Self {
        Self {
            retries: MOST_RETRIES,
            ..self
        }
    }

    /// Returns a client whose writes go through validation and admission, and are not stored.
    pub fn dry_run(&self) -> Self {
        Self {
            is_dry_run: true,
            ..self.clone()
        }
    }

    /// Returns a client that adds the API server's warnings to `warnings`.
    pub fn keeping_warnings(&self, warnings: &Arc<Mutex<Vec<String>>>) -> Self {
        Self {
            warnings: Some(warnings.clone()),
            ..self.clone()
        }
    }

    pub fn observed_by(self, observer: Arc<dyn Observer>) -> Self {
        Self { observer, ..self }
    }

    /// Returns a client that acts as this service account.
    pub fn impersonating(
        &self,
        namespace: &str,
        service_account: &str,
        observer: Arc<dyn Observer>,
    ) -> Self {
        self.acting_as(namespace, service_account)
            .observed_by(observer)
    }

    /// Like [`Self::impersonating`], with the same observer.
    pub fn acting_as(&self, namespace: &str, service_account: &str) -> Self {
        Self {
            user: Some(format!("system:serviceaccount:{namespace}:{service_account}").into()),
            ..self.clone()
        }
    }

    /// Returns a client that acts as the user who runs this process.
    pub(super) fn unimpersonated(&self) -> Self {
        Self {
            user: None,
            ..self.clone()
        }
    }

    /// Makes every cache list its kind again. Call it when a reply shows that resourceVersions have
    /// gone backwards, as they do when etcd is restored.
    pub fn distrust_caches(&self) {
        tracing::warn!(
            "the API server has gone back to an earlier state, so everything is listed again"
        );
        self.distrust.notify_waiters();
    }

    /// Waits for the next call of [`Self::distrust_caches`].
    pub(super) async fn caches_distrusted(&self) {
        self.distrust.notified().await;
    }

    /// Returns a client that refuses to write, with a 429, while the fence is closed.
    pub fn fenced(&self, fence: Fence) -> Self {
        Self {
            fence: Some(fence),
            ..self.clone()
        }
    }

    /// Whether this client belongs to a host that is sure that it leads. A client with no fence, such as a
    /// command's, never leads.
    pub(super) fn leads(&self) -> bool {
        self.fence.as_ref().is_some_and(Fence::is_open)
    }

    pub fn user(&self) -> Option<&str> {
        self.user.as_deref()
    }

    /// Sends a request and returns the reply with its body unread. Any status but 2xx is an error.
    /// `body` is a content type and the content.
    pub(super) async fn open(
        &self,
        method: Method,
        path: &str,
        accept: &str,
        body: Option<(&str, String)>,
    ) -> Result<Response<Body>, ApiError> {
        if method != Method::GET && self.fence.as_ref().is_some_and(|fence| !fence.is_open()) {
            return Err(ApiError::new(
                429,
                "this host is not sure that it still leads",
            ));
        }

        let body = body.map(|(content_type, body)| (content_type, Bytes::from(body)));
        let mut retries_left = self.retries;
        let reply = loop {
            let request = self.request(&method, path, accept, body.clone())?;
            let reply = self.exchange(request).await;
            self.observer.requested(
                method.as_str(),
                reply.as_ref().map_or(0, |reply| reply.status().as_u16()),
            );
            let reply = reply?;
            match wait_asked_for(reply.status(), reply.headers()) {
                Some(wait) if retries_left > 0 && wait <= LONGEST_WAIT => {
                    tokio::time::sleep(wait).await
                }
                _ => break reply,
            }
            retries_left -= 1;
        };
        if let Some(warnings) = &self.warnings {
            // The API server writes each as `299 - "TEXT"`, and quotes the text as JSON does.
            let text = |it: &http::HeaderValue| {
                serde_json::from_slice::<String>(it.as_bytes().strip_prefix(b"299 - ")?).ok()
            };
            warnings.lock().extend(
                reply
                    .headers()
                    .get_all(header::WARNING)
                    .iter()
                    .filter_map(text),
            );
        }
        if reply.status().is_success() {
            return Ok(reply);
        }

        let code = reply.status().as_u16();
        let retry_after = retry_after(reply.headers());
        let body = collect(reply).await?;
        let mut error = ApiError::from_status(
            code,
            &serde_json::from_slice(&body).unwrap_or_default(),
            &String::from_utf8_lossy(&body),
        );
        error.retry_after = retry_after.or(error.retry_after);
        let is_refused = code == 403 && self.user.is_some() && !error.is_namespace_terminating();
        if is_refused && let Some(cause) = self.namespace_fault(path).await {
            return Err(cause);
        }
        Err(error)
    }

    fn request(
        &self,
        method: &Method,
        path: &str,
        accept: &str,
        body: Option<(&str, Bytes)>,
    ) -> Result<Request<Body>, ApiError> {
        let uri = match self.is_dry_run && method != Method::GET {
            true if path.contains('?') => &format!("{path}&dryRun=All"),
            true => &format!("{path}?dryRun=All"),
            false => path,
        };
        let mut request = Request::builder()
            .method(method)
            .uri(uri)
            .header(header::ACCEPT, accept);
        if let Some(user) = &self.user {
            request = request.header("Impersonate-User", &**user);
        }
        let request = match body {
            Some((content_type, body)) => request
                .header(header::CONTENT_TYPE, content_type)
                .body(body.into()),
            None => request.body(Body::empty()),
        };
        request.map_err(|error| ApiError::new(400, format!("{path}: {error}")))
    }

    /// Sends a request, and replaces the connection pool if no reply comes in time.
    async fn exchange(&self, request: Request<Body>) -> Result<Response<Body>, ApiError> {
        let pool = self.connections.pool();
        let sent = clock::now();
        match tokio::time::timeout(TIMEOUT, pool.client.send(request)).await {
            Ok(reply) => {
                let reply = reply.map_err(ApiError::no_reply)?;
                clock::follow(sent, reply.headers());
                Ok(reply)
            }
            Err(elapsed) => {
                self.connections.replace(&pool);
                Err(ApiError::no_reply(elapsed))
            }
        }
    }

    /// Returns a better error for a 403 if the namespace in `path` is being deleted or does not
    /// exist. Such a namespace has no RoleBindings, so its 403 would look like missing RBAC.
    async fn namespace_fault(&self, path: &str) -> Option<ApiError> {
        let (namespace, _) = path.split_once("/namespaces/")?.1.split_once('/')?;
        // This request is not impersonated, so it is made with the process's own rights.
        let request = Request::get(format!("/api/v1/namespaces/{namespace}"))
            .body(Body::empty())
            .ok()?;
        let reply = self.exchange(request).await.ok()?;
        if reply.status() == 404 {
            return Some(ApiError::namespace_missing(namespace));
        }
        let live: Value = serde_json::from_slice(&collect(reply).await.ok()?).ok()?;
        (live["status"]["phase"] == "Terminating")
            .then(|| ApiError::namespace_terminating(namespace))
    }

    /// Sends a request and parses the reply as JSON. Gives up as soon as the connection pool is
    /// known to be dead.
    pub(super) async fn send<T: Reply>(
        &self,
        method: Method,
        path: &str,
        body: Option<(&str, String)>,
    ) -> Result<T, ApiError> {
        let span = tracing::debug_span!("request", %method, path);
        let pool = self.connections.pool();
        // The request's future is large. Boxing it keeps it out of the state of every task that calls this
        // function.
        let request =
            Box::pin(async { collect(self.open(method, path, T::ACCEPT, body).await?).await });
        let Some(bytes) = pool
            .dead
            .run_until_cancelled(request.instrument(span))
            .await
        else {
            return Err(ApiError::no_reply(anyhow::anyhow!(
                "the connection has gone silent"
            )));
        };
        T::read(&bytes?)
    }
}

pub(super) async fn collect(reply: Response<Body>) -> Result<Bytes, ApiError> {
    within_time(reply.into_body().collect_bytes()).await
}

pub(super) async fn within_time<T>(
    work: impl Future<Output = kube::Result<T>>,
) -> Result<T, ApiError> {
    tokio::time::timeout(TIMEOUT, work)
        .await
        .map_err(ApiError::no_reply)?
        .map_err(ApiError::no_reply)
}
