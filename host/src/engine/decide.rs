//! Decides what to do about one parent.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serde_json::Value;

use super::{Policies, Revision, policing};
use crate::{
    api::Limits,
    model::{Answer, Body, Event, Grant, LogLine, Mask, Object, Problem, Query, Reads, View, text},
    plan::{self, Family, Plan, Scene, Stage, status},
    sandbox::{Call, Usage},
};

#[derive(Clone)]
pub struct Question {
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
}

pub struct Decision {
    pub stage: Stage,
    /// After a problem, no child is changed.
    pub plan: Result<Plan, Problem>,
    pub events: Vec<Event>,
    pub requeue_after: Option<Duration>,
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
pub fn decide(question: &Question) -> Decision {
    let Question { grant, parent, view, revision, .. } = question;
    let family = Family::of(parent, grant, &**view);
    let (finalizes, budget) = (revision.plugin.finalizes(), question.limits.children);
    let scene = Scene { grant, parent, family: &family, view: &**view, finalizes, budget };
    let mut decision = Decision {
        stage: Stage::of(scene),
        plan: Ok(Plan::default()),
        events: Vec::new(),
        requeue_after: None,
        queries: HashSet::new(),
        seen: Vec::new(),
        log: Vec::new(),
        usage: None,
        mask: Mask::default(),
        now: question.now,
    };
    match decision.stage {
        Stage::Ignore => {}
        Stage::Release => decision.plan = Ok(Plan::release(scene)),
        Stage::Dismantle => decision.plan = Ok(Plan::dismantle(scene)),
        Stage::Serve | Stage::Finalize => {
            decision.plan = decision.ask(question, scene);
            decision.hide_secrets();
        }
    }
    decision
}

impl Decision {
    fn ask(&mut self, question: &Question, scene: Scene<'_>) -> Result<Plan, Problem> {
        let Question { grant, parent, view, revision, limits, now, seed, resync, .. } = question;
        let reads = Reads::new(
            view.clone(),
            grant.clone(),
            scene.family.home.clone(),
            parent.key.default_namespace(),
        );
        let call = Call { config: revision.config.clone(), limits: *limits, now: *now, seed: *seed, reads };
        let finalizing = self.stage == Stage::Finalize;
        let ran = revision.plugin.answer(call, parent, scene.family.members().cloned().collect(), finalizing);

        let seen = ran.reads.seen.values().chain(scene.family.members()).chain([parent]);
        seen.filter(|object| object.key.kind.is_secret()).for_each(|secret| self.mask.learn(&secret.value()));
        (self.queries, self.log, self.usage) = (ran.reads.queries, ran.log, Some(ran.usage));
        self.seen = ran.reads.seen.into_values().collect();
        let mut answer = ran.result?;
        self.learn_written_secrets(&answer);
        let (mut events, requeue_after) = (std::mem::take(&mut answer.events), answer.requeue_after);
        events.extend(policing::mutate(&mut answer, question, scene)?);
        let checked = plan::check(answer, scene)?;
        events.extend(policing::validate(&checked, question, scene)?);
        (self.events, self.requeue_after) = (events, requeue_after);
        Ok(if finalizing { Plan::finalize(checked, scene) } else { Plan::serve(checked, scene, *resync) })
    }

    fn learn_written_secrets(&mut self, answer: &Answer) {
        for child in &answer.children {
            if let Body::Manifest(json) = &child.body
                && json.contains("\"Secret\"")
            {
                self.mask.learn(&serde_json::from_str(json).unwrap_or_default());
            }
        }
    }

    fn hide_secrets(&mut self) {
        let events = self.events.iter_mut().flat_map(|event| [&mut event.reason, &mut event.message]);
        let problem = self.plan.as_mut().err().map(|problem| &mut problem.message);
        for words in self.log.iter_mut().map(|line| &mut line.text).chain(events).chain(problem) {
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
        Some(obstacle)
    }

    /// The status that the parent should have, given the one that it has.
    pub fn status(&self, old: &Value, parent: &Object, obstacle: Option<&Problem>) -> Value {
        let nothing = status::Said::default();
        let said = self.plan.as_ref().map_or(&nothing, |plan| &plan.said);
        status::compose(old, parent.generation, said, obstacle, &self.mask, self.now)
    }
}
