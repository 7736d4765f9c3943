//! The rollout of a WasmPolicy. A change to its revision or its terms is
//! rehearsed, and then takes effect as a whole or is held. The status says what is in force meanwhile.

use super::{approval::Hold, migration};
use crate::{
    api::{
        Approval, Denied, FailurePolicy, Mode, Phase, PolicyRolloutStatus, PolicySpec,
        PolicyStatus, RevisionRecord, Target, Terms,
    },
    model::{Problem, text},
};

pub struct Facts<'a> {
    pub spec: &'a PolicySpec,
    pub generation: Option<i64>,
    /// The value of the approval annotation.
    pub approval: Option<&'a str>,
    /// The spec's revision, if it has loaded.
    pub wanted: Option<&'a RevisionRecord>,
    /// The result of rehearsing that revision under this generation, or why there is none.
    pub rehearsed: Option<Result<Denied, String>>,
}

impl Terms {
    pub fn of(spec: &PolicySpec) -> Self {
        let enforcing = [Target::Children, Target::Admission].into_iter();
        Self {
            matches: spec.matches.clone(),
            applies_to: enforcing
                .filter(|target| spec.applies_to.contains(target))
                .collect(),
            mode: spec.mode,
            mutating: spec.mutating,
            failure_policy: spec.failure_policy,
            reads: spec.reads.clone(),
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
        self
    }

    /// Whether the spec has these terms, or only takes back reads, as `load` does after a rollout.
    fn are_those_of(&self, spec: &PolicySpec) -> bool {
        let with_its_reads = Self {
            reads: spec.reads.clone(),
            ..self.clone()
        };
        with_its_reads == Self::of(spec) && spec.reads.iter().all(|rule| self.reads.contains(rule))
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
    if spec.applies_to.contains(&Target::Audit) {
        terms.applies_to.push(Target::Audit);
    }
    Some(PolicySpec {
        matches: terms.matches,
        applies_to: terms.applies_to,
        mode: terms.mode,
        mutating: terms.mutating,
        failure_policy: terms.failure_policy,
        reads: terms.reads,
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

fn terms_in_force(spec: &PolicySpec, status: &PolicyStatus) -> Terms {
    let stored = status.terms.clone();
    stored.map_or_else(|| Terms::of(spec), |terms| terms.loosened_by(spec))
}

/// Moves the rollout on as far as the facts allow.
pub fn step(status: &mut PolicyStatus, facts: Facts<'_>) {
    migration::of_policy(status);
    advance(status, &facts);
    let hold = hold_of(&status.candidate, &status.rollout, facts.generation);
    status.holds.follow(hold, facts.approval);
}

/// The rollout's hold, if it is held. Any edit of the spec makes it another hold.
fn hold_of<'a>(
    candidate: &'a Option<RevisionRecord>,
    rollout: &Option<PolicyRolloutStatus>,
    generation: Option<i64>,
) -> Option<Hold<'a>> {
    let rollout = rollout.as_ref().filter(|it| it.phase == Phase::Held)?;
    // The cause of a failed rehearsal is left out, since its words may differ from one try to the next.
    let found = rollout.rehearsed_for.map(|_| &rollout.message);
    Some(Hold {
        revision: &candidate.as_ref()?.revision,
        subject: serde_json::json!([generation, found]).to_string(),
    })
}

fn advance(status: &mut PolicyStatus, facts: &Facts<'_>) {
    let spec = facts.spec;
    let Some(settings) = spec.gates() else {
        // The terms are recorded even so, since a later edit may both turn rehearsals on and change them.
        if facts.wanted.is_some() {
            status.terms = Some(Terms::of(spec));
        }
        status.candidate = None;
        status.rollout = None;
        return;
    };
    if status.current.is_some() {
        status.terms = Some(terms_in_force(spec, status));
    }
    let Some(wanted) = facts.wanted else {
        return;
    };

    let is_wanted = |record: &Option<RevisionRecord>| {
        record
            .as_ref()
            .is_some_and(|record| record.revision == wanted.revision)
    };
    let has_same_terms = status
        .terms
        .as_ref()
        .is_some_and(|it| it.are_those_of(spec));
    if is_wanted(&status.current) && has_same_terms {
        if status.candidate.is_some() {
            status.rollout = Some(PolicyRolloutStatus::default());
        }
        return complete(status, facts, wanted);
    }

    if !is_wanted(&status.candidate) {
        status.rollout = Some(PolicyRolloutStatus::default());
    }
    status.candidate = Some(wanted.clone());
    let hold = hold_of(&status.candidate, &status.rollout, facts.generation);
    if status.holds.is_approved(hold, facts.approval) {
        return complete(status, facts, wanted);
    }

    let rollout = status.rollout.get_or_insert_default();
    match &facts.rehearsed {
        Some(Ok(denied)) => {
            rollout.rehearsed = denied.clone();
            rollout.rehearsed_for = facts.generation;
            rollout.phase = Phase::Held;
            if denied.stalled_parents + denied.denied_objects > settings.max_denied {
                let most = settings.max_denied;
                rollout.message = format!("{}, and maxDenied is {most}", denied.describe());
            } else if settings.approval == Approval::Manual {
                rollout.message = "spec.rollout.approval is Manual".into();
            } else {
                complete(status, facts, wanted);
            }
        }
        Some(Err(cause)) => {
            rollout.rehearsed = Denied::default();
            rollout.rehearsed_for = None;
            rollout.phase = Phase::Held;
            rollout.message = format!("it cannot be rehearsed: {}", text::clipped(cause, 1024));
        }
        None if rollout.rehearsed_for != facts.generation => {
            *rollout = PolicyRolloutStatus::default();
        }
        None => {}
    }
}

fn complete(status: &mut PolicyStatus, facts: &Facts<'_>, wanted: &RevisionRecord) {
    status.current = Some(wanted.clone());
    status.terms = Some(Terms::of(facts.spec));
    status.candidate = None;
    if let Some(rollout) = &mut status.rollout {
        rollout.phase = Phase::Complete;
        rollout.message.clear();
    }
}

/// Whether the candidate has yet to be rehearsed under this generation of the spec.
pub fn needs_rehearsal(status: &PolicyStatus, generation: Option<i64>) -> bool {
    let rehearsed_for = status.rollout.as_ref().and_then(|it| it.rehearsed_for);
    status.candidate.is_some() && rehearsed_for != generation
}

/// Why the candidate has not taken effect, or `None` if there is no candidate.
pub fn obstacle(name: &str, status: &PolicyStatus) -> Option<Problem> {
    let revision = &status.candidate.as_ref()?.revision;
    let rollout = status.rollout.as_ref()?;
    Some(if rollout.phase == Phase::Held {
        let name = format!("policy/{name}");
        status.holds.obstacle(&name, revision, &rollout.message)
    } else {
        let message = format!("the revision {revision} is being rehearsed");
        Problem::waiting("Rehearsing", message)
    })
}

impl Denied {
    pub fn describe(&self) -> String {
        format!(
            "it would stall {} and deny {} that pass today",
            text::count(self.stalled_parents, "parent", "parents"),
            text::count(self.denied_objects, "object", "objects")
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A policy, and a host that steps it.
    struct Run {
        spec: PolicySpec,
        status: PolicyStatus,
        generation: i64,
        revision: String,
        approval: Option<String>,
    }

    impl Run {
        /// The revision `a` serves.
        fn new() -> Self {
            let rules = json!([{"apiGroups": [""], "resources": ["pods"]}]);
            let spec = json!({"plugin": {}, "match": {"rules": rules}});
            let mut run = Self {
                spec: serde_json::from_value(spec).unwrap(),
                status: PolicyStatus::default(),
                generation: 1,
                revision: "a".into(),
                approval: None,
            };
            assert_eq!(run.step(None), None);
            assert_eq!(run.step(Some(0)), Some(("a".into(), Mode::Enforce)));
            run
        }

        fn edit(&mut self, revision: &str, mode: Mode) {
            self.revision = revision.into();
            self.spec.mode = mode;
            self.generation += 1;
        }

        /// `stalls` is what a rehearsal has found. Returns the revision and the mode in force.
        fn step(&mut self, stalls: Option<i64>) -> Option<(String, Mode)> {
            let record = json!({"revision": self.revision, "sha256": "", "plugin": {}});
            let denied = |stalled_parents| Denied {
                stalled_parents,
                ..Denied::default()
            };
            let facts = Facts {
                spec: &self.spec,
                generation: Some(self.generation),
                approval: self.approval.as_deref(),
                wanted: Some(&serde_json::from_value(record).unwrap()),
                rehearsed: stalls.map(denied).map(Ok),
            };
            step(&mut self.status, facts);
            let mode = spec_in_force(&self.spec, &self.status)?.mode;
            Some((self.status.current.clone()?.revision, mode))
        }
    }

    #[test]
    fn a_hold_survives_a_restart_and_does_not_delay_a_change_to_warn() {
        let mut run = Run::new();
        run.edit("b", Mode::Enforce);
        run.step(Some(1));
        assert_eq!(run.step(None), Some(("a".into(), Mode::Enforce)));
        assert_eq!(obstacle("p", &run.status).unwrap().reason, "Held");
        assert!(!needs_rehearsal(&run.status, Some(run.generation)));

        run.edit("b", Mode::Warn);
        assert_eq!(run.step(None), Some(("a".into(), Mode::Warn)));
        assert!(needs_rehearsal(&run.status, Some(run.generation)));
    }

    #[test]
    fn an_approval_of_an_earlier_hold_or_an_earlier_release_releases_nothing() {
        let mut run = Run::new();
        run.status.rollout.as_mut().unwrap().spent_approval = Some("a.2".into());
        run.spec.mutating = true;
        run.edit("a", Mode::Enforce);
        run.step(Some(1));
        let before_the_edit = run.status.holds.approval.clone().unwrap();
        run.edit("a", Mode::Enforce);
        for old in [&before_the_edit, "a", "a.1", "a.2"] {
            run.approval = Some(old.into());
            run.step(Some(1));
            assert!(obstacle("p", &run.status).is_some(), "{old}");
        }
        run.approval = run.status.holds.approval.clone();
        run.step(Some(1));
        assert_eq!(obstacle("p", &run.status), None);
    }

    #[test]
    fn the_edit_that_turns_rehearsals_on_is_itself_rehearsed() {
        let mut run = Run::new();
        run.spec.rollout = serde_json::from_value(json!({"rehearse": false})).unwrap();
        run.edit("a", Mode::Warn);
        run.step(None);
        run.spec.rollout = None;
        run.edit("a", Mode::Enforce);
        assert_eq!(run.step(Some(1)), Some(("a".into(), Mode::Warn)));
    }

    #[test]
    fn a_target_that_is_swapped_for_another_stays_while_the_swap_is_held() {
        let mut run = Run::new();
        run.spec.applies_to = vec![Target::Admission];
        run.edit("a", Mode::Enforce);
        run.step(Some(1));
        let in_force = spec_in_force(&run.spec, &run.status).unwrap();
        assert_eq!(in_force.applies_to, [Target::Children]);
    }

    #[test]
    fn only_a_clean_rehearsal_or_a_fresh_approval_makes_a_policy_stricter() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut run = Run::new();
            let mut before = run.step(None).unwrap();
            for _ in 0..40 {
                let mut stalls = None;
                let mut approves = false;
                match random.u8(..3) {
                    0 => run.edit(
                        random.choice(["a", "b", "c"]).unwrap(),
                        random.choice([Mode::Enforce, Mode::Warn]).unwrap(),
                    ),
                    1 => stalls = Some(random.i64(0..2)),
                    _ => {
                        let approval = run.status.holds.approval.clone();
                        approves = approval.is_some();
                        run.approval = approval.or(run.approval);
                    }
                }

                let after = run.step(stalls).unwrap();
                if approves || stalls == Some(0) {
                    assert_eq!(after, (run.revision.clone(), run.spec.mode), "{seed}");
                    assert_eq!(obstacle("p", &run.status), None, "{seed}");
                } else {
                    assert_eq!(after.0, before.0, "{seed}");
                    assert!(after.1 == before.1 || after.1 == Mode::Warn, "{seed}");
                }
                before = after;
            }
        }
    }
}
