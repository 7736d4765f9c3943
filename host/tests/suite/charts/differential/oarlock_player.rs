//! Plays a step with Oarlock, as a person with `kubectl` would.

use std::time::{Duration, Instant};

use super::{
    actions::{Deed, Remedy},
    chart::Target,
    journal::resource_version,
    observe::Objects,
    script::{Ending, Step},
    stage::Stage,
    templates::{self, RELEASE, SIDE_LABEL},
};
use crate::support::*;

/// How long a release may stall for a reason that no script expects, before that is how its action ends.
const PATIENCE: Duration = Duration::from_secs(15);

/// Oarlock, on its side.
pub struct OarlockPlayer<'a> {
    pub stage: &'a Stage,
    pub side: &'a str,
    /// Whether the parent gets the annotation that allows a takeover.
    pub takes_over: bool,
}

impl OarlockPlayer<'_> {
    /// Returns how the step ended, and the objects that were there when it asked for `oarlock prune`.
    pub fn play(&self, step: &Step) -> (Ending, Objects) {
        let world = &self.stage.world;
        let mut remedy = step.action.fault.map_or(Remedy::None, |it| it.remedy);
        let mut written = match (&step.action.deed, step.action.target()) {
            (_, Some(target)) => self.apply(target, remedy),
            (Deed::Delete(policy), _) => {
                // An earlier action may have asked for retries.
                if remedy != Remedy::Automatic && self.has_hook_retries() {
                    let patch = json!({"spec": {"oarlock": null}});
                    world.patch("Shop", &self.name(), patch);
                }
                self.delete(policy)
            }
            _ => return (Ending::Done, Objects::new()),
        };

        let mut at_prune = Objects::new();
        let mut old_failure = Value::Null;
        loop {
            let (ending, parent) = self.wait(step, &written, &old_failure, !at_prune.is_empty());
            let token = &parent["status"]["failure"]["run"];
            match &ending {
                Ending::Stalled(reason, _) if reason == "PruneHeld" && at_prune.is_empty() => {
                    at_prune = self.stage.journal.side(self.side).live.clone();
                    let parent = format!("shop/{RELEASE}");
                    (world.oarlock(&["prune", &parent, "-n", self.side, "--yes"])).ok();
                }
                Ending::HookFailed if remedy != Remedy::None && token.is_string() => {
                    if remedy == Remedy::Retry {
                        let annotations = json!({"charts.oarlock.dev/retry": token});
                        let patch = json!({"metadata": {"annotations": annotations}});
                        written = world.patch("Shop", &self.name(), patch);
                    }
                    old_failure = token.clone();
                    remedy = Remedy::None;
                }
                // The failure is reported in place of a held delete.
                Ending::HookFailed if step.action.target().is_some() && at_prune.is_empty() => {
                    return (ending, self.prune_if_held());
                }
                Ending::Refused => {
                    self.wait_gone(&self.delete("Background"));
                    return (ending, at_prune);
                }
                _ => return (ending, at_prune),
            }
        }
    }

    /// Confirms any held deletes, and waits for them. Returns the objects that were there before.
    fn prune_if_held(&self) -> Objects {
        let (world, journal) = (&self.stage.world, &self.stage.journal);
        let before = journal.side(self.side).live.clone();
        if before.keys().any(|key| key.kind.holds_data()) {
            let parent = format!("shop/{RELEASE}");
            let ran = world.oarlock(&["prune", &parent, "-n", self.side, "--yes"]);
            assert_ne!(ran.code, 2, "{ran:?}");
            let parent = world.get("Shop", &self.name());
            let confirmed = parent["metadata"]["annotations"]["oarlock.dev/prune"].to_string();
            eventually("the confirmed objects are gone", || {
                (journal.side(self.side).live.values()).all(|it| !confirmed.contains(&it.uid))
            });
        }
        before
    }

    fn has_hook_retries(&self) -> bool {
        self.parent()
            .is_some_and(|it| !it["spec"]["oarlock"].is_null())
    }

    fn name(&self) -> String {
        format!("{}/{RELEASE}", self.side)
    }

    fn apply(&self, target: &Target, remedy: Remedy) -> Value {
        let mut spec = templates::values(&self.stage.family, target);
        if remedy == Remedy::Automatic {
            spec["oarlock"]["hookRetries"] = 1.into();
        }
        let version = self.stage.family.version_name(target.version);
        let mut annotations = json!({"oarlock.dev/version": version});
        if self.takes_over {
            annotations["charts.oarlock.dev/take-over"] = "true".into();
        }
        let metadata = json!({"labels": {SIDE_LABEL: self.side}, "annotations": annotations});
        let fields = json!({"metadata": metadata, "spec": spec});
        self.stage.world.apply(object("Shop", &self.name(), fields))
    }

    /// Returns the parent as it was before.
    fn delete(&self, policy: &str) -> Value {
        let parent = self.stage.world.get("Shop", &self.name());
        self.stage.world.delete_with("Shop", &self.name(), policy);
        parent
    }

    fn parent(&self) -> Option<Value> {
        self.stage.journal.side(self.side).parent.clone()
    }

    fn wait_gone(&self, parent: &Value) {
        eventually("the parent is gone", || {
            self.parent().is_none_or(|it| uid(&it) != uid(parent))
        });
    }

    /// Waits until the release has finished with what was `written`, or needs a person. Returns the parent too.
    fn wait(
        &self,
        step: &Step,
        written: &Value,
        old_failure: &Value,
        has_pruned: bool,
    ) -> (Ending, Value) {
        let target = step.action.target();
        let chart = target.map(|it| format!("shop-{}", self.stage.family.version_name(it.version)));
        let mut unexpected_since = None;
        until("the release has finished", || {
            let Some(parent) = self.parent() else {
                let is_deleted = target.is_none().then_some((Ending::Done, Value::Null));
                return is_deleted.ok_or("there is no parent".into());
            };
            let status = &parent["status"];
            let is_current = match &chart {
                _ if resource_version(&parent) < resource_version(written) => false,
                Some(chart) => status["chart"] == *chart,
                None => parent["metadata"]["deletionTimestamp"].is_string(),
            };
            let is_ready = condition(&parent, "Ready")["status"] == "True";
            let is_new_failure = old_failure.is_null() || status["failure"]["run"] != *old_failure;

            let stalled = condition(&parent, "Stalled");
            let reason = stalled["reason"].as_str().unwrap_or_default();
            let other = || Ending::Stalled(reason.into(), stalled["message"].to_string());
            let ending = match reason {
                "" => {
                    unexpected_since = None;
                    let is_done = target.is_some() && is_ready && status["stage"].is_null();
                    (is_current && is_done).then_some(Ending::Done)
                }
                "ChildFailed" if is_current && is_new_failure => Some(Ending::HookFailed),
                "ChildFailed" => None,
                "TakeOverFailed" if step.ending == Ending::Refused => Some(Ending::Refused),
                "PruneHeld" if is_current && !has_pruned => Some(other()),
                _ => (unexpected_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE)
                    .then(other),
            };
            match ending {
                Some(ending) => Ok((ending, parent)),
                None => Err(status.to_string()),
            }
        })
    }
}
