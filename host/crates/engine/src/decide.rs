//! Decides what to do about one parent.

use std::{collections::HashSet, sync::Arc, time::Duration};

use oarlock_core::{
    api::Limits,
    guest::{Call, Usage},
    model::{Answer, Body, Event, Grant, LogLine, Mask, Object, Problem, Query, Reads, View, text},
    plan::{self, Family, Memory, Plan, PlanContext, SharedConditions, Stage, status},
};
use serde_json::Value;

use crate::{Policies, Revision, policing};

#[derive(Clone)]
pub struct DecisionInput {
    pub revision: Revision,
    pub policies: Policies,
    pub grant: Arc<Grant>,
    pub limits: Limits,
    pub parent: Object,
    pub view: Arc<dyn View>,
    pub now: jiff::Timestamp,
    /// Makes the plugin's random bytes repeatable.
    pub seed: Option<u64>,
    /// Apply unchanged children too.
    pub resync: bool,
    pub memory: Memory,
}

pub struct Decision {
    pub stage: Stage,
    /// After a problem, no child is changed.
    pub plan: Result<Plan, Problem>,
    pub events: Vec<Event>,
    pub requeue_after: Option<Duration>,
    /// After this long a child counts as ready or failed though nothing about it has changed.
    pub grace_ends_in: Option<Duration>,
    /// The reads on which the decision depends.
    pub queries: HashSet<Query>,
    /// What those reads gave the plugin.
    pub seen: Vec<Object>,
    pub log: Vec<LogLine>,
    pub usage: Option<Usage>,
    /// Already applied to the problem, the events and the log.
    pub mask: Mask,
    pub now: jiff::Timestamp,
}

/// Blocks while the plugin runs.
pub fn decide(input: &DecisionInput) -> Decision {
    let DecisionInput {
        grant,
        parent,
        view,
        revision,
        ..
    } = input;
    let mut family = Family::of(parent, grant, &**view);
    let grace_ends = family.allow_grace(&**view, input.now);
    let (finalizes, budget) = (revision.plugin.finalizes(), input.limits.children);
    let context = PlanContext {
        grant,
        parent,
        family: &family,
        view: &**view,
        memory: &input.memory,
        finalizes,
        budget,
    };
    let mut decision = Decision {
        stage: Stage::of(context),
        plan: Ok(Plan::default()),
        events: Vec::new(),
        requeue_after: None,
        grace_ends_in: grace_ends.map(|end| end.duration_since(input.now).unsigned_abs()),
        queries: HashSet::new(),
        seen: Vec::new(),
        log: Vec::new(),
        usage: None,
        mask: Mask::default(),
        now: input.now,
    };
    match decision.stage {
        Stage::Ignore => {}
        Stage::Release => decision.plan = Ok(Plan::release(context)),
        Stage::Dismantle => decision.plan = Ok(Plan::dismantle(context)),
        Stage::Serve | Stage::Finalize => {
            decision.plan = decision.ask(input, context);
            decision.hide_secrets(context);
        }
    }
    decision
}

impl Decision {
    fn ask(&mut self, input: &DecisionInput, context: PlanContext<'_>) -> Result<Plan, Problem> {
        let DecisionInput {
            grant,
            parent,
            view,
            revision,
            limits,
            now,
            seed,
            resync,
            ..
        } = input;
        let reads = Reads::new(
            view.clone(),
            grant.clone(),
            context.family.own_namespaces.clone(),
            parent.key.default_namespace(),
        );
        let call = Call {
            config: revision.config.clone(),
            limits: *limits,
            now: *now,
            seed: *seed,
            reads,
        };
        let finalizing = self.stage == Stage::Finalize;
        let ran = revision.plugin.answer(
            call,
            parent,
            context.family.members().cloned().collect(),
            finalizing,
        );

        let seen = ran
            .reads
            .seen
            .values()
            .chain(context.family.members())
            .chain([parent]);
        seen.filter(|object| object.key.kind.is_secret())
            .for_each(|secret| self.mask.learn(&secret.value()));
        (self.queries, self.log, self.usage) = (ran.reads.queries, ran.log, Some(ran.usage));
        self.seen = ran.reads.seen.into_values().collect();
        let mut answer = ran.result?;
        self.learn_written_secrets(&answer);
        let (mut events, requeue_after) =
            (std::mem::take(&mut answer.events), answer.requeue_after);
        events.extend(policing::mutate(&mut answer, input, context)?);
        let checked = plan::check(answer, context)?;
        let manifests = policing::to_validate(&checked, input);
        let plan = if finalizing {
            Plan::finalize(checked, context)
        } else {
            Plan::serve(checked, context, *resync)
        };
        events.extend(policing::validate(manifests, &plan, input, context)?);
        events.extend(plan.rerun_warning().filter(|_| !finalizing));
        self.queries.extend(
            plan.steps
                .iter()
                .filter_map(|step| Some(step.storage_class.clone()?.0)),
        );
        (self.events, self.requeue_after) = (events, requeue_after);
        Ok(plan)
    }

