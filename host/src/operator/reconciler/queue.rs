//! One controller's work queue. It holds each parent's key once, hands keys out by priority, and
//! never gives the same key to two workers at once.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use oarlock_core::{model::ObjectKey, pacing::Requeue};
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::operator::telemetry::Series;

/// Once in this many turns a lower priority goes first, so that it is not starved.
const YIELD_EVERY: u32 = 8;
/// For this long after an edit is handed out, the backlog is limited to
/// [`BACKLOG_WORKERS_AFTER_EDIT`]. Its writes would otherwise delay further edits at the API
/// server. A rehearsal is slowed down for as long.
const BACKLOG_LIMITED_FOR: Duration = Duration::from_secs(1);
const BACKLOG_WORKERS_AFTER_EDIT: usize = 2;

/// Ordered from most to least urgent, so a smaller value is more urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Someone changed the parent.
    Edit,
    /// Something else changed, such as a child or an object that was read, or a timer is due.
    Event,
    /// Bulk work from a restart, a resync or a rollout.
    Backlog,
}

/// A parent that the [`Queue`] has handed to a worker, and how long it waited for that.
pub struct WorkItem {
    pub key: ObjectKey,
    pub priority: Priority,
    pub waited: Duration,
}

/// The parents of one controller that are waiting for a reconcile, are in one, or have a timer for one.
pub struct Queue {
    state: Mutex<QueueState>,
    changed: Notify,
    series: Arc<Series>,
}

#[derive(Default)]
struct QueueState {
    entries: HashMap<ObjectKey, QueueEntry>,
    /// One list for each priority. A list may hold keys that have since moved to another one, which
    /// `pop` skips.
    lanes: [VecDeque<ObjectKey>; 3],
    timers: BTreeSet<(Instant, ObjectKey)>,
    /// How many keys are waiting for a worker.
    depth: usize,
    /// How many keys have been handed out.
    turns: u32,
    last_edit: Option<Instant>,
    /// How many workers have a key at [`Priority::Backlog`].
    backlog_active: usize,
    open: bool,
}

#[derive(Default)]
struct QueueEntry {
    /// The priority at which the key is waiting, and since when.
    wanted: Option<(Priority, Instant)>,
    /// The priority at which a worker has the key.
    active: Option<Priority>,
    /// When the key is queued again by itself.
    timer: Option<Instant>,
    /// Until this time, a wake at [`Priority::Event`] only sets the timer; see [`Requeue::hold`].
    held_until: Option<Instant>,
}

impl Queue {
    /// Makes a closed queue, which keeps the depth in `series` current.
    pub fn new(series: Arc<Series>) -> Self {
        series.set_depth(0);
        Self {
            state: Mutex::default(),
            changed: Notify::new(),
            series,
        }
    }

    /// Changes the state and reports the new depth. The report is made under the lock, so that an
    /// older depth cannot overwrite a newer one.
    fn update<T>(&self, change: impl FnOnce(&mut QueueState) -> T) -> T {
        let mut state = self.state.lock();
        let depth_before = state.depth;
        let result = change(&mut state);
        if state.depth != depth_before {
            self.series.set_depth(state.depth);
        }
        result
    }

    /// A closed queue still accepts keys, but hands none out.
    pub fn set_open(&self, open: bool) {
        self.state.lock().open = open;
        self.changed.notify_one();
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().open
    }

    /// Whether an edit has been handed out within [`BACKLOG_LIMITED_FOR`].
    pub fn has_edits(&self) -> bool {
        self.state.lock().has_edits(Instant::now())
    }

    pub fn wake(&self, key: &ObjectKey, priority: Priority) {
        self.update(|state| state.wake(key, priority));
        self.changed.notify_one();
    }

    /// Queues a key because of one of the host's own writes. That is never more urgent than the
    /// reconcile that made the write, and never counts as an edit.
    pub fn follow_up(&self, key: &ObjectKey) {
        let active = self
            .state
            .lock()
            .entries
            .get(key)
            .and_then(|entry| entry.active);
        self.wake(
            key,
            active.map_or(Priority::Event, |active| active.max(Priority::Event)),
        );
    }

