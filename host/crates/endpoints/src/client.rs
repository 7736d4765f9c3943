//! Sends requests to one endpoint: with its login, within its rate, and with limits on each reply.

use std::{
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, Instant},
};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use oarlock_core::{
    api::{Endpoint, Method},
    model::{Header, HttpFailure, HttpReply, HttpRequest, Problem, carries_login, reason},
    timers::timers,
};
use oarlock_kube::retry_after::retry_after;
use parking_lot::Mutex;
use reqwest::Url;
use tokio::sync::Semaphore;
use tracing::Instrument;

use crate::{
    Surroundings,
    login::{Login, Logins},
};

const LARGEST_REPLY: usize = 8 << 20;
/// Each needs a connection, which costs memory at both ends.
pub(crate) const MOST_REQUESTS_AT_ONCE: u32 = 32;
/// How often a request is repeated that the server has throttled.
const MOST_THROTTLES: usize = 3;
/// The pause after a 429 that has no `Retry-After`, and the longest that one can ask for.
const USUAL_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// These say nothing about what was read, and would only take memory.
const DROPPED_HEADERS: [&str; 8] = [
    "connection",
    "content-length",
    "content-security-policy",
    "date",
    "keep-alive",
    "server",
    "strict-transport-security",
    "transfer-encoding",
];

/// The client of one endpoint. It does not check requests against the grant.
pub struct Client {
    endpoint: Endpoint,
    /// Without a final slash.
    base: String,
    logins: Logins,
    rate: DefaultDirectRateLimiter,
    connections: Semaphore,
    /// Until when the server has asked for no requests.
    paused_until: Mutex<Option<Instant>>,
    surroundings: Surroundings,
}

impl Client {
    pub fn new(endpoint: &Endpoint, surroundings: &Surroundings) -> Result<Self, Problem> {
        let url = endpoint.check()?;
        let per_second = NonZeroU32::new(endpoint.requests_per_second()).unwrap_or(NonZeroU32::MIN);
        // A small burst keeps a parent's read, write and second read from waiting for each other.
        let burst = NonZeroU32::new(per_second.get() / 5).unwrap_or(NonZeroU32::MIN);
        Ok(Self {
            endpoint: endpoint.clone(),
            base: url.as_str().trim_end_matches('/').into(),
            logins: Logins::new(endpoint, surroundings),
            rate: RateLimiter::direct(Quota::per_second(per_second).allow_burst(burst)),
            connections: Semaphore::new(MOST_REQUESTS_AT_ONCE as usize),
            paused_until: Mutex::default(),
            surroundings: surroundings.clone(),
        })
    }

    pub(crate) fn endpoint(&self) -> &Endpoint {
        &self.endpoint
    }

    /// Fails if the endpoint cannot be reached, or refuses the login. A problem that is not stalled may pass.
    pub async fn try_login(&self) -> Result<(), Problem> {
        // With no path that is known to exist, a 403 or a 404 may be about the path alone.
        let (path, must_succeed) = match &self.endpoint.login_check {
            Some(path) => (path.as_str(), true),
            None => (self.first_folder(), false),
        };
        let request = HttpRequest::new(Method::Get, path);
        let checked = self
            .exchange(&request)
            .await
            .and_then(|reply| match reply.status {
                404 if must_succeed => Err(HttpFailure::permanent("it answers 404; check the URL")),
                300..=399 | 403 if !must_succeed => Ok(()),
                _ if must_succeed => reply.require_success().map(drop),
                _ => reply.failure().map_or(Ok(()), Err),
            });
        checked.map_err(|failure| {
            let (name, url) = (&self.endpoint.name, &self.base);
            let message = format!(
                "{request} at the endpoint {name} ({url}) failed: {}",
                failure.cause
            );
            Problem {
                stalled: failure.is_permanent,
                ..Problem::waiting(reason::ENDPOINT_FAILED, message).retried()
            }
        })
    }

    /// The longest part of the first granted path that has no wildcard or placeholder.
    fn first_folder(&self) -> &str {
        let glob = self.endpoint.paths.first().map_or("/", |it| it);
        match glob.find(['*', '{', '?']) {
            Some(end) => glob[..end].rsplit_once('/').map_or("", |it| it.0),
            None => glob,
        }
    }

    /// Sends a request. A reply that says nothing about the path, such as a 503, is a failure.
    pub(crate) async fn send(&self, request: &HttpRequest) -> Result<HttpReply, HttpFailure> {
        let reply = self.exchange(request).await?;
        reply.failure().map_or(Ok(reply), Err)
    }

    /// Like [`Self::send`], for a GET with conditional headers. Returns `None` if the server says that nothing has changed.
    pub(crate) async fn send_if_changed(
        &self,
        request: &HttpRequest,
    ) -> Result<Option<HttpReply>, HttpFailure> {
        match self.exchange(request).await? {
            reply if reply.status == 304 && !request.headers.is_empty() => Ok(None),
            reply => reply.failure().map_or(Ok(Some(reply)), Err),
        }
    }

    /// Call this before a 404 is taken to mean that something is gone. A proxy whose backend is away may answer every
    /// path with one.
    pub(crate) async fn confirm_not_found(&self) -> Result<(), HttpFailure> {
        let Some(path) = &self.endpoint.login_check else {
            return Ok(());
        };
        let checked = self.send(&HttpRequest::new(Method::Get, path)).await;
        checked
            .and_then(HttpReply::require_success)
            .map(drop)
            .map_err(|failure| {
                HttpFailure::passing(format!(
                    "it answers 404, and its loginCheck fails too: {}",
                    failure.cause
                ))
            })
    }

