//! All of one controller's endpoints, as its decisions read them and as its executors write them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use async_trait::async_trait;
use oarlock_core::{
    api::{Endpoint, Method, Private},
    model::{
        HttpFailure, HttpRead, HttpReads, HttpReply, HttpRequest, IdLookup, ObjectKey, Outside,
        PackedReply, Problem,
    },
};
use oarlock_executor::backend::EndpointBackend;
use oarlock_kube::block_on;
use parking_lot::Mutex;

use crate::{Client, Surroundings, poller::Poller, replies::Demand, seal::Sealer};

/// The endpoints of one controller. It is cheap to clone, and the polls end with the last clone.
#[derive(Clone)]
pub struct Endpoints {
    pollers: Arc<BTreeMap<String, Arc<Poller>>>,
    sealer: Arc<Sealer>,
    surroundings: Surroundings,
    /// How it reads as an [`Outside`].
    demand: Demand,
}

/// The settings on which an endpoint's client depends.
fn connection_of(endpoint: &Endpoint) -> Endpoint {
    Endpoint {
        paths: Vec::new(),
        methods: Vec::new(),
        allow_headers: Vec::new(),
        adoption: Default::default(),
        prune: None,
        ..endpoint.clone()
    }
}

impl Endpoints {
    /// None of a controller's endpoints yet.
    pub fn new(surroundings: Surroundings) -> Self {
        Self {
            pollers: Arc::default(),
            sealer: Arc::new(Sealer::new(&surroundings)),
            surroundings,
            demand: Demand::default(),
        }
    }

    /// The same with these endpoints. One whose connection is unchanged keeps its replies.
    pub fn with(&self, endpoints: &[Endpoint]) -> Result<Self, Problem> {
        let mut pollers = BTreeMap::new();
        for endpoint in endpoints {
            let known = self.pollers.get(&endpoint.name);
            let poller = match known
                .filter(|it| connection_of(it.client().endpoint()) == connection_of(endpoint))
            {
                Some(known) => endpoint.check().map(|_| known.clone())?,
                None => {
                    let client = Client::new(endpoint, &self.surroundings)?;
                    Arc::new(Poller::start(client, self.surroundings.observer.clone()))
                }
            };
            pollers.insert(endpoint.name.clone(), poller);
        }
        Ok(Self {
            pollers: Arc::new(pollers),
            ..self.clone()
        })
    }

    /// The same for a rehearsal that begins now. It shares the replies that are being polled, and reads the rest afresh.
    pub fn for_rehearsal(&self) -> Self {
        let mut endpoints = self.clone();
        endpoints.demand.unpolled_not_before = Some(Instant::now());
        endpoints
    }

    fn poller(&self, endpoint: &str) -> Result<&Poller, HttpFailure> {
        let poller = self.pollers.get(endpoint).map(|it| &**it);
        poller.ok_or_else(|| HttpFailure::permanent("the controller has no such endpoint"))
    }

    pub fn client(&self, endpoint: &str) -> Option<&Client> {
        self.poller(endpoint).ok().map(Poller::client)
    }

    /// For one reconcile of a parent. Only the reply to a request that began at `not_before` or later will do.
    pub fn reader(
        &self,
        parent: &ObjectKey,
        not_before: Option<Instant>,
        is_urgent: bool,
    ) -> Reader {
        Reader {
            endpoints: self.clone(),
            demand: Demand {
                parent: Some(parent.clone()),
                not_before,
                is_urgent,
                ..Demand::default()
            },
            oldest: Mutex::default(),
            is_waiting: AtomicBool::new(false),
        }
    }

    /// Stops polling for this parent what it has not read in its last decision.
    pub fn keep_only(&self, parent: &ObjectKey, reads: Option<&HttpReads>) {
        let is_kept = |read: &HttpRead| {
            reads.is_some_and(|it| it.replies.contains_key(read) || it.failed.contains(read))
        };
        for poller in self.pollers.values() {
            poller.keep_only(parent, is_kept);
        }
    }

