//! The replies of one endpoint, the parents that depend on each, and which path to fetch next. Nothing here does I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    time::{Duration, Instant},
};

use oarlock_core::{
    model::{HttpFailure, HttpRead, ObjectKey, PackedReply},
    pacing::backoff,
};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub type Outcome = Result<PackedReply, Box<HttpFailure>>;

/// Who asks for a reply, and how.
#[derive(Clone, Default)]
pub struct Demand {
    /// The parent to wake. Without one, the path is fetched once and not polled.
    pub parent: Option<ObjectKey>,
    /// Only the reply to a request that began at this time or later will do.
    pub not_before: Option<Instant>,
    /// Like `not_before`, for a path that no parent depends on. Nothing keeps the reply to such a path up to date.
    pub unpolled_not_before: Option<Instant>,
    /// Whether it goes ahead of the backlog from a restart or a rollout.
    pub is_urgent: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fetch {
    Idle,
    Queued { is_urgent: bool },
    Underway,
}

struct Entry {
    /// With the time at which its request began.
    outcome: Option<(Instant, Outcome)>,
    /// Sorted. Most paths have one, for which a set would take a whole node.
    readers: Vec<ObjectKey>,
    fetch: Fetch,
    /// Its time in `Replies::polls`, if it is there.
    poll_at: Option<Instant>,
    failures: u8,
    has_been_polled: bool,
}

/// A parent's demand, with the reads that it still waits for.
struct Waiter(Demand, BTreeSet<HttpRead>);

pub struct Replies {
    poll_interval: Duration,
    entries: BTreeMap<HttpRead, Box<Entry>>,
    by_parent: HashMap<ObjectKey, BTreeSet<HttpRead>>,
    waiters: HashMap<ObjectKey, Waiter>,
    /// The urgent reads, and the others. A read that has moved on is skipped.
    queues: [VecDeque<HttpRead>; 2],
    polls: BTreeSet<(Instant, HttpRead)>,
}

impl Replies {
    pub fn new(poll_interval: Duration) -> Self {
        Self {
            poll_interval,
            entries: BTreeMap::new(),
            by_parent: HashMap::new(),
            waiters: HashMap::new(),
            queues: Default::default(),
            polls: BTreeSet::new(),
        }
    }

    /// Returns the outcome and the time at which its request began. If there is none that will do, the path is queued.
    pub fn get(&mut self, read: &HttpRead, demand: &Demand) -> Option<(Instant, Outcome)> {
        // Every index shares the first reader's allocation.
        let read = (self.entries.get_key_value(read))
            .map_or(read, |it| it.0)
            .clone();
        let entry = self.entries.entry(read.clone()).or_insert_with(|| {
            Box::new(Entry {
                outcome: None,
                readers: Vec::with_capacity(1),
                fetch: Fetch::Idle,
                poll_at: None,
                failures: 0,
                has_been_polled: false,
            })
        });
        if let Some(parent) = &demand.parent
            && let Err(place) = entry.readers.binary_search(parent)
        {
            entry.readers.insert(place, parent.clone());
            self.by_parent
                .entry(parent.clone())
                .or_default()
                .insert(read.clone());
        }
        let unpolled = demand
            .unpolled_not_before
            .filter(|_| entry.readers.is_empty());
        let not_before = demand.not_before.max(unpolled);
        let fresh = entry.outcome.as_ref().filter(|it| Some(it.0) >= not_before);
        if fresh.is_some() {
            return fresh.cloned();
        }
        if let Some(parent) = &demand.parent {
            let waiter = self.waiters.entry(parent.clone());
            let waiter = waiter.or_insert_with(|| Waiter(demand.clone(), BTreeSet::new()));
            waiter.0 = demand.clone();
            waiter.1.insert(read.clone());
        }
        match entry.fetch {
            // `finish` queues it again if that reply is too old for a waiter.
            Fetch::Underway => {}
            Fetch::Queued { is_urgent } if is_urgent || !demand.is_urgent => {}
            _ => self.queue(&read, demand.is_urgent),
        }
        None
    }

    /// Fetches the path ahead of its poll, if a parent depends on it.
    pub fn poll_soon(&mut self, read: &HttpRead) {
        let is_polled = |it: &Entry| it.fetch == Fetch::Idle && !it.readers.is_empty();
        if self.entries.get(read).is_some_and(|it| is_polled(it)) {
            self.queue(read, false);
        }
    }

    fn queue(&mut self, read: &HttpRead, is_urgent: bool) {
        let Some(entry) = self.entries.get_mut(read) else {
            return;
        };
        entry.fetch = Fetch::Queued { is_urgent };
        if let Some(time) = entry.poll_at.take() {
            self.polls.remove(&(time, read.clone()));
        }
        self.queues[usize::from(!is_urgent)].push_back(read.clone());
    }

