//! How soon a parent is tried again: after failures, and while it keeps causing writes.

use std::{sync::Arc, time::Duration};

use oarlock_core::model::{ObjectKey, Problem, reason};
use tokio::time::Instant;

/// Passes that write in vain before the parent is slowed.
const STRIKES: u32 = 8;
const LONGEST_HOLD: Duration = Duration::from_secs(30);
const SHORTEST_CALM: Duration = Duration::from_secs(20);

/// Why a pass wrote though nothing that the user asked for had changed.
#[derive(Clone, Debug, PartialEq)]
pub enum ThrottleCause {
    /// With the field manager that changed it, unless it was deleted.
    Fight(ObjectKey, Option<Arc<str>>),
    /// With what changes.
    Unstable(String),
    Impatient,
}

#[derive(Clone, Default)]
pub struct Throttle(Option<Box<Streak>>);

#[derive(Clone)]
struct Streak {
    count: u32,
    last: ThrottleCause,
    at: Instant,
}

impl Throttle {
    pub fn strike(&mut self, strike: ThrottleCause) {
        self.expire();
        let count = self.0.as_ref().map_or(0, |streak| streak.count) + 1;
        self.0 = Some(Box::new(Streak {
            count,
            last: strike,
            at: Instant::now(),
        }));
    }

    /// A pass found nothing to do. That clears the plugin, but not whoever it is fighting with.
    pub fn rest(&mut self) {
        self.expire();
        self.0
            .take_if(|streak| !matches!(streak.last, ThrottleCause::Fight(..)));
    }

    pub fn expire(&mut self) {
        if self.calm_in().is_some_and(|left| left.is_zero()) {
            self.0 = None;
        }
    }

    pub fn hold(&self) -> Option<Duration> {
        let over = self.0.as_ref()?.count.checked_sub(STRIKES)?;
        Some((Duration::from_millis(500) * (1 << over.min(6))).min(LONGEST_HOLD))
    }

    /// How long it must stay quiet for the streak to end.
    pub fn calm_in(&self) -> Option<Duration> {
        let calm = SHORTEST_CALM.max(self.hold().unwrap_or_default() * 2);
        Some(calm.saturating_sub(self.0.as_ref()?.at.elapsed()))
    }

    pub fn problem(&self) -> Option<Problem> {
        self.hold()?;
        let cause = match &self.0.as_ref()?.last {
            ThrottleCause::Fight(key, Some(manager)) => {
                format!(
                    "{manager} keeps changing fields of {key} that the plugin sets; only one of the two should set them"
                )
            }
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

    #[tokio::test(start_paused = true)]
    async fn a_fight_outlasts_quiet_passes_and_ends_after_a_calm() {
        let mut throttle = Throttle::default();
        for _ in 0..STRIKES {
            assert!(throttle.problem().is_none());
            throttle.strike(ThrottleCause::Fight(
                ObjectKey::of_namespace("a"),
                Some("rival".into()),
            ));
            throttle.rest();
        }
        assert!(throttle.problem().unwrap().message.contains("rival"));
        tokio::time::advance(SHORTEST_CALM).await;
        throttle.rest();
        assert_eq!(throttle.hold(), None);
    }
}