    /// Waits for the next key whose priority is at least as urgent as `least_urgent`. Only one task may
    /// call this at a time.
    pub async fn pop(&self, least_urgent: impl Fn() -> Priority) -> WorkItem {
        loop {
            if let Some(item) = self.update(|state| state.pop(least_urgent())) {
                return item;
            }
            let timer = self.state.lock().timers.first().map(|(due, _)| *due);
            match timer {
                Some(due) => drop(tokio::time::timeout_at(due, self.changed.notified()).await),
                None => self.changed.notified().await,
            }
        }
    }

    /// Stops counting a key that is being reconciled against the backlog's share of the workers.
    pub fn step_aside(&self, key: &ObjectKey) {
        self.update(|state| {
            let active = state.entries.get_mut(key).and_then(|it| it.active.as_mut());
            if let Some(active @ Priority::Backlog) = active {
                *active = Priority::Event;
                state.backlog_active -= 1;
            }
        });
        self.changed.notify_one();
    }

    /// Ends the work on a key that `pop` handed out, and queues it again if it was woken meanwhile.
    pub fn done(&self, key: &ObjectKey, next: Requeue) {
        self.update(|state| state.done(key, next));
        self.changed.notify_one();
    }
}

impl QueueState {
    fn has_edits(&self, now: Instant) -> bool {
        self.last_edit
            .is_some_and(|at| now - at < BACKLOG_LIMITED_FOR)
    }

    fn wake(&mut self, key: &ObjectKey, priority: Priority) {
        let now = Instant::now();
        let entry = self.entries.entry(key.clone()).or_default();
        if entry.wanted.is_some_and(|(wanted, _)| wanted <= priority) {
            return;
        }

        if let Some(until) = entry.held_until
            && until > now
            && priority == Priority::Event
            && entry.active.is_none()
        {
            return self.set_timer(key, until);
        }

        let waiting_since = entry.wanted.map_or(now, |(_, since)| since);
        let earlier = entry.wanted.replace((priority, waiting_since));
        if entry.active.is_none() {
            self.depth += usize::from(earlier.is_none());
            self.lanes[priority as usize].push_back(key.clone());
        }
    }

    fn done(&mut self, key: &ObjectKey, next: Requeue) {
        let now = Instant::now();
        let entry = self.entries.entry(key.clone()).or_default();
        let was_backlog = entry.active.take() == Some(Priority::Backlog);
        entry.held_until = next.hold.map(|hold| now + hold);

        match entry.wanted.take() {
            // A hold delays only events, so the key is queued as one to make it wait.
            Some((Priority::Backlog, _)) if next.hold.is_some() => self.wake(key, Priority::Event),
            Some((priority, _)) => self.wake(key, priority),
            None if next.after.is_none() && next.hold.is_none() => drop(self.entries.remove(key)),
            None => {}
        }

        // Free the memory that the map took while a backlog had every parent in it.
        if self.entries.is_empty() {
            self.entries.shrink_to(64);
        }
        self.backlog_active -= usize::from(was_backlog);
        if let Some(due) = next.after.and_then(|after| now.checked_add(after)) {
            self.set_timer(key, due);
        }
    }

    /// Sets the key's timer, unless it already has one that is due sooner.
    fn set_timer(&mut self, key: &ObjectKey, due: Instant) {
        let Some(entry) = self
            .entries
            .get_mut(key)
            .filter(|entry| entry.timer.is_none_or(|set| due < set))
        else {
            return;
        };
        if let Some(later) = entry.timer.replace(due) {
            self.timers.remove(&(later, key.clone()));
        }
        self.timers.insert((due, key.clone()));
    }

