//! The rollout of a WasmPolicy. A change to its revision or its terms is
//! rehearsed, and then takes effect as a whole or is held. The status says what is in force meanwhile.

use super::{
    gates, machine,
    machine::{CommonFields, Phased, Progress, RolloutSubject, Standing},
    terms::terms_in_force,
};
use crate::{
    api::{Denied, Phase, PolicyRolloutStatus, PolicySpec, PolicyStatus, RevisionRecord, Terms},
    model::{Problem, text},
};

/// What a policy's rollout is decided from, besides its status.
pub struct PolicyRolloutFacts<'a> {
    pub spec: &'a PolicySpec,
    pub generation: Option<i64>,
    /// The value of the approval annotation.
    pub approval: Option<&'a str>,
    /// The spec's revision, if it has loaded.
    pub wanted: Option<&'a RevisionRecord>,
    /// The result of rehearsing that revision under this generation, or why there is none.
    pub rehearsed: Option<Result<Denied, String>>,
}

/// Records what the spec asks for, and moves the rollout on as far as the facts allow.
pub fn advance(status: &mut PolicyStatus, facts: &PolicyRolloutFacts<'_>) {
    let mut rollout = PolicyRollout { status, facts };
    let has_change_to_rehearse = rollout.propose();
    if has_change_to_rehearse {
        machine::advance(&mut rollout, facts.approval);
    }
    machine::record_hold(&mut rollout, facts.approval);
}

/// Why the gates of a policy with this spec would hold a change that denies so much, if they would.
pub fn objection(denied: &Denied, spec: &PolicySpec) -> Option<String> {
    gates::of_policy(denied, &spec.gates()?)
}

impl Phased for PolicyRolloutStatus {
    fn phase(&self) -> Phase {
        self.phase
    }

    fn enter(&mut self, phase: Phase, message: String) {
        self.phase = phase;
        self.message = message;
    }
}

struct PolicyRollout<'a> {
    status: &'a mut PolicyStatus,
    facts: &'a PolicyRolloutFacts<'a>,
}

impl PolicyRollout<'_> {
    /// Records the spec's revision and terms. Returns whether they differ from those in force, and must be rehearsed.
    fn propose(&mut self) -> bool {
        let PolicyRolloutFacts { spec, wanted, .. } = *self.facts;
        let status = &mut *self.status;
        if spec.gates().is_none() {
            // The terms are recorded even so, since a later edit may both turn rehearsals on and change them.
            if wanted.is_some() {
                status.terms = Some(Terms::of(spec));
            }
            status.candidate = None;
            status.rollout = None;
            return false;
        }
        if status.current.is_some() {
            status.terms = Some(terms_in_force(spec, status));
        }
        let Some(wanted) = wanted else {
            return false;
        };

        let has_same_terms = status
            .terms
            .as_ref()
            .is_some_and(|it| it.are_those_of(spec));
        if machine::is_same(&status.current, wanted) && has_same_terms {
            status.current = Some(wanted.clone());
            status.terms = Some(Terms::of(spec));
            self.common_fields().withdraw();
            return false;
        }
        self.common_fields().propose(wanted);
        true
    }
}

impl RolloutSubject for PolicyRollout<'_> {
    type Status = PolicyRolloutStatus;

    fn common_fields(&mut self) -> CommonFields<'_, PolicyRolloutStatus> {
        CommonFields {
            current: &mut self.status.current,
            candidate: &mut self.status.candidate,
            rollout: &mut self.status.rollout,
            holds: &mut self.status.holds,
        }
    }

    /// Any edit of the spec makes it another hold.
    fn what_is_approved(&self) -> String {
        // The cause of a failed rehearsal is left out, since its words may differ from one try to the next.
        let rehearsed = self
            .status
            .rollout
            .as_ref()
            .filter(|it| it.rehearsed_for.is_some());
        serde_json::json!([self.facts.generation, rehearsed.map(|it| &it.message)]).to_string()
    }

    fn review(&mut self) -> Option<Vec<String>> {
        let settings = self.facts.spec.gates()?;
        let objection = match self.facts.rehearsed.as_ref()? {
            Ok(denied) => {
                self.status.rollout = Some(PolicyRolloutStatus {
                    rehearsed: denied.clone(),
                    rehearsed_for: self.facts.generation,
                    ..Default::default()
                });
                gates::of_policy(denied, &settings)
            }
            Err(cause) => Some(format!(
                "it cannot be rehearsed: {}",
                text::clipped(cause, 1024)
            )),
        };
        Some(Vec::from_iter(objection))
    }

    fn standing(&self) -> Standing {
        match self.status.rollout.as_ref().and_then(|it| it.rehearsed_for) {
            // The hold is for a rehearsal that failed to run, and the next try may succeed.
            None => Standing::Provisional,
            Some(_) if self.facts.rehearsed.is_some() => Standing::Provisional,
            generation if generation == self.facts.generation => Standing::Valid,
            Some(_) => Standing::Outdated,
        }
    }

    /// A policy has no steps, so its rollout is complete as soon as it passes the gates. A rollout that is still
    /// under way has therefore never passed them.
    fn has_passed_gates(&self) -> bool {
        false
    }

    fn proceed(&mut self, _: bool) -> Progress {
        Progress::Finished
    }

    fn on_complete(&mut self, _: Option<RevisionRecord>) {
        self.status.terms = Some(Terms::of(self.facts.spec));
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
        machine::rehearsing(revision)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::{AppliesTo, Mode},
        rollout::terms::spec_in_force,
    };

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
            let facts = PolicyRolloutFacts {
                spec: &self.spec,
                generation: Some(self.generation),
                approval: self.approval.as_deref(),
                wanted: Some(&serde_json::from_value(record).unwrap()),
                rehearsed: stalls.map(denied).map(Ok),
            };
            advance(&mut self.status, &facts);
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
        crate::migration::resources::of_policy(&mut run.status);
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
        run.spec.applies_to = vec![AppliesTo::Admission];
        run.edit("a", Mode::Enforce);
        run.step(Some(1));
        let in_force = spec_in_force(&run.spec, &run.status).unwrap();
        assert_eq!(in_force.applies_to, [AppliesTo::Children]);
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
