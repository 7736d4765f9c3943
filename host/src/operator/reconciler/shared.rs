//! What the listeners, the workers and the reconciles of one controller share.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use jiff::Timestamp;
use oarlock_core::model::{Event, Object, ObjectKey, Query, marks};
use oarlock_executor::{
    Executor, Notices,
    backend::{Anchors, ApiServer},
};
use oarlock_kube::{Api, Caches, Fence, Recorder, clock};
use parking_lot::Mutex;
use tokio::sync::{Notify, RwLock, RwLockReadGuard, Semaphore, SemaphorePermit};

use super::{
    config::ServingConfig,
    parent_states::{ParentState, ParentStates},
    pending::PendingWorkByParent,
    queue::{Priority, Queue},
    settled::SettledParents,
    subscriptions::Subscriptions,
    turns::Turns,
};
use crate::operator::{HostContext, context::plugin_threads, telemetry::Series};

/// The reconciler of one controller: its queue, its config, and what it remembers of each parent. Only the leader has
/// one.
pub struct Reconciler {
    pub(super) name: String,
    pub(super) workers: usize,
    pub(super) queue: Queue,
    pub(super) pending: PendingWorkByParent,
    /// The client with the host's own identity, for lists of Pods.
    pub(super) host_api: Api,
    pub(super) recorder: Recorder,
    pub(super) anchors: Anchors,
    pub(super) series: Arc<Series>,
    pub(super) settled: SettledParents,
    pub(super) turns: Turns,
    config: Mutex<Option<Arc<ServingConfig>>>,
    /// Since when the queue has been open without a break, if it is.
    open_since: Mutex<Option<Timestamp>>,
    parent_states: ParentStates,
    subscriptions: Mutex<Subscriptions>,
    needs_release_parents_finalizer: AtomicBool,
    /// Makes the controller's task sync.
    controller_wake: Arc<Notify>,
    counts_changed: Notify,
    plugin_threads: Semaphore,
    /// The one thread for parents whose last call ran out of time, so that they delay no others.
    slow_plugin_thread: Semaphore,
    /// Limits how many writes all reconciles of this controller have under way.
    writes: Semaphore,
    /// Each running reconcile holds a read lock, so taking the write lock waits for them all.
    reconciles: RwLock<()>,
    fence: Fence,
}

/// The methods that the controller task calls.
impl Reconciler {
    pub fn new(
        host: &HostContext,
        name: &str,
        series: Arc<Series>,
        controller_wake: Arc<Notify>,
    ) -> Arc<Self> {
        Arc::new(Self {
            name: name.into(),
            workers: host.workers,
            queue: Queue::new(series.clone()),
            pending: PendingWorkByParent::default(),
            host_api: host.api.clone(),
            recorder: Recorder::start(host.api.clone(), marks::field_manager(name)),
            anchors: Anchors::new(&host.api, name, &host.namespace),
            series,
            settled: SettledParents::new(host.sources.cache.clone(), name),
            turns: Turns::default(),
            config: Mutex::default(),
            open_since: Mutex::default(),
            parent_states: ParentStates::default(),
            subscriptions: Mutex::default(),
            needs_release_parents_finalizer: AtomicBool::new(false),
            controller_wake,
            counts_changed: Notify::new(),
            plugin_threads: plugin_threads(),
            slow_plugin_thread: Semaphore::new(1),
            writes: Semaphore::new(host.workers * 4),
            reconciles: RwLock::default(),
            fence: host.fence.clone(),
        })
    }

    pub fn config(&self) -> Option<Arc<ServingConfig>> {
        self.config.lock().clone()
    }

    pub fn open_since(&self) -> Option<Timestamp> {
        *self.open_since.lock()
    }

    /// Whether people are editing parents, so that work in the background should give way.
    pub fn is_busy_with_edits(&self) -> bool {
        self.queue.has_edits()
    }

    pub fn parent_states(&self) -> &ParentStates {
        &self.parent_states
    }

    pub fn needs_release_parents_finalizer(&self) -> bool {
        self.needs_release_parents_finalizer.load(Ordering::Relaxed)
    }