    fn pop(&mut self, least_urgent: Priority) -> Option<WorkItem> {
        let now = Instant::now();
        while self.timers.first().is_some_and(|(due, _)| *due <= now) {
            let (_, key) = self.timers.pop_first()?;
            self.entries.entry(key.clone()).or_default().timer = None;
            self.wake(&key, Priority::Event);
        }

        let is_backlog_full =
            self.has_edits(now) && self.backlog_active >= BACKLOG_WORKERS_AFTER_EDIT;
        let least_urgent = if is_backlog_full {
            least_urgent.min(Priority::Event)
        } else {
            least_urgent
        };

        let mut order = [Priority::Edit, Priority::Event, Priority::Backlog];
        // On every `YIELD_EVERY`th turn, the backlog and the events take turns at going first.
        match self.turns % (2 * YIELD_EVERY) {
            0 => order.rotate_right(1),
            YIELD_EVERY => order.rotate_left(1),
            _ => {}
        }

        for priority in order
            .into_iter()
            .filter(|priority| *priority <= least_urgent && self.open)
        {
            while let Some(key) = self.lanes[priority as usize].pop_front() {
                let Some(entry) = self
                    .entries
                    .get_mut(&key)
                    .filter(|entry| entry.active.is_none())
                else {
                    continue;
                };
                let Some((_, since)) = entry.wanted.take_if(|(wanted, _)| *wanted == priority)
                else {
                    continue;
                };

                entry.active = Some(priority);
                if let Some(timer) = entry.timer.take() {
                    self.timers.remove(&(timer, key.clone()));
                }
                self.depth -= 1;
                self.turns = self.turns.wrapping_add(1);
                self.backlog_active += usize::from(priority == Priority::Backlog);
                if priority == Priority::Edit {
                    self.last_edit = self.last_edit.max(Some(now));
                }
                return Some(WorkItem {
                    key,
                    priority,
                    waited: now - since,
                });
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn open() -> Queue {
        let queue = Queue::new(Series::of("controller", "test"));
        queue.set_open(true);
        queue.state.lock().turns = 1;
        queue
    }

    fn key(name: &str) -> ObjectKey {
        ObjectKey::of_namespace(name)
    }

    async fn next(queue: &Queue, seconds: u64) -> Option<String> {
        let item = tokio::time::timeout(
            Duration::from_secs(seconds),
            queue.pop(|| Priority::Backlog),
        )
        .await;
        item.ok().map(|item| item.key.name.to_string())
    }

    #[tokio::test(start_paused = true)]
    async fn an_edit_overtakes_the_backlog_and_no_key_runs_twice_at_once() {
        let queue = open();
        for name in ["a", "b", "b"] {
            queue.wake(&key(name), Priority::Backlog);
        }
        queue.wake(&key("b"), Priority::Edit);
        assert_eq!(queue.state.lock().depth, 2);
        assert_eq!(next(&queue, 1).await.unwrap(), "b");
        queue.wake(&key("b"), Priority::Edit);
        assert_eq!(
            [next(&queue, 1).await, next(&queue, 1).await],
            [Some("a".into()), None]
        );
        queue.done(&key("b"), Requeue::default());
        assert_eq!(next(&queue, 1).await.unwrap(), "b");
    }

    #[tokio::test(start_paused = true)]
    async fn a_hold_delays_an_event_but_loses_none_and_lets_an_edit_through() {
        let queue = open();
        let hold = Requeue {
            hold: Some(Duration::from_secs(10)),
            after: None,
        };
        queue.done(&key("a"), hold);
        queue.wake(&key("a"), Priority::Event);
        assert_eq!(
            [next(&queue, 9).await, next(&queue, 2).await],
            [None, Some("a".into())]
        );
        queue.done(&key("a"), hold);
        queue.wake(&key("a"), Priority::Edit);
        assert_eq!(next(&queue, 1).await.unwrap(), "a");
    }

    #[tokio::test(start_paused = true)]
    async fn the_backlog_narrows_while_edits_come_and_widens_again() {
        let queue = open();
        for name in ["a", "b", "c", "d", "e"] {
            queue.wake(&key(name), Priority::Backlog);
        }
        queue.wake(&key("edit"), Priority::Edit);
        let due = || std::iter::from_fn(|| queue.state.lock().pop(Priority::Backlog)).count();
        assert_eq!(due(), 3);
        queue.done(&key("a"), Requeue::default());
        assert_eq!(due(), 1);
        tokio::time::advance(BACKLOG_LIMITED_FOR).await;
        assert_eq!(due(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_of_edits_does_not_starve_the_backlog() {
        let queue = open();
        queue.wake(&key("old"), Priority::Backlog);
        for index in 0..100 {
            queue.wake(&key(&index.to_string()), Priority::Edit);
        }
        let mut first = Vec::new();
        for _ in 0..2 * YIELD_EVERY {
            first.extend(next(&queue, 1).await);
        }
        assert!(first.contains(&"old".to_owned()));
    }
}
