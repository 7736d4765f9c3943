//! Decides what to do about one parent.

use std::{collections::HashSet, sync::Arc, time::Duration};

use oarlock_core::{
    api::Limits,
    children,
    children::{
        Conclusion, Family, Memory, Plan, PlanContext, Stage, decoration, records::WantedRecord,
    },
    guest::Usage,
    model::{
        Body, Event, Grant, HttpReads, LogLine, Mask, Object, Outside, Problem, Query, ReadLog,
        Reads, Recorded, Request, View, text,
    },
    rollout::versions::NamedVersion,
};

use crate::{
    Converter, Memo, Policies, Reuse, Revision, Settled, Trial, delete_gate,
    delete_gate::DeleteGate, externals, policing, presentation::present, reuse,
};

/// Everything that a decision depends on.
#[derive(Clone)]
pub struct DecisionInput {
    pub revision: Revision,
    pub policies: Policies,
    pub grant: Arc<Grant>,
    pub limits: Limits,
    pub parent: Object,
    pub view: Arc<dyn View>,
    pub outside: Arc<dyn Outside>,
    pub now: jiff::Timestamp,
    /// Makes the plugin's random bytes repeatable.
    pub seed: Option<u64>,
    /// Whether to apply unchanged children too, as a periodic resync does.
    pub resync: bool,
    pub memory: Memory,
    pub converter: Converter,
    /// See [`CrdStatus::without_defaults`](oarlock_core::api::CrdStatus::without_defaults).
    pub without_defaults: Arc<[String]>,
    /// Extra checks of the parent. Set if the revision is a candidate in a rollout or a rehearsal.
    pub trial: Option<Trial>,
    pub gate: DeleteGate,
    /// The version that the parent names. The `reconcile` of a revision of another version is not called.
    pub named_version: Option<NamedVersion>,
    /// Lets the parent's last answer be reused. If `None`, the plugin is always called.
    pub reuse: Option<Reuse>,
}

impl DecisionInput {
    /// The input for a parent with no policies, no rollout and nothing remembered.
    pub fn new(
        revision: Revision,
        grant: Arc<Grant>,
        parent: Object,
        view: Arc<dyn View>,
        now: jiff::Timestamp,
    ) -> Self {
        Self {
            revision,
            policies: Policies::default(),
            grant,
            limits: Limits::default(),
            parent,
            view,
            outside: Arc::new(Recorded::default()),
            now,
            seed: None,
            resync: false,
            memory: Memory::default(),
            converter: Converter::Unused,
            without_defaults: Arc::default(),
            trial: None,
            gate: DeleteGate::default(),
            named_version: None,
            reuse: None,
        }
    }

    /// Why `revision` may not serve the parent, if the parent names another version.
    pub fn version_obstacle(&self, revision: &Revision) -> Option<&Problem> {
        let named = self.named_version.as_ref()?;
        (*named.version != *revision.version()).then_some(&named.obstacle)
    }

    /// Whether the plugin is shown the parent with the defaults of its own CRD.
    pub(crate) fn applies_defaults(&self) -> bool {
        !self
            .without_defaults
            .iter()
            .any(|it| **it == *self.revision.id)
    }

    pub(crate) fn new_reads(&self, family: &Family) -> Reads {
        let mut reads = Reads::new(
            self.view.clone(),
            self.grant.clone(),
            family.own_namespaces.clone(),
            self.parent.key.default_namespace(),
        );
        reads.http = Some(HttpReads::new(
            self.outside.clone(),
            self.parent.key.clone(),
        ));
        reads
    }
}

/// What to write for one parent, and what the plugin read and logged on the way.
pub struct Decision {
    pub stage: Stage,
    /// What to write. If it is an error, no child may be changed.
    pub plan: Result<Plan, Problem>,
    /// The objects whose deletion waits for `oarlock prune`.
    pub held: Vec<Object>,
    pub events: Vec<Event>,
    pub requeue_after: Option<Duration>,
    /// After this long the decision may differ though nothing has changed, as when a child's grace period ends.
    pub expires_in: Option<Duration>,
    /// The reads on which the decision depends.
    pub queries: HashSet<Query>,
    /// What those reads gave the plugin.
    pub seen: Vec<Object>,
    /// The objects that the answer patches.
    pub targets: Vec<Object>,
    /// The reads of endpoints on which the decision depends.
    pub http: Option<HttpReads>,
    pub log: Vec<LogLine>,
    /// `None` if the plugin was not called.
    pub usage: Option<Usage>,
    /// For the [`Reuse`] of the parent's next decision.
    pub memo: Option<Memo>,
    /// Lets later decisions be skipped. Keep it only if the parent's status needs no write either.
    pub settled: Option<Settled>,
    /// The plugin's reads of other objects. `None` if the decision cannot be repeated from them, as
    /// when the plugin or a policy has read the clock.
    read_log: Option<ReadLog>,
    /// The values of Secrets that must not be shown. They are already hidden in the plan's error,
    /// the events and the log.
    pub mask: Mask,
    pub now: jiff::Timestamp,
}