    /// Replaces the config, and queues the parents whose decision it may change. They are
    /// reconciled only if `is_open` is set.
    pub fn serve(&self, config: Arc<ServingConfig>, is_open: bool) {
        if !is_open {
            self.close();
        }

        let old = self.config.lock().replace(config.clone());
        match old.filter(|old| !config.changes_every_decision_of(old)) {
            Some(old) => {
                self.add_to_backlog(config.moved_since(&old).iter().map(|parent| &parent.key))
            }
            None => {
                self.add_to_backlog(config.parents.all().iter().map(|parent| &parent.key));
                // Also queue the parents of namespaces that are no longer watched, so that their
                // state is dropped.
                self.add_to_backlog(&self.parent_states.keys());
            }
        }

        if is_open && config.caches.unready().is_none() && !self.parent_states.knows_first_list() {
            self.finish_first_list(&config);
        }
        if is_open {
            self.open_since.lock().get_or_insert_with(clock::now);
        }
        self.queue.set_open(is_open);
    }

    fn finish_first_list(&self, config: &ServingConfig) {
        // Keys with no cached parent were skipped during the list, since a later page might have
        // held the parent. Queue them again.
        let known = [self.pending.parents(), self.parent_states.keys()].concat();
        self.add_to_backlog(known.iter().filter(|key| config.parents.get(key).is_none()));

        let listed = config.parents.all();
        let listed_keys = listed.iter().map(|parent| parent.key.clone());
        let awaited = self.parent_states.await_first_list(listed_keys);
        self.add_to_backlog(&awaited);

        // If every parent has been reconciled already, nothing else would tell the controller task
        // that it can count them.
        self.wake_controller();
    }

    fn add_to_backlog<'a>(&self, parents: impl IntoIterator<Item = &'a ObjectKey>) {
        for parent in parents {
            self.queue.wake(parent, Priority::Backlog);
        }
    }

    /// Queues every parent to have its children applied again.
    pub fn resync(&self) {
        let Some(config) = self.config() else { return };
        for parent in config.parents.all() {
            self.pending
                .add(&parent.key, |pending| pending.resync = true);
            self.queue.wake(&parent.key, Priority::Backlog);
        }
    }

    /// Whether the caches are complete enough to reconcile from. Reconciles may run during the
    /// first list of parents. They wait for any later list to end, since nothing would queue the
    /// parents that they skipped during it.
    pub fn can_decide_on(&self, caches: &Caches) -> bool {
        // The order matters, since the list may end between the two checks.
        (!self.parent_states.knows_first_list() && caches.lack_only_parents())
            || caches.unready().is_none()
    }

    /// Starts no reconcile until [`Self::serve`] opens it again.
    pub fn close(&self) {
        self.queue.set_open(false);
        self.open_since.lock().take();
    }

    /// Like [`Self::close`], but also drops the config, so that the next [`Self::serve`] queues every parent.
    pub fn pause(&self) {
        self.close();
        self.config.lock().take();
    }

    /// Returns when the reconciles that are under way have ended.
    pub async fn wait_for_reconciles(&self) {
        drop(self.reconciles.write().await);
    }

    /// Writes down which parents are settled, for the next leader.
    pub async fn save_settled(&self) {
        if let Some(config) = self.config()
            && config.caches.unready().is_none()
        {
            self.settled.keep_only(&config.parents.all());
        }
        self.settled.save().await;
    }
}

/// The methods that the listeners, the workers and the reconciles call.
impl Reconciler {
    pub(super) fn wake_controller(&self) {
        self.controller_wake.notify_one();
    }

    /// The config for a reconcile, or `None` if nothing may be reconciled at the moment.
    pub(super) fn config_to_reconcile_by(&self) -> Option<Arc<ServingConfig>> {
        // `serve` closes the queue before it stores a config that must not be used. Checking the
        // queue while the config is locked ensures that such a config is never returned.
        let config = self
            .config
            .lock()
            .as_ref()
            .filter(|_| self.queue.is_open())
            .cloned()?;
        if self.fence.is_open() && self.can_decide_on(&config.caches) {
            Some(config)
        } else {
            None
        }
    }

