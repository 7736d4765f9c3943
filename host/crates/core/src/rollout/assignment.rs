//! Says which revision serves which parent: the pinned one if the parent has a pin, the candidate
//! if a rollout step has reached it, that of an [attempt](crate::rollout::attempt) that it stays on, and otherwise
//! the current one. For a parent that names a [version](super::versions), only the revisions of that version count.

use std::sync::Arc;

use super::{
    history,
    versions::{NamedVersion, Versions},
};
use crate::{
    api::{Attempt, ControllerStatus, Outcome, RolloutStatus, RolloutStep, WasmController},
    model::{Object, Selector, UidHash, UidSet, marks, text},
};

impl RolloutStep {
    pub fn has_selector(&self) -> bool {
        !self.selector.is_empty() || !self.namespace_selector.is_empty()
    }

    /// Whether the step takes a percentage of all parents, and chooses them in no other way.
    fn is_plain(&self) -> bool {
        !self.canary && !self.has_selector()
    }

    /// The percentage that the step takes of the parents that it selects.
    pub fn share(&self) -> i64 {
        self.percent.unwrap_or(100)
    }

    /// Whether the labels of a parent and of its namespace match. A parent that is a Namespace is
    /// its own namespace. Any other cluster-scoped parent matches no `namespaceSelector`.
    pub fn selects(&self, parent: &Object, namespace: Option<&Object>) -> bool {
        let namespace = if parent.key.kind.is_namespace() {
            Some(parent)
        } else {
            namespace
        };
        let is_in_namespace = self.namespace_selector.is_empty()
            || namespace.is_some_and(|it| it.matches(&(&self.namespace_selector).into()));
        is_in_namespace && parent.matches(&(&self.selector).into())
    }

    /// The step's parents in words, such as "the parents labelled canary=true".
    pub fn describe(&self) -> String {
        let mut words = match self.percent {
            _ if self.canary => "one of the parents".into(),
            Some(percent) => format!("{percent}% of the parents"),
            None if self.has_selector() => "the parents".into(),
            None => "all the parents".into(),
        };
        if !self.selector.is_empty() {
            words += &format!(" labelled {}", Selector::from(&self.selector));
        }
        if !self.namespace_selector.is_empty() {
            let selector = Selector::from(&self.namespace_selector);
            words += &format!(" in namespaces labelled {selector}");
        }
        text::clipped(&words, 256)
    }

    /// The step without its `soak` and `approval`, which say nothing about its parents.
    pub(crate) fn scope(&self) -> Self {
        Self {
            canary: self.canary,
            percent: self.percent.filter(|percent| *percent < 100),
            selector: self.selector.clone(),
            namespace_selector: self.namespace_selector.clone(),
            ..Self::default()
        }
    }
}

/// The parents that the steps of a rollout have reached. It is stored in the status, so an edit of
/// `spec.rollout.steps` takes no parent back from the candidate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cohort {
    pub percent: i64,
    pub selected: Vec<RolloutStep>,
    pub(super) canaries: UidSet,
}

impl Cohort {
    pub fn of(rollout: &RolloutStatus) -> Self {
        Self {
            percent: rollout.percent,
            selected: rollout.selected.clone(),
            canaries: UidSet::parse(&rollout.canaries),
        }
    }