/// Decides what to do about `input.parent`. It writes nothing, and blocks while plugins run.
pub fn decide(input: &DecisionInput) -> Decision {
    let mut decision = decide_once(input);
    let mut rounds = 1;
    while let Some(http) = decision.http.as_ref().filter(|it| !it.awaited.is_empty()) {
        if rounds == HttpReads::MOST_ROUNDS {
            decision.plan = Err(HttpReads::too_many_rounds());
            break;
        }
        if !input.outside.wait_for(&http.awaited) {
            break;
        }
        decision = decide_once(input);
        rounds += 1;
    }
    decision
}

/// Decides with the replies that have arrived so far.
fn decide_once(input: &DecisionInput) -> Decision {
    let DecisionInput {
        grant,
        parent,
        view,
        revision,
        ..
    } = input;
    // Adjust the health of the children in `family`. A child in its grace period counts as waiting, and a workload
    // whose Pods have been listed gets the health that those Pods show.
    let mut family = Family::of(parent, grant, &**view);
    let grace_ends = family.allow_grace(&**view, input.now);
    family.take_health(&input.memory.health);

    let context = PlanContext {
        grant,
        parent,
        family: &family,
        view: &**view,
        outside: &*input.outside,
        now: input.now,
        memory: &input.memory,
        released: &input.gate.released,
        finalizes: revision.plugin.finalizes(),
        root_budget: input.limits.children,
    };
    let mut decision = Decision {
        stage: Stage::of(context),
        plan: Ok(Plan::default()),
        held: Vec::new(),
        events: Vec::new(),
        requeue_after: None,
        expires_in: grace_ends.map(|end| end.duration_since(input.now).unsigned_abs()),
        queries: HashSet::new(),
        seen: Vec::new(),
        targets: Vec::new(),
        http: None,
        log: Vec::new(),
        usage: None,
        memo: None,
        settled: None,
        read_log: None,
        mask: Mask::default(),
        now: input.now,
    };
    match (decision.stage, input.version_obstacle(revision)) {
        (Stage::Ignore, _) => {}
        (Stage::Release, _) => decision.plan = Ok(Plan::release(context)),
        (Stage::Dismantle, _) => decision.plan = Ok(Plan::dismantle(context)),
        (Stage::Serve, Some(obstacle)) => decision.plan = Err(obstacle.clone()),
        (Stage::Serve | Stage::Finalize, version_obstacle) => {
            decision.plan = decision.call_plugin_and_plan(input, context);
            if version_obstacle.is_some() {
                decision.skip_stalled_finalize(context);
            }
            decision.hide_secrets(context);
        }
    }
    if let Ok(plan) = &decision.plan {
        decision.held = plan.held.clone();
        let of_records = plan
            .steps
            .iter()
            .filter_map(|it| it.record.as_ref()?.look_again_in);
        decision.expires_in = of_records.chain(decision.expires_in).min();
    }
    // Only a running host keeps the evidence that a parent is settled.
    if input.reuse.as_ref().is_some_and(|it| it.settings.is_some())
        && let Some(plugin_reads) = decision.read_log.take()
    {
        decision.settled = Settled::of(&decision, input, plugin_reads);
    }
    decision
}