    fn get(
        &self,
        read: &HttpRead,
        demand: &Demand,
    ) -> Option<(Instant, Result<PackedReply, Problem>)> {
        match self.poller(read.endpoint()) {
            Ok(poller) => {
                let (began, outcome) = poller.get(read, demand)?;
                Some((began, outcome.map_err(|it| it.of_read(read))))
            }
            Err(failure) => Some((Instant::now(), Err(failure.of_read(read)))),
        }
    }
}

/// For a rehearsal or a command, which waits for replies and has nothing polled.
impl Outside for Endpoints {
    fn reply(&self, read: &HttpRead) -> Option<Result<PackedReply, Problem>> {
        self.get(read, &self.demand).map(|it| it.1)
    }

    fn wait_for(&self, reads: &[HttpRead]) -> bool {
        for read in reads {
            if let Ok(poller) = self.poller(read.endpoint()) {
                block_on(poller.wait_for(read, &self.demand)).ok();
            }
        }
        true
    }

    fn unseal(&self, sealed: &str) -> Result<String, Problem> {
        match self.sealer.try_open(sealed) {
            Some(text) => Ok(text),
            None => block_on(self.sealer.open(sealed)),
        }
    }
}

/// The endpoints as one reconcile reads them. It never waits for a reply; the parent is woken instead.
pub struct Reader {
    endpoints: Endpoints,
    demand: Demand,
    oldest: Mutex<Option<Instant>>,
    is_waiting: AtomicBool,
}

impl Reader {
    /// Whether a reply has been missing. The decision is then worth nothing.
    pub fn is_waiting(&self) -> bool {
        self.is_waiting.load(Ordering::Relaxed)
    }

    /// Whether some reply that it has given is to a request from before this time.
    pub fn has_given_older_than(&self, time: Instant) -> bool {
        self.oldest.lock().is_some_and(|it| it < time)
    }
}

impl Outside for Reader {
    fn reply(&self, read: &HttpRead) -> Option<Result<PackedReply, Problem>> {
        let Some((began, outcome)) = self.endpoints.get(read, &self.demand) else {
            self.is_waiting.store(true, Ordering::Relaxed);
            return None;
        };
        let mut oldest = self.oldest.lock();
        *oldest = Some(oldest.map_or(began, |it| it.min(began)));
        Some(outcome)
    }

    fn unseal(&self, sealed: &str) -> Result<String, Problem> {
        self.endpoints.unseal(sealed)
    }
}

#[async_trait]
impl EndpointBackend for Endpoints {
    async fn send(
        &self,
        _: &ObjectKey,
        endpoint: &str,
        request: &HttpRequest,
    ) -> Result<Option<HttpReply>, HttpFailure> {
        let poller = self.poller(endpoint)?;
        let reply = poller.client().send(request).await?;
        if request.method == Method::Delete {
            // The parent no longer reads the list that had it, but others may.
            let (list, _) = request.path.rsplit_once('/').unwrap_or_default();
            poller.poll_soon(&HttpRead::new(endpoint, list));
            if reply.is_not_found() {
                poller.client().confirm_not_found().await?;
                return Ok(Some(reply));
            }
        }
        reply.require_success().map(Some)
    }

    async fn look_up(
        &self,
        endpoint: &str,
        lookup: &IdLookup,
    ) -> Result<Option<String>, HttpFailure> {
        let client = self.poller(endpoint)?.client();
        let reply = client
            .send(&HttpRequest::new(Method::Get, &lookup.path))
            .await?;
        // The list has gone with whatever held it.
        if reply.is_not_found() {
            return client.confirm_not_found().await.map(|()| None);
        }
        let found = lookup.find_in(&reply.require_success()?);
        found.map_err(|fault| HttpFailure::permanent(format!("its reply {fault}")))
    }

    async fn seal(&self, json: String) -> Result<Private, Problem> {
        self.sealer.seal(&json).await.map(Private::sealed)
    }

    fn outside(&self) -> &dyn Outside {
        self
    }
}