    fn learn_written_secrets(&mut self, answer: &Answer) {
        for child in &answer.children {
            if let Body::Manifest(json) = &child.body
                && json.contains("\"Secret\"")
            {
                self.mask
                    .learn(&serde_json::from_str(json).unwrap_or_default());
            }
        }
    }

    fn hide_secrets(&mut self, context: PlanContext<'_>) {
        let existing = context
            .family
            .members()
            .chain(&self.seen)
            .chain([context.parent])
            .map(|object| &object.key);
        for key in existing.chain(
            self.plan
                .iter()
                .flat_map(|plan| &plan.steps)
                .map(|step| &step.key),
        ) {
            self.mask.spare(&key.name);
            self.mask.spare(&key.namespace);
        }
        if let Ok(plan) = &self.plan
            && !self.mask.is_empty()
            && !context.grant.decorates()
        {
            let parts = text::some_of(plan.plugin_status.masked_parts(&self.mask));
            if !parts.is_empty() {
                let message = format!(
                    "{parts} holds a value of a Secret, which is stored as ***; keep it out of the status"
                );
                self.events.push(Event {
                    warning: true,
                    reason: "StatusMasked".into(),
                    message,
                });
            }
        }
        let events = self
            .events
            .iter_mut()
            .flat_map(|event| [&mut event.reason, &mut event.message]);
        let problem = self.plan.as_mut().err().map(|problem| &mut problem.message);
        for words in self
            .log
            .iter_mut()
            .map(|line| &mut line.text)
            .chain(events)
            .chain(problem)
        {
            self.mask.text(words);
            *words = text::clipped(words, 4096);
        }
    }

    /// What keeps the parent from being ready, given how this pass's writes went.
    pub fn obstacle(
        &self,
        parent: &Object,
        failures: &[Problem],
        contended: Option<Problem>,
    ) -> Option<Problem> {
        let mut obstacle = match &self.plan {
            Ok(plan) => status::obstacle(plan, parent, failures, contended)?,
            Err(problem) => problem.clone(),
        };
        // The API server quotes the values that it rejects.
        self.mask.text(&mut obstacle.message);
        obstacle.message = text::clipped(&obstacle.message, status::LONGEST_MESSAGE);
        Some(obstacle)
    }

    /// The status that the parent should have, given the one that it has.
    pub fn status(&self, old: &Value, parent: &Object, obstacle: Option<&Problem>) -> Value {
        let nothing = status::PluginStatus::default();
        self.status_with(
            self.plan
                .as_ref()
                .map_or(&nothing, |plan| &plan.plugin_status),
            old,
            parent,
            obstacle,
        )
    }

    /// The same, with `plugin_status` in place of what the plugin said.
    pub fn status_with(
        &self,
        plugin_status: &status::PluginStatus,
        old: &Value,
        parent: &Object,
        obstacle: Option<&Problem>,
    ) -> Value {
        let mut status = status::compose(
            old,
            parent.generation,
            plugin_status,
            obstacle,
            &self.mask,
            self.now,
        );
        SharedConditions::of(parent, old, plugin_status).add_to(&mut status, old);
        status
    }
}
