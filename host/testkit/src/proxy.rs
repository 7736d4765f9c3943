//! An HTTP proxy that injects faults between a host and the real API server.

use std::sync::{Arc, Weak};

use anyhow::{Result, bail};
use bytes::Bytes;
use futures::{StreamExt, stream::BoxStream};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};
use tokio::sync::watch;

use crate::{Client, Cluster, RUNTIME};

const EXPIRED: &str = r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}"#;

/// What happens to one write.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The write is committed, and the host is killed before it gets the reply.
    Crash,
    /// The write is committed, and the connection breaks before the reply.
    LoseReply,
    /// The write is not forwarded, and is answered with this status code.
    Refuse(u16),
}

/// A request, as [`Proxy::intercept`] shows it.
pub struct Intercepted {
    pub method: Method,
    /// The path and the query.
    pub uri: String,
    pub body: String,
}

impl Intercepted {
    pub fn is_watch(&self) -> bool {
        self.uri.contains("watch=true")
    }
}

/// Returns a status code and a `Retry-After`, to refuse the request with them.
type Interceptor = Arc<dyn Fn(&Intercepted) -> Option<(u16, u32)> + Send + Sync>;

type Chunks = BoxStream<'static, Result<Bytes>>;
type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>>>>;

#[derive(Default)]
struct WriteFaults {
    /// The fault and its interval n: it is injected into every nth write.
    fault: Option<(Fault, usize)>,
    writes: usize,
    struck: usize,
    /// The host's process ID, until the proxy kills it.
    host_pid: Option<u32>,
}

#[derive(Clone, Default)]
struct Network {
    held: Option<String>,
    expiries: usize,
    is_cut: bool,
    holds_pages: bool,
}

struct Shared {
    upstream: Client,
    /// See [`Cluster::lifetime`].
    cluster: Weak<()>,
    interceptor: Mutex<Option<Interceptor>>,
    write_faults: Mutex<WriteFaults>,
    /// Writes are forwarded one at a time, so that "the nth write" is well defined.
    write_lock: tokio::sync::Mutex<()>,
    /// Signals each write that arrives, before it waits for `write_lock`.
    arrivals: watch::Sender<()>,
    network: watch::Sender<Network>,
}

#[derive(Clone)]
pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