    /// Ends the parent's dependence on every read for which `is_kept` returns false.
    pub fn keep_only(&mut self, parent: &ObjectKey, is_kept: impl Fn(&HttpRead) -> bool) {
        self.waiters.remove(parent);
        let Some(reads) = self.by_parent.get_mut(parent) else {
            return;
        };
        for read in reads.extract_if(.., |it| !is_kept(it)) {
            if let Some(entry) = self.entries.get_mut(&read)
                && let Ok(place) = entry.readers.binary_search(parent)
            {
                entry.readers.remove(place);
            }
        }
        if reads.is_empty() {
            self.by_parent.remove(parent);
        }
    }

    pub fn next_poll(&self) -> Option<Instant> {
        self.polls.first().map(|it| it.0)
    }

    /// The next path to fetch, with its last reply if that was usable. A poll comes only after every read that someone
    /// waits for. A path that no parent depends on is forgotten when its poll is due.
    pub fn begin(&mut self, now: Instant) -> Option<(HttpRead, Option<PackedReply>)> {
        loop {
            let queued = self.queues.iter_mut().find_map(VecDeque::pop_front);
            let is_poll = queued.is_none();
            let read = match queued {
                Some(read) => read,
                None if self.next_poll()? <= now => self.polls.pop_first()?.1,
                None => return None,
            };
            let Some(entry) = self.entries.get_mut(&read) else {
                continue;
            };
            if is_poll && entry.readers.is_empty() {
                self.entries.remove(&read);
            } else if is_poll || matches!(entry.fetch, Fetch::Queued { .. }) {
                entry.has_been_polled |= is_poll;
                entry.poll_at = None;
                entry.fetch = Fetch::Underway;
                let last = entry.outcome.as_ref().and_then(|it| it.1.clone().ok());
                return Some((read, last));
            }
        }
    }

    /// Takes the outcome of the request that began at `began`. Returns the parents to wake, each with its urgency.
    pub fn finish(
        &mut self,
        read: &HttpRead,
        began: Instant,
        outcome: Outcome,
        now: Instant,
    ) -> Vec<(ObjectKey, bool)> {
        let Some(entry) = self.entries.get_mut(read) else {
            return Vec::new();
        };
        let is_awaited_by = |parent: &ObjectKey| {
            self.waiters
                .get(parent)
                .is_some_and(|it| it.1.contains(read))
        };
        let is_awaited = !self.waiters.is_empty() && entry.readers.iter().any(is_awaited_by);
        let has_changed = entry.take(began, outcome, is_awaited);
        let mut again = false;
        let mut woken = Vec::new();
        for parent in entry.readers.iter().filter(|_| has_changed || is_awaited) {
            let Some(Waiter(demand, reads)) = self.waiters.get_mut(parent) else {
                woken.extend(has_changed.then(|| (parent.clone(), true)));
                continue;
            };
            if Some(began) < demand.not_before {
                again |= reads.contains(read);
            } else if reads.remove(read) && reads.is_empty() {
                woken.push((parent.clone(), demand.is_urgent));
                self.waiters.remove(parent);
            }
        }
        let poll_at = entry.next_poll(began, now, self.poll_interval);
        entry.fetch = Fetch::Idle;
        entry.poll_at = Some(poll_at);
        self.polls.insert((poll_at, read.clone()));
        if again {
            self.queue(read, true);
        }
        // Free the memory that a backlog has taken.
        if self.waiters.is_empty() {
            self.waiters.shrink_to(64);
        }
        woken
    }
}

impl Entry {
    /// Returns whether a parent could tell the outcome from the last. One failed poll is not shown, so that a blip does
    /// not make a fleet unready.
    fn take(&mut self, began: Instant, outcome: Outcome, is_awaited: bool) -> bool {
        self.failures = match outcome {
            Ok(_) => 0,
            Err(_) => self.failures.saturating_add(1),
        };
        let summary = |it: &Outcome| {
            it.as_ref()
                .map(PackedReply::content_hash)
                .map_err(|it| it.is_permanent)
        };
        match &mut self.outcome {
            Some((_, Ok(_))) if self.failures == 1 && !is_awaited => false,
            // The old reply stays, since the answers that are kept for reuse were made from its headers.
            Some((time, old @ Ok(_))) if summary(old) == summary(&outcome) => {
                *time = began;
                false
            }
            old => {
                let has_changed = old
                    .as_ref()
                    .is_none_or(|it| summary(&it.1) != summary(&outcome));
                *old = Some((began, outcome));
                has_changed
            }
        }
    }