    /// The parents that the status gives to its candidate, which are none if there is no candidate.
    pub fn of_candidate(status: &ControllerStatus) -> Self {
        match (&status.candidate, &status.rollout) {
            (Some(_), Some(rollout)) => Self::of(rollout),
            _ => Self::default(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.percent == 0 && self.selected.is_empty()
    }

    /// Whether the parent with this bucket is in the cohort. `is_selected_by` says whether a step's
    /// selectors match the parent.
    pub fn contains(&self, bucket: UidHash, is_selected_by: impl Fn(&RolloutStep) -> bool) -> bool {
        let is_in_step = |step: &RolloutStep| {
            let is_chosen = !step.canary || self.canaries.contains(bucket);
            is_chosen && bucket.is_within(step.share()) && is_selected_by(step)
        };
        bucket.is_within(self.percent) || self.selected.iter().any(is_in_step)
    }

    /// Whether the cohort already includes this step.
    pub(super) fn has_taken(&self, step: &RolloutStep) -> bool {
        if step.is_plain() {
            step.share() <= self.percent
        } else {
            self.selected.contains(&step.scope())
        }
    }

    pub(super) fn add(&mut self, step: &RolloutStep) {
        if step.is_plain() {
            self.percent = step.share();
        } else {
            self.selected.push(step.scope());
        }
    }

    pub(super) fn describe(&self) -> String {
        let share = (self.percent > 0).then(|| RolloutStep::of_percent(self.percent));
        // A canary is named only until a percentage step has begun, and a step with a selector only until 100%.
        let is_worth_naming =
            |step: &&RolloutStep| self.percent < if step.canary { 1 } else { 100 };
        let selected = self.selected.iter().filter(is_worth_naming);
        let describe = |step: &RolloutStep| match self.canaries.iter().count() {
            count @ 2.. if step.canary && !step.has_selector() => format!("{count} of the parents"),
            _ => step.describe(),
        };
        let parts: Vec<_> = selected.chain(&share).map(describe).collect();
        parts.join(" and ")
    }
}

/// The revision that serves one parent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Assigned<'a> {
    Current,
    Candidate,
    /// The revision with this id, from the history. It may be the current one.
    Earlier(&'a str),
    /// No revision of the version that the parent names may serve it.
    Waiting,
}

/// Everything that decides which revision serves a parent, besides the parent itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub cohort: Cohort,
    allows_pins: bool,
    /// The revisions that a parent may be pinned to. Only one that has completed a rollout is among
    /// them, or a pin would be a way around the rehearsal.
    pub pinnable: Vec<String>,
    /// The name of the annotation [`marks::attempt`].
    attempt_mark: String,
    attempts: Vec<Attempt>,
    candidate: Option<String>,
    pub versions: Versions,
}

impl Assignment {
    pub fn new(controller: &WasmController, status: &ControllerStatus) -> Self {
        let spec = &controller.spec.rollout;
        let mut pinnable = Vec::new();
        if spec.allow_pins {
            for entry in history::entries(status) {
                if entry.outcome == Outcome::Complete {
                    pinnable.push(entry.record.revision);
                }
            }
        }
        Self {
            cohort: Cohort::of_candidate(status),
            allows_pins: spec.allow_pins,
            pinnable,
            attempt_mark: marks::attempt(controller.name()),
            attempts: status.attempts.clone(),
            candidate: status.candidate.as_ref().map(|it| it.revision.clone()),
            versions: Versions::new(status),
        }
    }

    pub fn of<'a>(&'a self, parent: &'a Object, namespace: Option<&Object>) -> Assigned<'a> {
        if let Some(pin) = self.pin_of(parent) {
            return Assigned::Earlier(pin);
        }
        let is_selected_by = |step: &RolloutStep| step.selects(parent, namespace);
        let version = self.version_of(parent);
        if !self.cohort.is_empty()
            && version.is_none_or(|it| self.versions.candidate_with(it).is_some())
            && self
                .cohort
                .contains(UidHash::of(&parent.uid), is_selected_by)
        {
            return Assigned::Candidate;
        }
        match (self.stays_on(parent), version) {
            (None, None) => Assigned::Current,
            (None, Some(version)) => {
                let newest = self.versions.newest_with(version);
                newest.map_or(Assigned::Waiting, Assigned::Earlier)
            }
            (revision, _) if revision == self.candidate.as_deref() => Assigned::Candidate,
            (Some(revision), _) => Assigned::Earlier(revision),
        }
    }

