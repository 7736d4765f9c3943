//! Puts faults between a host and the real API server.

use std::sync::Arc;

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
    /// It is committed, and the host is killed before it hears so.
    Crash,
    /// It is committed, and the connection breaks.
    LoseReply,
    /// It is not committed, and gets this status code.
    Refuse(u16),
}

type Body = StreamBody<BoxStream<'static, Result<Frame<Bytes>>>>;

#[derive(Default)]
struct Plot {
    /// The fault strikes every so many writes.
    fault: Option<(Fault, usize)>,
    writes: usize,
    struck: usize,
    /// The host's process, while it lives.
    victim: Option<u32>,
}

#[derive(Clone, Default)]
struct Weather {
    held: Option<String>,
    expiries: usize,
    is_cut: bool,
    holds_pages: bool,
}

struct Shared {
    upstream: Client,
    plot: Mutex<Plot>,
    /// Writes take turns, so that there is one k-th.
    turn: tokio::sync::Mutex<()>,
    weather: watch::Sender<Weather>,
}

#[derive(Clone)]
pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
}

impl Proxy {
    /// Requests go on as `user`, in the sense of [`Cluster::kubeconfig_for`].
    pub fn start(cluster: &Cluster, user: &str) -> Self {
        let upstream = Client::new(&cluster.kubeconfig_for(user, &cluster.url));
        let shared = Arc::new(Shared {
            upstream,
            plot: Mutex::default(),
            turn: Default::default(),
            weather: Default::default(),
        });
        let listener = RUNTIME
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let (url, state) = (
            format!("http://{}", listener.local_addr().unwrap()),
            shared.clone(),
        );
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                stream.set_nodelay(true).ok();
                let state = state.clone();
                // In a task of its own, so that a request is finished even if its host dies.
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

    /// From now on every `nth` write of a parent, a child or a WasmController meets the fault.
    pub fn strike(&self, fault: Option<(Fault, usize)>) {
        let mut plot = self.shared.plot.lock();
        (plot.fault, plot.writes) = (fault, 0);
    }

    /// Names the host's process. After a crash no write passes until this is called again.
    pub fn aim_at(&self, process: u32) {
        let _turn = RUNTIME.block_on(self.shared.turn.lock());
        self.shared.plot.lock().victim = Some(process);
    }

    /// How many faults have struck.
    pub fn struck(&self) -> usize {
        self.shared.plot.lock().struck
    }

    /// Holds back the watch events of one resource, such as `secrets`, until it is called with `None`.
    pub fn hold(&self, resource: Option<&str>) {
        self.shared.plot.lock().struck += usize::from(resource.is_some());
        self.shared
            .weather
            .send_modify(|weather| weather.held = resource.map(Into::into));
    }

    /// Holds back every page of a list but the first.
    pub fn hold_pages(&self, holds: bool) {
        self.shared
            .weather
            .send_modify(|weather| weather.holds_pages = holds);
    }

    /// Ends every watch with 410 Gone, dropping the events that are held back.
    pub fn expire_watches(&self) {
        self.shared
            .weather
            .send_modify(|weather| weather.expiries += 1);
    }

    /// While it is cut, no request gets through and no watch delivers.
    pub fn cut(&self, is_cut: bool) {
        self.shared
            .weather
            .send_modify(|weather| weather.is_cut = is_cut);
    }
}

impl Shared {
    async fn relay(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let (body, path) = (body.collect().await?.to_bytes(), head.uri.path().to_owned());
        let is_watch = head
            .uri
            .query()
            .is_some_and(|query| query.contains("watch=true"));
        let is_write = head.method != Method::GET
            && !["/leases", "/events", "/selfsubjectreviews"]
                .iter()
                .any(|part| path.contains(part));
        if head
            .uri
            .query()
            .is_some_and(|query| query.contains("continue=") && !query.ends_with('='))
        {
            self.weather
                .subscribe()
                .wait_for(|weather| !weather.holds_pages)
                .await?;
        }
        let victim = self.plot.lock().victim;
        let _turn = if is_write {
            Some(self.turn.lock().await)
        } else {
            None
        };
        if self.weather.borrow().is_cut {
            bail!("the network is cut");
        }
        let fault = if is_write { self.draw(victim)? } else { None };
        if let Some(Fault::Refuse(code)) = fault {
            let status = format!(
                r#"{{"kind":"Status","code":{code},"message":"refused by the fault proxy"}}"#
            );
            return Ok(Response::builder().status(code).body(StreamBody::new(
                futures::stream::iter([Ok(Frame::data(status.into()))]).boxed(),
            ))?);
        }

        ["host", "authorization"]
            .iter()
            .for_each(|name| _ = head.headers.remove(*name));
        let (head, body) = self
            .upstream
            .0
            .send(Request::from_parts(head, body.to_vec().into()))
            .await?
            .into_parts();
        if fault == Some(Fault::Crash)
            && let Some(pid) = self
                .plot
                .lock()
                .victim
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
            self.weathered(chunks, path)
        } else {
            chunks
        };
        Ok(Response::from_parts(
            head,
            StreamBody::new(chunks.map(|chunk| chunk.map(Frame::data)).boxed()),
        ))
    }

    /// `victim` is who was alive when the write arrived.
    fn draw(&self, victim: Option<u32>) -> Result<Option<Fault>> {
        let mut plot = self.plot.lock();
        let Some((fault, nth)) = plot.fault else {
            return Ok(None);
        };
        if fault == Fault::Crash && (victim.is_none() || victim != plot.victim) {
            bail!("the host is dead");
        }
        plot.writes += 1;
        let strikes = plot.writes.is_multiple_of(nth);
        plot.struck += usize::from(strikes);
        Ok(strikes.then_some(fault))
    }

    fn weathered(
        &self,
        chunks: BoxStream<'static, Result<Bytes>>,
        path: String,
    ) -> BoxStream<'static, Result<Bytes>> {
        let (weather, born) = (self.weather.subscribe(), self.weather.borrow().expiries);
        let next = |state: Option<(
            BoxStream<'static, Result<Bytes>>,
            watch::Receiver<Weather>,
            String,
        )>,
                    born: usize| async move {
            let (mut chunks, mut weather, path) = state?;
            let chunk = tokio::select! {
                chunk = chunks.next() => chunk?,
                _ = weather.wait_for(|weather| weather.expiries > born) => Ok(Bytes::new()),
            };
            let is_clear = |weather: &Weather| {
                !weather.is_cut
                    && weather
                        .held
                        .as_ref()
                        .is_none_or(|held| !path.ends_with(held))
            };
            let has_expired = weather
                .wait_for(|weather| weather.expiries > born || is_clear(weather))
                .await
                .ok()?
                .expiries
                > born;
            Some(if has_expired {
                (Ok(format!("{EXPIRED}\n").into()), None)
            } else {
                (chunk, Some((chunks, weather, path)))
            })
        };
        futures::stream::unfold(Some((chunks, weather, path)), move |state| {
            next(state, born)
        })
        .boxed()
    }
}
