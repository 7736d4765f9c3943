//! Says which revision serves each of a controller's parents, and builds the input of the decision about it.

use std::{collections::BTreeMap, sync::Arc};

use oarlock_core::{
    api::{Limits, WasmController},
    model::{Grant, Object, View},
    rollout::{
        assignment::{Assigned, Assignment},
        delete_gate::DeleteGates,
    },
};
use oarlock_endpoints::Endpoints;
use oarlock_engine::{Baseline, Converter, DecisionInput, DeleteGate, Policies, Revision, Trial};

/// All that the decisions about one controller's parents have in common.
#[derive(Clone)]
pub struct Fleet {
    pub grant: Arc<Grant>,
    pub limits: Limits,
    pub policies: Policies,
    pub converter: Converter,
    pub endpoints: Endpoints,
    pub assignment: Assignment,
    gates: DeleteGates,
    without_defaults: Arc<[String]>,
    current: Option<String>,
    candidate: Option<String>,
    /// The revisions that are loaded, by id.
    loaded: BTreeMap<Arc<str>, Revision>,
}

impl Fleet {
    /// The fleet as the controller's status has it. No revision is loaded yet; see [`Self::add`].
    pub fn new(
        controller: &WasmController,
        grant: Grant,
        policies: Policies,
        converter: Converter,
        endpoints: Endpoints,
    ) -> Self {
        let no_status = Default::default();
        let status = controller.status.as_ref().unwrap_or(&no_status);
        Self {
            grant: Arc::new(grant),
            limits: controller.spec.limits,
            policies,
            converter,
            endpoints,
            assignment: Assignment::new(controller, status),
            gates: DeleteGates::new(&controller.spec, status),
            without_defaults: status.crd.without_defaults.clone().into(),
            current: status.current.as_ref().map(|it| it.revision.clone()),
            candidate: status.candidate.as_ref().map(|it| it.revision.clone()),
            loaded: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, revision: Revision) {
        self.loaded.insert(revision.id.clone(), revision);
    }

    /// The revision with this id, if it is loaded.
    pub fn revision(&self, id: &str) -> Option<&Revision> {
        self.loaded.get(id)
    }

    /// `None` if there is no current revision, or it is not loaded.
    pub fn current(&self) -> Option<&Revision> {
        self.revision(self.current.as_ref()?)
    }

    /// `None` if there is no candidate, or it is not loaded.
    pub fn candidate(&self) -> Option<&Revision> {
        self.revision(self.candidate.as_ref()?)
    }

    pub fn is_candidate(&self, revision: &Revision) -> bool {
        self.candidate.as_deref() == Some(&revision.id)
    }

    /// The id of the revision that serves this parent, if any does. `namespace` is the parent's. For a parent that
    /// waits for a version, it is a revision whose decision says so, or the one that is to finalize it.
    pub fn revision_id_for<'a>(
        &'a self,
        parent: &'a Object,
        namespace: Option<&Object>,
    ) -> Option<&'a str> {
        match self.assignment.of(parent, namespace) {
            Assigned::Current => self.current.as_deref(),
            Assigned::Candidate => self.candidate.as_deref(),
            Assigned::Earlier(id) => Some(id),
            Assigned::Waiting if parent.deleting => self.gates.last_of(parent),
            Assigned::Waiting => self.current.as_deref(),
        }
    }

    /// Whether every parent is sure to get the same loaded revision as in `other`.
    pub fn assigns_like(&self, other: &Self) -> bool {
        (&self.current, &self.candidate, &self.assignment)
            == (&other.current, &other.candidate, &other.assignment)
            && self.loaded.keys().eq(other.loaded.keys())
    }

    /// The id of the parent's baseline: the revision that served it before `revision`. A delete that the baseline
    /// would make too is not held back. Returns `None` if the parent's deletes need no check. `met` is the last
    /// revision that is known to have planned for this parent with no delete held back.
    pub fn baseline_id_for<'a>(
        &'a self,
        parent: &Object,
        revision: &Revision,
        met: Option<&'a str>,
    ) -> Option<&'a str> {
        self.gates.baseline_of(parent, &revision.id, met)
    }

    /// What the parent's deletes are checked against.
    pub fn gate_for(&self, parent: &Object, revision: &Revision, met: Option<&str>) -> DeleteGate {
        let baseline = |id| {
            self.revision(id)
                .cloned()
                .map_or(Baseline::Unknown, Baseline::Loaded)
        };
        DeleteGate {
            released: self.gates.released_for(&revision.id),
            baseline: self.baseline_id_for(parent, revision, met).map(baseline),
        }
    }

    /// The input for a decision by this revision. Its deletes are not checked; see [`Self::gate_for`].
    pub fn input(
        &self,
        revision: &Revision,
        parent: Object,
        view: Arc<dyn View>,
        now: jiff::Timestamp,
    ) -> DecisionInput {
        DecisionInput {
            policies: self.policies.clone(),
            limits: self.limits,
            outside: Arc::new(self.endpoints.clone()),
            converter: self.converter.clone(),
            without_defaults: self.without_defaults.clone(),
            trial: self.is_candidate(revision).then(|| self.trial()),
            named_version: self.assignment.named_version(&parent),
            ..DecisionInput::new(revision.clone(), self.grant.clone(), parent, view, now)
        }
    }

    /// The checks that a parent must pass under the candidate.
    fn trial(&self) -> Trial {
        let attempt = self.assignment.attempt();
        Trial {
            attempt: attempt.cloned(),
            current: self.current().cloned(),
            // The API server has accepted the rules of a managed CRD, in a dry run.
            checks_rules: !matches!(self.converter, Converter::Unused),
            // The round trip is checked only until the rollout's steps begin.
            checks_conversion: self.assignment.cohort.is_empty() && attempt.is_none(),
        }
    }
}
