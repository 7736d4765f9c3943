//! Slows down a parent whose reconciles keep writing without ever converging. A reconcile is *fruitless* if it wrote, or
//! asked to run again at once, though nothing that the user asked for had changed.

use std::time::{Duration, Instant};

use super::repairs::Edit;
use crate::{
    model::{ObjectKey, Problem, reason},
    timers::timers,
};

/// How many fruitless reconciles it takes before the parent is slowed down.
const FRUITLESS_LIMIT: u32 = 8;
const LONGEST_HOLD: Duration = Duration::from_secs(30);

/// Why a reconcile wrote or ran again, though nothing that the user asked for had changed.
#[derive(Clone, Debug, PartialEq)]
pub enum ThrottleCause {
    /// Someone else keeps changing or deleting this object. Holds their edit, if that is known.
    Fight(ObjectKey, Option<Edit>),
    /// The plugin's output differs on every call. Holds a description of what differs.
    Unstable(String),
    /// The plugin keeps asking to be requeued at once.
    Impatient,
}

/// One parent's streak of fruitless reconciles, if it has one. The streak decides how long the next must wait.
#[derive(Clone, Default)]
pub struct Throttle(Option<Box<Streak>>);

#[derive(Clone)]
struct Streak {
    count: u32,
    last: ThrottleCause,
    at: Instant,
}

impl Throttle {
    pub fn record_fruitless(&mut self, cause: ThrottleCause, now: Instant) {
        self.expire(now);
        let count = self.0.as_ref().map_or(0, |streak| streak.count) + 1;
        self.0 = Some(Box::new(Streak {
            count,
            last: cause,
            at: now,
        }));
    }

    /// Records a reconcile that had nothing to do. That shows that the plugin is stable, so it ends
    /// the streak. A fight goes on, since the other writer may simply not have written yet.
    pub fn record_idle(&mut self, now: Instant) {
        self.expire(now);
        self.0
            .take_if(|streak| !matches!(streak.last, ThrottleCause::Fight(..)));
    }

    /// Ends the streak if the parent has been quiet for long enough.
    pub fn expire(&mut self, now: Instant) {
        if self.expires_in(now).is_some_and(|left| left.is_zero()) {
            self.0 = None;
        }
    }

    /// How long events for this parent must wait, or `None` if it is not slowed down.
    pub fn hold(&self) -> Option<Duration> {
        let over = self.0.as_ref()?.count.checked_sub(FRUITLESS_LIMIT)?;
        Some((Duration::from_millis(500) * (1 << over.min(6))).min(LONGEST_HOLD))
    }

    /// How much longer the parent must stay quiet for the streak to end.
    pub fn expires_in(&self, now: Instant) -> Option<Duration> {
        let quiet_period = timers().quiet.max(self.hold().unwrap_or_default() * 2);
        Some(quiet_period.saturating_sub(now - self.0.as_ref()?.at))
    }

    pub fn problem(&self) -> Option<Problem> {
        self.hold()?;
        let cause = match &self.0.as_ref()?.last {
            ThrottleCause::Fight(_, Some(edit)) => edit.describe("keeps changing"),
            ThrottleCause::Fight(key, None) => {
                format!("{key} keeps being deleted or changed by someone else")
            }
            ThrottleCause::Unstable(what) => {
                format!("the plugin's output is unstable: {what} differs on every call")
            }
            ThrottleCause::Impatient => {
                "the plugin's output is unstable: it keeps asking to be requeued at once".into()
            }
        };
        Some(Problem::stalled(
            reason::CONTENDED,
            format!("slowed down, since {cause}"),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_outlasts_idle_reconciles_and_ends_after_a_quiet_period() {
        let mut throttle = Throttle::default();
        let now = Instant::now();
        for _ in 0..FRUITLESS_LIMIT {
            assert!(throttle.problem().is_none());
            let edit = Edit {
                is_patched: false,
                key: ObjectKey::of_namespace("a"),
                manager: Some("rival".into()),
                fields: "/spec".into(),
            };
            throttle.record_fruitless(ThrottleCause::Fight(edit.key.clone(), Some(edit)), now);
            throttle.record_idle(now);
        }
        assert!(throttle.problem().unwrap().message.contains("rival"));
        throttle.record_idle(now + timers().quiet);
        assert_eq!(throttle.hold(), None);
    }
}