    /// The first poll is at a random time, so that paths which were first read together are not polled together.
    fn next_poll(&self, began: Instant, now: Instant, interval: Duration) -> Instant {
        if self.failures > 0 {
            let longest = LONGEST_RETRY.min(interval);
            now + backoff(
                u32::from(self.failures - 1),
                FIRST_RETRY,
                longest,
                fastrand::f64(),
            )
        } else if self.has_been_polled || self.readers.is_empty() {
            began + interval
        } else {
            now + interval.mul_f64(0.1 + 0.9 * fastrand::f64())
        }
    }
}

#[cfg(test)]
mod tests {
    use oarlock_core::model::{GroupKind, HttpReply};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    fn demand(name: &str, not_before: Option<Instant>) -> Demand {
        Demand {
            parent: Some(ObjectKey::new(GroupKind::new("v1", "ConfigMap"), "a", name)),
            not_before,
            ..Demand::default()
        }
    }

    /// Answers the next fetch with this status, and returns the names of the parents that are woken.
    fn answer(replies: &mut Replies, now: Instant, status: u16) -> Vec<String> {
        let (read, _) = replies.begin(now).expect("a fetch is due");
        let reply = HttpReply::empty(status);
        let outcome = reply
            .failure()
            .map_or_else(|| Ok(PackedReply::new("a", &reply)), |it| Err(it.into()));
        let woken = replies.finish(&read, now, outcome, now);
        woken.into_iter().map(|it| it.0.name.to_string()).collect()
    }

    #[test]
    fn parents_share_a_request_and_are_woken_only_by_a_change() {
        let (mut replies, start) = (Replies::new(MINUTE), Instant::now());
        let read = HttpRead::new("a", "/list");
        for name in ["one", "two"] {
            assert!(replies.get(&read, &demand(name, None)).is_none());
        }
        assert_eq!(answer(&mut replies, start, 200), ["one", "two"]);
        assert!(replies.begin(start).is_none());
        assert_eq!(answer(&mut replies, start + MINUTE, 200), [""; 0]);
        assert!(replies.begin(start + MINUTE * 3 / 2).is_none());
        // The first failure is not shown, and the second is.
        assert_eq!(answer(&mut replies, start + MINUTE * 2, 503), [""; 0]);
        assert_eq!(
            answer(&mut replies, start + MINUTE * 3, 503),
            ["one", "two"]
        );

        replies.keep_only(&demand("one", None).parent.unwrap(), |_| false);
        assert_eq!(answer(&mut replies, start + MINUTE * 4, 200), ["two"]);
        replies.keep_only(&demand("two", None).parent.unwrap(), |_| false);
        assert!(replies.begin(start + MINUTE * 6).is_none());
        assert!(replies.entries.is_empty() && replies.by_parent.is_empty());
    }

    #[test]
    fn a_reply_whose_request_began_before_a_write_is_not_given_to_the_writer() {
        let (mut replies, start) = (Replies::new(MINUTE), Instant::now());
        let (read, written) = (HttpRead::new("a", "/list"), start + Duration::from_secs(1));
        replies.get(&read, &demand("reader", None));
        replies.begin(start).unwrap();
        let writer = demand("writer", Some(written));
        assert!(replies.get(&read, &writer).is_none());
        let reply = PackedReply::new("a", &HttpReply::empty(200));
        assert_eq!(replies.finish(&read, start, Ok(reply), written).len(), 1);
        assert!(replies.get(&read, &writer).is_none());
        assert_eq!(answer(&mut replies, written, 200), ["writer"]);
        assert!(replies.get(&read, &writer).is_some());
    }

    #[test]
    fn a_rehearsal_is_not_given_an_old_reply_that_nothing_polls() {
        let (mut replies, start) = (Replies::new(MINUTE), Instant::now());
        let (read, parent) = (HttpRead::new("a", "/a"), demand("one", None));
        let rehearsal = Demand {
            unpolled_not_before: Some(start + Duration::from_secs(1)),
            ..Demand::default()
        };
        replies.get(&read, &parent);
        answer(&mut replies, start, 200);
        assert!(replies.get(&read, &rehearsal).is_some());
        replies.keep_only(&parent.parent.unwrap(), |_| false);
        assert!(replies.get(&read, &rehearsal).is_none());
    }

    #[test]
    fn a_parent_is_woken_once_for_all_that_it_waits_for() {
        let (mut replies, now) = (Replies::new(MINUTE), Instant::now());
        for path in ["/a", "/b"] {
            replies.get(&HttpRead::new("a", path), &demand("one", None));
        }
        assert_eq!(answer(&mut replies, now, 200), [""; 0]);
        assert_eq!(answer(&mut replies, now, 200), ["one"]);
    }
}
