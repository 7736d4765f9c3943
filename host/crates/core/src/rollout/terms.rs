//! A policy's *terms* are the parts of its spec that say what it enforces. While a change to them waits, the status
//! has those that are in force.

use crate::api::{
    AppliesTo, Exception, FailurePolicy, Mode, Outcome, PolicySpec, PolicyStatus, Terms,
};

impl Terms {
    pub fn of(spec: &PolicySpec) -> Self {
        let enforcing = [AppliesTo::Children, AppliesTo::Admission].into_iter();
        Self {
            matches: spec.matches.clone(),
            applies_to: enforcing
                .filter(|target| spec.applies_to.contains(target))
                .collect(),
            mode: spec.mode,
            mutating: spec.mutating,
            failure_policy: spec.failure_policy,
            reads: spec.reads.clone(),
            exceptions: spec.exceptions.clone(),
        }
    }

    /// Applies those changes in the spec that can only deny less. They do not wait for a rehearsal,
    /// since they are how an administrator ends an outage.
    fn loosened_by(mut self, spec: &PolicySpec) -> Self {
        // If one target is swapped for another, the first stays until the second takes its place.
        let targets = Self::of(spec).applies_to;
        if targets
            .iter()
            .all(|target| self.applies_to.contains(target))
        {
            self.applies_to = targets;
        }
        if spec.failure_policy == FailurePolicy::Ignore {
            self.failure_policy = FailurePolicy::Ignore;
        }
        if spec.mode == Mode::Warn {
            self.mode = Mode::Warn;
        }
        self.exceptions.retain(|it| !spec.exceptions.contains(it));
        // An exception that the spec no longer has stays until its removal has been rehearsed.
        self.exceptions.truncate(Exception::MOST);
        self.exceptions.splice(..0, spec.exceptions.iter().cloned());
        // `Admission` may have yet to take effect, or have gone before the exception has.
        if self.leaves_labels_unguarded() {
            self.exceptions.retain(|it| it.selector.is_empty());
        }
        self
    }

    /// Whether a tenant could earn an exception that has a selector, since only admission guards its labels.
    pub fn leaves_labels_unguarded(&self) -> bool {
        self.mode == Mode::Enforce && self.applies_to == [AppliesTo::Children]
    }

    /// Whether the spec has these terms. A spec that differs only by having fewer `reads` counts too, since `oarlock
    /// load` removes unneeded reads after a rollout.
    pub fn are_those_of(&self, spec: &PolicySpec) -> bool {
        self.differ_at_most_by_dropped_reads(&Self::of(spec))
    }

    pub(super) fn differ_at_most_by_dropped_reads(&self, later: &Self) -> bool {
        let with_its_reads = Self {
            reads: later.reads.clone(),
            ..self.clone()
        };
        with_its_reads == *later && later.reads.iter().all(|rule| self.reads.contains(rule))
    }
}

/// The spec under which the current revision serves, or `None` while a first revision waits.
pub fn spec_in_force(spec: &PolicySpec, status: &PolicyStatus) -> Option<PolicySpec> {
    if spec.gates().is_none() {
        return Some(spec.clone());
    }
    recorded_spec(spec, status)
}

/// The spec with the terms that the status records, or `None` if no revision has served.
pub fn recorded_spec(spec: &PolicySpec, status: &PolicyStatus) -> Option<PolicySpec> {
    status.current.as_ref()?;
    let mut terms = terms_in_force(spec, status);
    if spec.applies_to.contains(&AppliesTo::Audit) {
        terms.applies_to.push(AppliesTo::Audit);
    }
    Some(PolicySpec {
        matches: terms.matches,
        applies_to: terms.applies_to,
        mode: terms.mode,
        mutating: terms.mutating,
        failure_policy: terms.failure_policy,
        reads: terms.reads,
        exceptions: terms.exceptions,
        ..spec.clone()
    })
}

/// A spec that says what the status has in force, for a policy whose own spec cannot be read.
pub fn spec_of(status: &PolicyStatus) -> Option<PolicySpec> {
    let current = status.current.as_ref()?;
    let mut spec = serde_json::json!(status.terms.as_ref()?);
    spec["plugin"] = serde_json::json!(current.plugin);
    spec["config"] = serde_json::json!(current.config);
    serde_json::from_value(spec).ok()
}

/// The terms that the status records, with the spec's loosening changes applied. If it records none, they are the
/// spec's.
pub(super) fn terms_in_force(spec: &PolicySpec, status: &PolicyStatus) -> Terms {
    let Some(mut stored) = status.terms.clone() else {
        return Terms::of(spec);
    };
    // An exception that has come and gone during one hold has no removal to rehearse.
    let mut newest_first = status.history.iter().rev();
    if let Some(completed) = newest_first.find(|it| it.rollout.outcome == Outcome::Complete) {
        stored.exceptions = completed.terms.exceptions.clone();
    }
    stored.loosened_by(spec)
}