    pub(super) fn ask_for_release_parents_finalizer(&self) {
        self.needs_release_parents_finalizer
            .store(true, Ordering::Relaxed);
        self.wake_controller();
    }

    pub(super) async fn begin_reconcile(&self) -> RwLockReadGuard<'_, ()> {
        self.reconciles.read().await
    }

    pub(super) async fn plugin_permit(&self, is_slow: bool) -> Option<SemaphorePermit<'_>> {
        let threads = if is_slow {
            &self.slow_plugin_thread
        } else {
            &self.plugin_threads
        };
        threads.acquire().await.ok()
    }

    pub(super) fn backend<'a>(&'a self, config: &'a ServingConfig) -> ApiServer<'a> {
        ApiServer {
            api: &config.api,
            caches: &config.caches,
            anchors: &self.anchors,
            endpoints: &config.fleet.endpoints,
        }
    }

    pub(super) fn executor<'a>(
        &'a self,
        backend: &'a ApiServer<'_>,
        config: &'a ServingConfig,
        parent: &Object,
    ) -> Executor<'a> {
        let mut executor = Executor::new(backend, &config.fleet.grant, &config.resource, parent);
        executor.write_permits = Some(&self.writes);
        executor
    }

    /// Records the events for what an executor has done.
    pub(super) async fn announce(&self, config: &ServingConfig, parent: &Object, notices: Notices) {
        for event in &notices.events {
            self.recorder.record(parent, event, false);
        }
        if let Some(cause) = &notices.skipped_clean_up {
            self.report_skipped_cleanup(config, cause);
        }
        for event in &notices.deletes {
            self.recorder.record_now(parent, event).await;
        }
    }

    /// Makes a change to any object that matches `query` queue the parent. Call this before the read. Otherwise a
    /// change between the read and this call would be missed.
    pub(super) fn subscribe(&self, parent: &ObjectKey, query: &Query) {
        self.subscriptions.lock().add(parent, query);
    }

    pub(super) fn keep_subscriptions(&self, parent: &ObjectKey, kept: &HashSet<Query>) {
        self.subscriptions.lock().keep_only(parent, kept);
    }

    pub(super) fn readers_of(&self, object: &Object) -> Vec<ObjectKey> {
        self.subscriptions.lock().readers_of(object)
    }

    /// Stores a parent's state. `None` forgets the parent and its subscriptions.
    pub(super) fn remember(&self, key: &ObjectKey, state: Option<ParentState>) {
        if state.is_none() {
            self.keep_subscriptions(key, &HashSet::new());
            if let Some(config) = self.config() {
                config.fleet.endpoints.keep_only(key, None);
            }
        }
        let concerns_controller = self.parent_states.set(key, state);
        if !concerns_controller {
            return;
        }
        // A rollout must hear of a failure at once.
        if self
            .config()
            .is_none_or(|it| it.fleet.candidate().is_some())
        {
            self.wake_controller();
        } else {
            self.recount();
        }
    }

    /// Has the controller's task count the parents and the records again soon.
    pub(super) fn recount(&self) {
        self.counts_changed.notify_one();
    }

    /// Wakes the controller's task to count the parents when their states change. Never returns.
    pub(super) async fn keep_counts_current(&self) {
        loop {
            self.counts_changed.notified().await;
            self.wake_controller();
            // Counting takes longer the more parents there are.
            let parents = self.parent_states.count() as u64;
            tokio::time::sleep(Duration::from_millis(parents.min(1000))).await;
        }
    }

    /// Warns that a parent is deleted without its clean-up. The event is put on the WasmController,
    /// since the parent will not be there to show it.
    pub(super) fn report_skipped_cleanup(&self, config: &ServingConfig, cause: &str) {
        let message = format!("clean-up is skipped: {cause}");
        tracing::warn!("{message}");
        self.series.skipped_cleanup();
        let warning = Event {
            warning: true,
            reason: "CleanUpSkipped".into(),
            message,
        };
        self.recorder.record(&config.controller, &warning, false);
    }
}