    /// Repeats the request if the server has throttled it, or has refused a login that has changed since.
    async fn exchange(&self, request: &HttpRequest) -> Result<HttpReply, HttpFailure> {
        let _connection = self.connections.acquire().await;
        let mut throttles = 0;
        let mut has_renewed_login = false;
        loop {
            self.wait_for_turn().await?;
            let login = self.logins.get().await?;
            let reply = self.exchange_once(request, &login).await?;
            match reply.status {
                429 if throttles < MOST_THROTTLES => throttles += 1,
                401 | 403
                    if !has_renewed_login && self.logins.renew(&login, reply.status).await =>
                {
                    has_renewed_login = true;
                }
                _ => return Ok(reply),
            }
        }
    }

    async fn wait_for_turn(&self) -> Result<(), HttpFailure> {
        loop {
            self.rate.until_ready().await;
            let until = *self.paused_until.lock();
            let Some(left) = until.and_then(|it| it.checked_duration_since(Instant::now())) else {
                return Ok(());
            };
            if left > timers().reply {
                return Err(HttpFailure::passing(
                    "it has asked for a long pause, with Retry-After",
                ));
            }
            tokio::time::sleep(left).await;
        }
    }

    async fn exchange_once(
        &self,
        request: &HttpRequest,
        login: &Arc<Login>,
    ) -> Result<HttpReply, HttpFailure> {
        if request.method != Method::Get && !self.surroundings.fence.is_open() {
            return Err(HttpFailure::passing("this host no longer holds the lease"));
        }
        let (endpoint, method) = (&*self.endpoint.name, request.method.as_str());
        let started = Instant::now();
        // The path is left out of the span, since a plugin may have put a secret into it.
        let span = tracing::debug_span!("endpoint request", endpoint, method);
        let reply = self.transfer(request, login).instrument(span).await;
        let code = reply.as_ref().map_or(0, |it| it.status);
        (self.surroundings.observer).requested(endpoint, method, code, started.elapsed());
        reply
    }

    async fn transfer(
        &self,
        request: &HttpRequest,
        login: &Login,
    ) -> Result<HttpReply, HttpFailure> {
        let url = Url::parse(&format!("{}{}", self.base, request.path));
        let url = url.map_err(|error| HttpFailure::permanent(format!("it is no URL: {error}")))?;
        let method = request.method.as_str().parse().unwrap_or_default();
        let mut builder = login.http.request(method, url);
        for Header { name, value } in &request.headers {
            builder = builder.header(name, value);
        }
        for (name, value) in &self.endpoint.headers {
            builder = builder.header(name, value);
        }
        if let Some((name, value)) = &login.header {
            builder = builder.header(name, value);
        }
        if request.method != Method::Get {
            builder = builder.header(http::header::CONTENT_LENGTH, request.body.0.len());
            builder = builder.body(request.body.0.clone());
        }
        let response = builder.send().await.map_err(failure_of)?;
        self.note_pause(&response);
        let is_shown =
            |name: &str| !DROPPED_HEADERS.contains(&name) && !carries_login(&self.endpoint, name);
        let headers = response
            .headers()
            .iter()
            .filter(|it| is_shown(it.0.as_str()));
        let headers = headers.map(|(name, value)| Header {
            name: name.to_string(),
            value: String::from_utf8_lossy(value.as_bytes()).into(),
        });
        let mut reply = HttpReply {
            status: response.status().as_u16(),
            headers: headers.collect(),
            body: read_body(response).await?,
        };
        login.scrubber.scrub(&mut reply);
        Ok(reply)
    }

    fn note_pause(&self, response: &reqwest::Response) {
        let pause = match (response.status().as_u16(), retry_after(response.headers())) {
            (429, asked) => asked.unwrap_or(USUAL_PAUSE),
            (503, Some(asked)) => asked,
            _ => return,
        };
        let mut until = self.paused_until.lock();
        *until = (*until).max(Some(Instant::now() + pause.min(LONGEST_PAUSE)));
    }
}

pub(crate) async fn read_body(mut response: reqwest::Response) -> Result<Vec<u8>, HttpFailure> {
    let too_large = || HttpFailure {
        is_ambiguous: true,
        ..HttpFailure::permanent("its reply is larger than 8 MiB")
    };
    if response.content_length() > Some(LARGEST_REPLY as u64) {
        return Err(too_large());
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failure_of)? {
        body.extend(chunk);
        if body.len() > LARGEST_REPLY {
            return Err(too_large());
        }
    }
    Ok(body)
}

pub(crate) fn failure_of(error: reqwest::Error) -> HttpFailure {
    let (is_connect, is_builder, is_timeout) =
        (error.is_connect(), error.is_builder(), error.is_timeout());
    let cause = anyhow::Error::new(error.without_url())
        .root_cause()
        .to_string();
    if is_builder {
        HttpFailure::permanent(format!("the request is malformed: {cause}"))
    } else if is_connect {
        HttpFailure::passing(format!("there is no connection: {cause}"))
    } else if is_timeout {
        HttpFailure::ambiguous(format!("there is no reply within {:?}", timers().reply))
    } else {
        HttpFailure::ambiguous(format!("the reply is lost: {cause}"))
    }
}
