//! Fetches and polls the paths of one endpoint that parents depend on.

use std::{sync::Arc, time::Instant};

use futures::{StreamExt, stream::FuturesUnordered};
use oarlock_core::{
    api::Method,
    model::{Header, HttpFailure, HttpRead, HttpRequest, ObjectKey, PackedReply},
};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Client, Observer,
    client::MOST_REQUESTS_AT_ONCE,
    replies::{Demand, Outcome, Replies},
};

/// A write or an urgent read waits behind at most this many reads for its turn in the endpoint's rate.
const MOST_CONCURRENT_READS: u32 = MOST_REQUESTS_AT_ONCE / 2;

/// One endpoint's client and replies. Its polls end when it is dropped.
pub struct Poller {
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    client: Client,
    replies: Mutex<Replies>,
    queued: Notify,
    arrived: Notify,
    observer: Arc<dyn Observer>,
}

impl Poller {
    pub fn start(client: Client, observer: Arc<dyn Observer>) -> Self {
        let shared = Arc::new(Shared {
            replies: Mutex::new(Replies::new(client.endpoint().poll_interval())),
            client,
            queued: Notify::new(),
            arrived: Notify::new(),
            observer,
        });
        Self {
            _task: oarlock_kube::task::spawn("polls an endpoint", shared.clone().run()),
            shared,
        }
    }

    pub fn client(&self) -> &Client {
        &self.shared.client
    }

    /// See [`Replies::get`].
    pub fn get(&self, read: &HttpRead, demand: &Demand) -> Option<(Instant, Outcome)> {
        let found = self.shared.replies.lock().get(read, demand);
        if found.is_none() {
            self.shared.queued.notify_one();
        }
        found
    }

    pub async fn wait_for(&self, read: &HttpRead, demand: &Demand) -> Outcome {
        loop {
            let arrived = self.shared.arrived.notified();
            match self.get(read, demand) {
                Some((_, outcome)) => return outcome,
                None => arrived.await,
            }
        }
    }

    /// See [`Replies::poll_soon`].
    pub fn poll_soon(&self, read: &HttpRead) {
        self.shared.replies.lock().poll_soon(read);
        self.shared.queued.notify_one();
    }

    /// See [`Replies::keep_only`].
    pub fn keep_only(&self, parent: &ObjectKey, is_kept: impl Fn(&HttpRead) -> bool) {
        self.shared.replies.lock().keep_only(parent, is_kept);
    }
}

impl Shared {
    async fn run(self: Arc<Self>) {
        let per_second = self.client.endpoint().requests_per_second();
        let most = (per_second / 2).clamp(2, MOST_CONCURRENT_READS) as usize;
        let mut fetches = FuturesUnordered::new();
        loop {
            let next_poll = {
                let mut replies = self.replies.lock();
                while fetches.len() < most
                    && let Some((read, last)) = replies.begin(Instant::now())
                {
                    fetches.push(self.refresh(read, last));
                }
                replies.next_poll().filter(|_| fetches.len() < most)
            };
            let poll_is_due =
                tokio::time::sleep_until(next_poll.unwrap_or_else(Instant::now).into());
            tokio::select! {
                Some(()) = fetches.next() => {}
                () = self.queued.notified() => {}
                () = poll_is_due, if next_poll.is_some() => {}
            }
        }
    }

    async fn refresh(&self, read: HttpRead, last: Option<PackedReply>) {
        let began = Instant::now();
        let outcome = self.fetch(&read, last).await.map_err(Box::new);
        let woken = self
            .replies
            .lock()
            .finish(&read, began, outcome, Instant::now());
        self.arrived.notify_waiters();
        for (parent, is_urgent) in woken {
            self.observer.wake(&parent, is_urgent);
        }
    }

    /// `Last-Modified` is not used as a condition, since it cannot tell two changes within one second apart.
    async fn fetch(
        &self,
        read: &HttpRead,
        last: Option<PackedReply>,
    ) -> Result<PackedReply, HttpFailure> {
        let existing = last
            .as_ref()
            .map(PackedReply::unpack)
            .filter(|it| it.is_success());
        let mut request = HttpRequest::new(Method::Get, read.path());
        request.headers.extend(
            existing
                .as_ref()
                .and_then(|it| it.header("etag"))
                .map(|tag| Header {
                    name: "if-none-match".into(),
                    value: tag.into(),
                }),
        );
        let Some(reply) = self.client.send_if_changed(&request).await? else {
            return last.ok_or_else(|| HttpFailure::passing("it answers 304"));
        };
        if reply.is_not_found() && existing.is_some() {
            self.client.confirm_not_found().await?;
        }
        Ok(PackedReply::new(read.endpoint(), &reply))
    }
}