impl Decision {
    /// Calls the plugin, runs the policies on its answer, and plans. What the call read and logged
    /// is kept in `self` even if it fails, so that the parent is tried again when a read changes.
    fn call_plugin_and_plan(
        &mut self,
        input: &DecisionInput,
        context: PlanContext<'_>,
    ) -> Result<Plan, Problem> {
        let DecisionInput {
            grant,
            parent,
            resync,
            ..
        } = input;
        let finalizing = self.stage == Stage::Finalize;
        let presented = present(input, finalizing)?;
        let children = context.family.members().cloned().collect();
        let request = Request::new(presented.parent.clone(), children);
        let new_reads = || input.new_reads(context.family);
        let mut called = reuse::answer(input, request, finalizing, new_reads);
        if let Ok(answer) = &mut called.result {
            externals::look_before_claiming(answer, &mut called.reads, context);
        }
        self.http = called.reads.http;

        self.queries = called.reads.queries;
        self.seen = called.reads.seen.into_values().collect();
        self.log = called.log;
        self.usage = called.usage;
        let is_secret = |object: &&Object| object.key.kind.is_secret();
        for read in self.seen.iter().chain([parent]).filter(is_secret) {
            self.mask.learn_with_leaves(&read.value());
        }
        for child in context.family.members().filter(is_secret) {
            self.mask.learn(&child.value());
        }

        externals::learn_credentials(
            &mut self.mask,
            self.http.as_ref(),
            called.result.as_mut().ok(),
        );
        if let Some(http) = &self.http {
            // The plugin is called again when the replies are there, so this call has not happened for anyone else.
            if !http.awaited.is_empty() {
                self.log.clear();
                self.memo = input.reuse.as_ref().and_then(|it| it.memo.clone());
            }
            http.check()?;
        }

        let mut answer = called.result?;
        for child in &answer.children {
            if let Body::Manifest(json) = &child.body {
                self.learn_if_secret(json);
            }
        }
        let mut events = std::mem::take(&mut answer.events);
        let requeue_after = answer.requeue_after;
        let mutated = policing::mutate(&mut answer, input, context)?;
        events.extend(mutated.events);
        for json in answer
            .children
            .iter()
            .filter_map(|child| child.mutated.as_ref())
        {
            self.learn_if_secret(json);
        }
        let checked = children::check(answer, context)?;
        self.note_patches(&checked);
        let manifests = policing::to_validate(&checked, input);
        let mut plan = if finalizing {
            Plan::finalize(checked, context)
        } else {
            Plan::serve(checked, context, *resync)
        };
        presented.convert_status(&mut plan, input)?;
        let validated = policing::validate(manifests, &plan, input, context)?;
        events.extend(validated.events);
        if !finalizing {
            // If a new revision causes deletes that nobody has allowed, the whole plan is refused.
            self.held = delete_gate::deletes_to_hold(&plan, input, context);
            if !self.held.is_empty() {
                return Err(delete_gate::problem(input, &self.held));
            }
            events.extend(plan.rerun_warning());
            if let Some(attempt) = input.trial.as_ref().and_then(|it| it.attempt.as_ref()) {
                plan.mark_attempt(attempt, parent, &grant.controller);
            }
        }
        if grant.decorates() {
            events.extend(decoration::dropped_status_warning(
                &plan.plugin_status,
                grant,
            ));
        }

        // A PersistentVolumeClaim's readiness depends on its StorageClass, so the decision depends on that too.
        for step in &plan.steps {
            if let Some((query, _)) = &step.storage_class {
                self.queries.insert(query.clone());
            }
        }
        if !mutated.is_unrepeatable && !validated.is_unrepeatable {
            self.read_log = called.reads.log;
        }
        self.memo = called.memo;
        self.events = events;
        self.requeue_after = requeue_after;
        Ok(plan)
    }

    /// Makes the decision depend on the objects that it patches, and adds the values of those that are Secrets to the mask.
    fn note_patches(&mut self, checked: &children::Checked) {
        for child in &checked.children {
            let Some(WantedRecord::Patch(patch)) = &child.record else {
                continue;
            };
            self.queries.extend(patch.queries());
            if let Some(secret) = patch.target.as_ref().filter(|it| it.key.kind.is_secret()) {
                self.mask.learn(&secret.value());
                self.mask.learn(&patch.patched());
            }
            self.targets.extend(patch.target.clone());
        }
    }

    /// A parent that is deleted while it waits for a version is finalized by the revision that made its children. That
    /// revision may never understand the parent's spec, and the parent must go even then.
    fn skip_stalled_finalize(&mut self, context: PlanContext<'_>) {
        if let Err(problem) = &self.plan
            && problem.stalled
            && !problem.retry
        {
            self.events.push(Event {
                warning: true,
                reason: "CleanUpSkipped".into(),
                message: format!(
                    "no revision has the version that this parent names, and the one that last served it fails: {problem}"
                ),
            });
            self.plan = Ok(Plan::skip_finalize(context));
        }
    }

    /// Adds the manifest's values to the mask if it is a Secret. The text search avoids parsing most other manifests.
    fn learn_if_secret(&mut self, manifest: &str) {
        if manifest.contains("\"Secret\"") {
            self.mask
                .learn(&serde_json::from_str(manifest).unwrap_or_default());
        }
    }

    /// Masks the values of Secrets in the log, the events and the plan's error, and clips each of those texts. Also
    /// adds a warning event if the plugin's status holds such a value.
    fn hide_secrets(&mut self, context: PlanContext<'_>) {
        // The name of an object is no secret, even if a Secret holds it as a value.
        let existing = context
            .family
            .members()
            .chain(&self.seen)
            .chain([context.parent]);
        let existing_keys = existing.map(|object| &object.key);
        let steps = self.plan.iter().flat_map(|plan| &plan.steps);
        for key in existing_keys.chain(steps.map(|step| &step.key)) {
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
        let log = self.log.iter_mut().map(|line| &mut line.text);
        for words in log.chain(events).chain(problem) {
            self.mask.text(words);
            *words = text::clipped(words, 4096);
        }
    }

    pub fn conclusion(&self) -> Conclusion<'_> {
        Conclusion {
            stage: self.stage,
            plan: self.plan.as_ref(),
            mask: &self.mask,
            now: self.now,
        }
    }

    /// What would keep the parent from being ready if every write succeeded.
    pub fn obstacle(&self, parent: &Object) -> Option<Problem> {
        self.conclusion().obstacle(parent, &[], None)
    }
}
