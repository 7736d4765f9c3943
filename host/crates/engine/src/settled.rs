//! Confirms that a parent needs nothing, without deciding again.
//!
//! A decision is a function of its input. So if one has found a parent ready and nothing to write, the
//! next will too, unless some input has changed. The evidence is a hash of those inputs. It holds no
//! object's content, so a host can keep it on disk.

use oarlock_core::{
    api::{AppliesTo, Limits},
    children::{Family, Stage, Step},
    model::{Grant, Read, ReadLog, strong_hash},
};
use serde::{Deserialize, Serialize};

use crate::{Converter, Decision, DecisionInput, Policies};

/// The most bytes that the reads in one parent's evidence may take as JSON.
const LONGEST_LOG: usize = 16 << 10;

/// Evidence that a decision had nothing to write and found the parent ready.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settled {
    /// See [`hash_inputs`].
    inputs: u128,
    /// The plugin's reads of other objects, if it made any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    log: Option<Box<ReadLog>>,
}

/// Hashes the inputs that are the same for all parents of a controller.
pub fn hash_settings(
    grant: &Grant,
    limits: Limits,
    policies: &Policies,
    converter: &Converter,
) -> u128 {
    let on_children = policies
        .all
        .iter()
        .filter(|policy| policy.spec.applies_to.contains(&AppliesTo::Children));
    let policies = on_children.map(|policy| {
        let revision = policy.revision.as_ref().map(|revision| &revision.id);
        (&policy.name, format!("{:?}", policy.spec), revision)
    });
    let converter = match converter {
        Converter::Unused => "unused",
        Converter::Identity => "identity",
        Converter::Lost => "lost",
        Converter::Plugin(revision) => &revision.id,
    };
    let grant = format!("{grant:?}");
    strong_hash((grant, limits, Vec::from_iter(policies), converter))
}

impl Settled {
    /// Returns `None` if the decision has something to do, or rests on anything that the evidence
    /// would not cover. `log` holds the reads of the decision's plugin call.
    pub(crate) fn of(decision: &Decision, input: &DecisionInput, log: ReadLog) -> Option<Self> {
        let plan = decision.plan.as_ref().ok()?;
        // The hash covers only the parent's own children. It would miss another object that takes
        // an absent child's name, a change to a StorageClass, and whatever a record stands for.
        let is_covered_by_hash = |step: &Step| {
            step.existing
                .as_ref()
                .is_some_and(|child| child.claims(&input.parent.key))
                && step.storage_class.is_none()
                && step.record.is_none()
        };
        let is_settled = decision.stage == Stage::Serve
            && !plan.writes()
            && plan.held.is_empty()
            && plan.steps.iter().all(is_covered_by_hash)
            && decision.requeue_after.is_none()
            && decision.expires_in.is_none()
            && decision
                .http
                .as_ref()
                .is_none_or(|it| it.replies.is_empty())
            && decision.obstacle(&input.parent).is_none();
        // A decorator has no status to show its warnings in, so each new host records them again.
        let is_decorator_with_warnings =
            input.grant.decorates() && decision.events.iter().any(|event| event.warning);
        if !is_settled || is_decorator_with_warnings || may_quote_a_secret(&log, decision, input) {
            return None;
        }

        if serde_json::to_string(&log).ok()?.len() > LONGEST_LOG {
            return None;
        }
        Some(Self {
            inputs: hash_inputs(input)?,
            log: (!log.reads().is_empty()).then(|| log.into()),
        })
    }

    /// Whether [`Self::holds`] reads other objects, which may block.
    pub fn has_reads(&self) -> bool {
        self.log.is_some()
    }

    /// Whether a decision on `input` would again have nothing to write, and find the parent ready.
    pub fn holds(&self, input: &DecisionInput) -> bool {
        // A trial's checks must always run. Evidence from a trial is still valid afterwards, since
        // a trial only adds checks.
        if input.resync || input.trial.is_some() || hash_inputs(input) != Some(self.inputs) {
            return false;
        }
        self.log.as_ref().is_none_or(|log| {
            let family = Family::of(&input.parent, &input.grant, &*input.view);
            log.holds_in(&mut input.new_reads(&family), input.limits.memory.get())
        })
    }
}

/// Whether `log` may hold a value of a Secret, and so must not go to disk. A plugin that can see a
/// Secret can put its values into a selector or a name. Only the name of an object that exists is
/// known to be no secret.
fn may_quote_a_secret(log: &ReadLog, decision: &Decision, input: &DecisionInput) -> bool {
    let is_harmless = |read: &Read| match read {
        Read::Get(target) => decision.seen.iter().any(|found| {
            let namespace = target.namespace.as_deref();
            *found.api_version == *target.api_version
                && *found.key.kind.kind == *target.kind
                && *found.key.name == *target.name
                && namespace.is_none_or(|given| *found.key.namespace == *given)
        }),
        Read::Select { .. } | Read::Http(_) => false,
        Read::ClusterInfo => true,
    };
    // A harmless read names no object, or names one that was found. Any other read is a risk only if the plugin could
    // see a Secret.
    if log.reads().iter().all(is_harmless) {
        return false;
    }
    let children = input.view.claimants(&input.parent.key);
    let mut visible = decision.seen.iter().chain(&children).chain([&input.parent]);
    visible.any(|object| object.key.kind.is_secret())
}

/// Hashes the settings, the revision, the parent and every object that claims to be its child.
/// Returns `None` if the decision also rests on what the host remembers.
fn hash_inputs(input: &DecisionInput) -> Option<u128> {
    let settings = input.reuse.as_ref()?.settings?;
    let memory = &input.memory;
    if !memory.succeeded.is_empty() || !memory.health.is_empty() {
        return None;
    }
    let mut claimants = input.view.claimants(&input.parent.key);
    claimants.sort_by(|a, b| a.key.cmp(&b.key));
    let revision = (&input.revision.id, input.applies_defaults());
    Some(strong_hash((settings, revision, &input.parent, claimants)))
}