    /// The version that the parent names, if that is honoured.
    pub fn version_of<'a>(&self, parent: &'a Object) -> Option<&'a Arc<str>> {
        parent.plugin_version.as_ref().filter(|_| self.allows_pins)
    }

    /// Like [`Self::version_of`], for a decision about the parent.
    pub fn named_version(&self, parent: &Object) -> Option<NamedVersion> {
        self.version_of(parent).map(|version| NamedVersion {
            version: version.clone(),
            obstacle: self.versions.obstacle(version),
        })
    }

    /// Whether the parent takes part in the rollout of a revision that has this version.
    pub fn takes_part(&self, parent: &Object, version: &str) -> bool {
        self.pin_of(parent).is_none() && self.version_of(parent).is_none_or(|it| **it == *version)
    }

    /// Whether the revision has the version that the parent names, if it names one.
    fn suits(&self, parent: &Object, revision: &str) -> bool {
        let version = self.version_of(parent);
        version.is_none_or(|it| self.versions.of(revision) == Some(&**it))
    }

    /// The revision of the attempt that has run a `once` child for this parent, if there is one.
    pub fn stays_on(&self, parent: &Object) -> Option<&str> {
        // With no attempts there is nothing to find, and reading an annotation is slow.
        self.attempts.first()?;
        let mark = parent.annotation(&self.attempt_mark)?;
        let attempt = self.attempts.iter().find(|it| it.mark() == mark)?;
        Some(&*attempt.revision).filter(|revision| self.suits(parent, revision))
    }

    /// The candidate's attempt, once its steps have begun.
    pub fn attempt(&self) -> Option<&Attempt> {
        let latest = self.attempts.last();
        latest.filter(|it| Some(&it.revision) == self.candidate.as_ref())
    }

    /// The parent's pin, if it has one that is honoured.
    pub fn pin_of<'a>(&self, parent: &'a Object) -> Option<&'a str> {
        let pin = parent.pin.as_deref()?;
        (self.pinnable.iter().any(|id| id == pin) && self.suits(parent, pin)).then_some(pin)
    }

    /// Why the parent's pin or version is ignored. `None` if it has neither, or they are honoured.
    pub fn ignored_pin(&self, parent: &Object) -> Option<String> {
        let (key, pin) = match &parent.plugin_version {
            Some(version) if !self.allows_pins => (marks::VERSION, &**version),
            _ => (marks::PIN, parent.pin.as_deref()?),
        };
        let cause = if !self.allows_pins {
            "spec.rollout.allowPins is not set".into()
        } else if !self.pinnable.iter().any(|id| id == pin) {
            let known = self.pinnable.join(", ");
            format!("no such revision has completed; the history has {known}")
        } else if !self.suits(parent, pin) {
            format!("that revision is not of the version in {}", marks::VERSION)
        } else {
            return None;
        };
        let pin = text::clipped(pin, 64);
        Some(format!("the annotation {key}={pin:?} is ignored: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(kind: &str, metadata: Value) -> Object {
        Object::parse(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})).unwrap()
    }

    #[test]
    fn a_bucket_is_the_same_in_every_release() {
        assert_eq!(UidHash::of("abc"), UidHash(0xba78_16bf));
    }

    #[test]
    fn a_step_selects_a_parent_only_if_both_of_its_selectors_match() {
        let step: RolloutStep = serde_json::from_value(json!({
            "selector": {"matchLabels": {"canary": "true"}},
            "namespaceSelector": {"matchLabels": {"stage": "dev"}},
        }))
        .unwrap();
        let canary = object("Pod", json!({"name": "a", "labels": {"canary": "true"}}));
        let plain = object("Pod", json!({"name": "b"}));
        let dev = object(
            "Namespace",
            json!({"name": "d", "labels": {"stage": "dev"}}),
        );
        let prod = object("Namespace", json!({"name": "p"}));
        let labels = json!({"stage": "dev", "canary": "true"});
        let canary_namespace = object("Namespace", json!({"name": "c", "labels": labels}));

        assert!(step.selects(&canary, Some(&dev)));
        assert!(step.selects(&canary_namespace, None));
        assert!(!step.selects(&plain, Some(&dev)));
        assert!(!step.selects(&canary, Some(&prod)));
        assert!(!step.selects(&canary, None));
    }

    #[test]
    fn a_parent_that_names_a_version_gets_the_newest_revision_that_may_serve_it_or_none() {
        let entry = |id: &str, outcome: &str| json!({"revision": id, "version": &id[..1], "sha256": "", "plugin": {}, "outcome": outcome});
        let history = [
            entry("1a", "Complete"),
            entry("1b", "Complete"),
            entry("2a", "Abandoned"),
            entry("3a", "Complete"),
            entry("4a", "Underway"),
        ];
        let spec = json!({"plugin": {}, "parent": {"apiVersion": "v1", "kind": "Pod"}, "rollout": {"allowPins": true}});
        let mut controller = WasmController::new("pods", serde_json::from_value(spec).unwrap());
        let at = |controller: &WasmController, percent: i64| {
            let rollout = json!({"phase": "Progressing", "percent": percent});
            let status = json!({"history": history, "current": history[3], "candidate": history[4], "rollout": rollout});
            Assignment::new(controller, &serde_json::from_value(status).unwrap())
        };
        let parent = |version: &str, pin: Option<&str>| {
            let annotations = json!({marks::VERSION: version, marks::PIN: pin});
            object("Pod", json!({"name": "a", "annotations": annotations}))
        };

        for (version, pin, percent, expected) in [
            ("1", None, 100, Assigned::Earlier("1b")),
            ("1", Some("1a"), 100, Assigned::Earlier("1a")),
            ("1", Some("3a"), 100, Assigned::Earlier("1b")),
            ("2", None, 100, Assigned::Waiting),
            ("3", None, 100, Assigned::Earlier("3a")),
            ("4", None, 0, Assigned::Waiting),
            ("4", Some("3a"), 0, Assigned::Waiting),
            ("4", None, 100, Assigned::Candidate),
            ("9", None, 100, Assigned::Waiting),
        ] {
            let (assignment, parent) = (at(&controller, percent), parent(version, pin));
            assert_eq!(assignment.of(&parent, None), expected, "{version} {pin:?}");
        }

        controller.spec.rollout.allow_pins = false;
        let (assignment, parent) = (at(&controller, 0), parent("9", None));
        assert_eq!(assignment.of(&parent, None), Assigned::Current);
        assert!(
            assignment
                .ignored_pin(&parent)
                .unwrap()
                .contains("allowPins")
        );
    }

    #[test]
    fn a_pin_holds_against_a_step_but_cannot_name_the_candidate() {
        let record = |id: &str| json!({"revision": id, "sha256": "", "plugin": {}});
        let mut status = serde_json::from_value(json!({
            "previous": record("old"),
            "current": record("now"),
            "candidate": record("new"),
            "rollout": {"phase": "Progressing", "percent": 100},
        }))
        .unwrap();
        let pinned =
            |id: &str| object("Pod", json!({"name": "a", "annotations": {marks::PIN: id}}));
        let spec = json!({"plugin": {}, "parent": {"apiVersion": "v1", "kind": "Pod"}});
        let mut controller = WasmController::new("pods", serde_json::from_value(spec).unwrap());

        crate::migration::resources::of_controller(&mut status);
        let without_pins = Assignment::new(&controller, &status);
        assert_eq!(without_pins.of(&pinned("old"), None), Assigned::Candidate);
        assert!(
            without_pins
                .ignored_pin(&pinned("old"))
                .unwrap()
                .contains("allowPins")
        );

        controller.spec.rollout.allow_pins = true;
        let with_pins = Assignment::new(&controller, &status);
        assert_eq!(with_pins.of(&pinned("old"), None), Assigned::Earlier("old"));
        assert_eq!(with_pins.ignored_pin(&pinned("now")), None);
        let message = with_pins.ignored_pin(&pinned("new")).unwrap();
        assert!(message.ends_with("the history has old, now"), "{message}");
    }
}
