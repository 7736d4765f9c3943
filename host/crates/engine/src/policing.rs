//! Runs the policies on the children of one answer. First the mutating policies change them, and
//! then every policy validates the result.

use oarlock_core::{
    api::AppliesTo,
    children,
    children::{Checked, Plan, PlanContext},
    model::{Answer, Body, Event, ObjectKey, Problem, Query, RuleAction, Selector, reason, text},
};
use serde_json::{Value, json};

use crate::{DecisionInput, Judgement, Policy, Review, Round, audit::WRITES, review::has_labels};

/// The reason of the event that carries a policy's warnings about a child.
pub(super) const POLICY_WARNING: &str = "PolicyWarning";
/// The most warning events that one run of the policies produces.
const MOST_WARNINGS: usize = 16;

/// The result of running the policies when none has denied a child.
#[derive(Default)]
pub(super) struct PolicyOutcome {
    /// The policies' warnings, as events for the parent.
    pub events: Vec<Event>,
    /// The outcome may differ next time, though the children and the policies stay the same.
    pub is_unrepeatable: bool,
}

/// Records in the answer what the mutating policies make of each child.
pub(super) fn mutate(
    answer: &mut Answer,
    input: &DecisionInput,
    context: PlanContext<'_>,
) -> Result<PolicyOutcome, Problem> {
    let mut run = PolicyRun::new(input, context);
    let mutating: Vec<_> = run
        .policies()
        .filter(|policy| policy.spec.mutating)
        .collect();
    if mutating.is_empty() {
        return Ok(PolicyOutcome::default());
    }
    // A malformed manifest is skipped here, since `children::check` reports it.
    let parsed = answer.children.iter_mut().filter_map(|child| {
        let Body::Manifest(json) = &child.body else {
            return None;
        };
        let manifest = children::parse_manifest(json).ok()?;
        let key = children::key_of(&manifest, context)?;
        Some((key, manifest, &mut child.mutated))
    });
    let parsed: Vec<_> = parsed.collect();
    run.note_namespaces(parsed.iter().map(|(key, manifest, _)| (key, manifest)));
    for (key, manifest, mutated) in parsed {
        // The policies always see a create. Otherwise a child's content could change just because
        // the child has come to exist.
        let mut review = run.review(&key, manifest, Value::Null);
        for policy in &mutating {
            let Some(judgement) = run.judge(policy, &key, &review, Round::Mutating) else {
                continue;
            };
            if judgement.failed {
                // If the policy's failure is only a warning, the run goes on without that policy's changes.
                answer.mutation_failed = true;
                run.enforce(&key, judgement)?;
            } else if let Some(replacement) = judgement.replacement {
                *mutated = Some(replacement.to_string());
                review.object = replacement;
            }
        }
    }
    Ok(run.outcome)
}

/// The manifest of each child before the plan adds its marks. Empty if there is no policy to show them to.
pub(super) fn to_validate(checked: &Checked, input: &DecisionInput) -> Vec<Option<Value>> {
    if input.policies.all.is_empty() {
        return Vec::new();
    }
    checked
        .children
        .iter()
        .map(|child| child.manifest.clone())
        .collect()
}

/// Fails if any policy denies a child. `manifests` has one entry for each of the plan's steps.
pub(super) fn validate(
    manifests: Vec<Option<Value>>,
    plan: &Plan,
    input: &DecisionInput,
    context: PlanContext<'_>,
) -> Result<PolicyOutcome, Problem> {
    let mut run = PolicyRun::new(input, context);
    run.note_namespaces(
        plan.steps
            .iter()
            .zip(&manifests)
            .filter_map(|(step, manifest)| Some((&step.key, manifest.as_ref()?))),
    );
    for (step, manifest) in plan.steps.iter().zip(manifests) {
        let key = &step.key;
        if let Some(patch) = step.patch()
            && let Some((target, patched)) = patch.target.as_ref().zip(patch.patched.clone())
        {
            run.validate(&target.key, patched, target.value())?;
        }
        // A `once` child that has succeeded and no longer exists is not written again, so it is not judged.
        let is_done_and_gone = step.success.is_some() && step.existing.is_none();
        let Some(manifest) = manifest.filter(|_| !is_done_and_gone) else {
            continue;
        };
        // A replacement is judged as the create that it will be, before the old child is deleted for it.
        let old = context
            .family
            .get(key)
            .filter(|_| !step.creates())
            .map_or(Value::Null, |(object, _)| object.value());
        run.validate(key, manifest, old)?;
    }
    Ok(run.outcome)
}

struct PolicyRun<'a> {
    input: &'a DecisionInput,
    context: PlanContext<'a>,
    /// The Namespaces of the answer, which may not exist yet.
    namespaces: Vec<Value>,
    outcome: PolicyOutcome,
}