impl Proxy {
    /// Starts a proxy that forwards requests as `user`; see [`Cluster::kubeconfig_for`].
    pub fn start(cluster: &Cluster, user: &str) -> Self {
        let upstream = Client::new(&cluster.kubeconfig_for(user, &cluster.url));
        let shared = Arc::new(Shared {
            upstream,
            cluster: cluster.lifetime(),
            interceptor: Mutex::default(),
            write_faults: Mutex::default(),
            write_lock: Default::default(),
            arrivals: Default::default(),
            network: Default::default(),
        });
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = shared.clone();
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                let state = state.clone();
                // Each request runs in its own task, so it finishes even if the host dies.
                let service = hyper::service::service_fn(move |request| {
                    let relayed = tokio::spawn(state.clone().relay(request));
                    async { relayed.await? }
                });
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new()
                        .serve_connection(hyper_util::rt::TokioIo::new(stream), service),
                );
            }
        });
        Self { url, shared }
    }

    /// Injects the fault into every nth write from here on; `None` turns faults off. Writes of
    /// leases, events and self subject reviews are not counted.
    pub fn strike(&self, fault: Option<(Fault, usize)>) {
        let mut write_faults = self.shared.write_faults.lock();
        write_faults.fault = fault;
        write_faults.writes = 0;
    }

    /// Shows every request from here on to `interceptor`, which may block. If that returns a status code and the
    /// seconds for `Retry-After`, the request is refused with them.
    pub fn intercept(
        &self,
        interceptor: impl Fn(&Intercepted) -> Option<(u16, u32)> + Send + Sync + 'static,
    ) {
        *self.shared.interceptor.lock() = Some(Arc::new(interceptor));
    }

    /// Answers 503 to every request for this resource, such as `widgets`, until called with `None`.
    pub fn take_down(&self, resource: Option<&'static str>) {
        self.intercept(move |request| {
            request
                .uri
                .contains(&format!("/{}", resource?))
                .then_some((503, 1))
        });
        self.expire_watches();
    }

    /// Sets the process that [`Fault::Crash`] kills. After a crash, writes are rejected until this
    /// is called again or that fault is turned off.
    pub fn aim_at(&self, process: u32) {
        let _write_guard = RUNTIME.block_on(self.shared.write_lock.lock());
        self.shared.write_faults.lock().host_pid = Some(process);
    }

    /// Holds back all writes, runs `first`, and runs `action` once no more have arrived for a second.
    /// The host is then waiting for replies, and has no request that it has begun but not sent.
    pub fn while_writes_wait(&self, first: impl FnOnce(), action: impl FnOnce()) {
        let _write_guard = RUNTIME.block_on(self.shared.write_lock.lock());
        first();
        let mut arrivals = self.shared.arrivals.subscribe();
        RUNTIME.block_on(async {
            let quiet = std::time::Duration::from_secs(1);
            while tokio::time::timeout(quiet, arrivals.changed())
                .await
                .is_ok()
            {}
        });
        action();
    }

    /// Counts the faults injected so far. Each time that a watch event is held back counts as one.
    pub fn struck(&self) -> usize {
        self.shared.write_faults.lock().struck
    }

    /// Holds back the watch events of one resource, such as `secrets`, until called with `None`.
    pub fn hold(&self, resource: Option<&str>) {
        self.shared
            .network
            .send_modify(|network| network.held = resource.map(Into::into));
    }

    /// Holds back every page of a list but the first.
    pub fn hold_pages(&self, holds: bool) {
        self.shared
            .network
            .send_modify(|network| network.holds_pages = holds);
    }

    /// Ends every watch with 410 Gone, dropping the events that are held back.
    pub fn expire_watches(&self) {
        self.shared
            .network
            .send_modify(|network| network.expiries += 1);
    }

    /// Cuts or restores the network. While it is cut, requests fail and watches deliver nothing.
    pub fn cut(&self, is_cut: bool) {
        self.shared
            .network
            .send_modify(|network| network.is_cut = is_cut);
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let path = head.uri.path().to_owned();
        let intercepted = Intercepted {
            method: head.method.clone(),
            uri: head.uri.to_string(),
            body: String::from_utf8_lossy(&body).into(),
        };
        let is_watch = intercepted.is_watch();
        let interceptor = self.interceptor.lock().clone();
        if let Some(interceptor) = interceptor
            && let Some((code, retry_after)) =
                tokio::task::spawn_blocking(move || interceptor(&intercepted)).await?
        {
            return refusal(code, retry_after);
        }
        let is_dry_run = head.uri.query().is_some_and(|it| it.contains("dryRun="));
        let is_write = head.method != Method::GET
            && !is_dry_run
            && !["/leases", "/events", "/selfsubjectreviews"]
                .iter()
                .any(|part| path.contains(part));
        let is_later_page = head
            .uri
            .query()
            .is_some_and(|query| query.contains("continue=") && !query.ends_with('='));

        if is_later_page {
            self.network
                .subscribe()
                .wait_for(|network| !network.holds_pages)
                .await?;
        }
        let host_pid = self.write_faults.lock().host_pid;
        let _write_guard = if is_write {
            self.arrivals.send_replace(());
            Some(self.write_lock.lock().await)
        } else {
            None
        };
        if self.network.borrow().is_cut {
            bail!("the network is cut");
        }
        if self.cluster.strong_count() == 0 {
            bail!("the test is over");
        }
        let fault = if is_write {
            self.next_fault(host_pid)?
        } else {
            None
        };
        if let Some(Fault::Refuse(code)) = fault {
            return refusal(code, 1);
        }

        head.headers.remove("host");
        head.headers.remove("authorization");
        let (head, body) = self
            .upstream
            .0
            .send(Request::from_parts(head, body.to_vec().into()))
            .await?
            .into_parts();
        if fault == Some(Fault::Crash)
            && let Some(pid) = self
                .write_faults
                .lock()
                .host_pid
                .take()
                .and_then(|id| Pid::from_raw(id as i32))
        {
            kill_process(pid, Signal::KILL)?;
        }
        if fault.is_some() {
            bail!("the reply is lost");
        }
        let chunks = body.into_data_stream().map(|chunk| Ok(chunk?)).boxed();
        let chunks = if is_watch {
            self.clone().with_watch_faults(chunks, path)
        } else {
            chunks
        };
        Ok(Response::from_parts(
            head,
            StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)).boxed()),
        ))
    }

    /// Counts a write and returns the fault to inject into it, if any. `host_pid` is the host that
    /// was alive when the write arrived, so that a killed host's queued writes are rejected.
    fn next_fault(&self, host_pid: Option<u32>) -> Result<Option<Fault>> {
        let mut write_faults = self.write_faults.lock();
        let Some((fault, nth)) = write_faults.fault else {
            return Ok(None);
        };
        if fault == Fault::Crash && (host_pid.is_none() || host_pid != write_faults.host_pid) {
            bail!("the host is dead");
        }
        write_faults.writes += 1;
        let strikes = write_faults.writes.is_multiple_of(nth);
        write_faults.struck += usize::from(strikes);
        Ok(strikes.then_some(fault))
    }

    /// Wraps the body of a watch so that holds, cuts and expiries apply to it.
    fn with_watch_faults(self: Arc<Self>, chunks: Chunks, path: String) -> Chunks {
        let expiries_at_start = self.network.borrow().expiries;
        let watch = Watch {
            shared: self,
            chunks,
            path,
            expiries_at_start,
        };
        futures::stream::unfold(Some(watch), |watch| async { watch?.next().await }).boxed()
    }
}

fn refusal(code: u16, retry_after: u32) -> Result<Response<Body>> {
    let status =
        format!(r#"{{"kind":"Status","code":{code},"message":"refused by the fault proxy"}}"#);
    let body = futures::stream::iter([Ok(Frame::data(status.into()))]).boxed();
    Ok(Response::builder()
        .status(code)
        .header("retry-after", retry_after)
        .body(StreamBody::new(body))?)
}

/// One open watch.
struct Watch {
    shared: Arc<Shared>,
    chunks: Chunks,
    path: String,
    expiries_at_start: usize,
}

impl Watch {
    /// Returns the next chunk for the host, with the watch if that goes on afterwards.
    async fn next(mut self) -> Option<(Result<Bytes>, Option<Self>)> {
        let mut network = self.shared.network.subscribe();
        let has_expired = |network: &Network| network.expiries > self.expiries_at_start;
        let is_held = |network: &Network| {
            let held = network.held.as_ref();
            held.is_some_and(|resource| self.path.ends_with(resource))
        };

        let chunk = tokio::select! {
            chunk = self.chunks.next() => Some(chunk?),
            _ = network.wait_for(has_expired) => None,
        };
        if chunk.is_some() && is_held(&network.borrow()) {
            self.shared.write_faults.lock().struck += 1;
        }
        let may_go_on =
            |network: &Network| has_expired(network) || !(network.is_cut || is_held(network));
        let is_dropped = has_expired(&*network.wait_for(may_go_on).await.ok()?);
        match chunk {
            Some(chunk) if !is_dropped => Some((chunk, Some(self))),
            _ => Some((Ok(format!("{EXPIRED}\n").into()), None)),
        }
    }
}