impl<'a> PolicyRun<'a> {
    fn new(input: &'a DecisionInput, context: PlanContext<'a>) -> Self {
        Self {
            input,
            context,
            namespaces: Vec::new(),
            outcome: PolicyOutcome::default(),
        }
    }

    fn policies(&self) -> impl Iterator<Item = &'a Policy> + use<'a> {
        let all = self.input.policies.all.iter().map(|policy| &**policy);
        all.filter(|policy| policy.spec.applies_to.contains(&AppliesTo::Children))
    }

    /// Remembers the Namespaces among the answer's children, for [`Self::namespace_matches`].
    fn note_namespaces<'m>(&mut self, manifests: impl Iterator<Item = (&'m ObjectKey, &'m Value)>) {
        self.namespaces = manifests
            .filter(|(key, _)| key.kind.is_namespace())
            .map(|(_, value)| value.clone())
            .collect();
    }

    fn review(&self, key: &ObjectKey, manifest: Value, old: Value) -> Review {
        let user = oarlock_core::model::marks::field_manager(&self.context.grant.controller);
        Review::of_write(
            key,
            &self.context.view.plural(&key.kind),
            manifest,
            old,
            &user,
        )
    }

    /// Fails if any policy denies writing `new` over `old`.
    fn validate(&mut self, key: &ObjectKey, new: Value, old: Value) -> Result<(), Problem> {
        let review = self.review(key, new, old);
        for policy in self.policies() {
            if let Some(judgement) = self.judge(policy, key, &review, Round::Validating) {
                self.enforce(key, judgement)?;
            }
        }
        Ok(())
    }

    /// Returns `None` if the policy does not apply to this child.
    fn judge(
        &mut self,
        policy: &Policy,
        key: &ObjectKey,
        review: &Review,
        round: Round,
    ) -> Option<Judgement> {
        let matches = &policy.spec.matches;
        let fits = match round {
            Round::Mutating => review.fits(matches, &WRITES),
            Round::Validating => policy.fits(review, &[review.operation()]),
        };
        if !fits {
            return None;
        }
        let selector = Selector::from(&matches.namespace_selector);
        // A Namespace's labels can change while the children and the policies stay the same.
        self.outcome.is_unrepeatable |= !selector.is_empty();
        if !self.namespace_matches(key, &selector) {
            return None;
        }

        let judgement = policy.judge(review, self.input.now, self.input.seed);
        self.outcome.is_unrepeatable |= !judgement.is_repeatable();
        policy.record(review, &judgement, round);
        Some(judgement)
    }

    /// Whether the child's namespace matches a policy's `namespaceSelector`, with its labels as they
    /// are now or as this answer sets them. A namespace that is not known yet matches.
    fn namespace_matches(&self, key: &ObjectKey, selector: &Selector) -> bool {
        let name = key.default_namespace();
        if selector.is_empty() || name.is_empty() {
            return true;
        }
        let live = self
            .input
            .policies
            .namespaces
            .read(&Query::Get(ObjectKey::of_namespace(name)))
            .pop();
        let answered_matches = self
            .namespaces
            .iter()
            .find(|namespace| namespace["metadata"]["name"] == name)
            .map(|namespace| {
                let mut labels = namespace["metadata"]["labels"]
                    .as_object()
                    .cloned()
                    .unwrap_or_default();
                labels.insert("kubernetes.io/metadata.name".into(), name.into());
                has_labels(&json!({"metadata": {"labels": labels}}), selector)
            });
        match (live.map(|live| live.matches(selector)), answered_matches) {
            (None, None) => true,
            (by_live, by_answer) => by_live == Some(true) || by_answer == Some(true),
        }
    }

    /// Turns a denial into an error, and keeps warnings as events.
    fn enforce(&mut self, key: &ObjectKey, judgement: Judgement) -> Result<(), Problem> {
        if let Some(problem) = judgement.read_failure {
            return Err(problem);
        }
        if judgement.denies() {
            let message = format!(
                "{key} is denied by the policy {}",
                text::some_of(judgement.messages(RuleAction::Deny))
            );
            return Err(Problem {
                retry: judgement.failed,
                ..Problem::stalled(reason::POLICY_DENIED, message)
            });
        }
        let warnings = judgement.messages(RuleAction::Warn);
        if !warnings.is_empty() && self.outcome.events.len() < MOST_WARNINGS {
            let message = format!("{key}: the policy {}", text::some_of(warnings));
            self.outcome.events.push(Event {
                warning: true,
                reason: POLICY_WARNING.into(),
                message,
            });
        }
        Ok(())
    }
}
