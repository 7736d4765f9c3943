//! Makes the writes of one plan. Each is conditional on what the plan was made from.

use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::fleet::{Fleet, Setup};
use crate::{
    cluster::{ApiError, Patch, Resource},
    model::{Object, ObjectKey, Problem, marks, reason, text},
    plan::{ParentEdit, Plan, Stage, Step, Write},
};

const AT_ONCE: usize = 32;

/// How the writes went.
#[derive(Default)]
pub struct Outcome {
    pub failures: Vec<Problem>,
    /// A write found that what the plan was made from is out of date.
    pub stale: bool,
    pub doubts: Vec<ObjectKey>,
    /// Each object that a write changed, with its new version unless it is gone.
    pub changed: Vec<(ObjectKey, Option<u64>)>,
    /// A write was refused in a way that is permanent only if it lasts.
    pub was_refused: bool,
    /// The failures of writes into a namespace that is being deleted.
    in_terminating_namespace: Vec<(ObjectKey, Problem)>,
}

/// The cause is in the [`Outcome`].
pub struct Failed;

pub struct Executor<'a> {
    pub fleet: &'a Fleet,
    pub setup: &'a Setup,
    /// As the last reply showed it.
    pub parent: Object,
    pub manager: String,
    pub outcome: Mutex<Outcome>,
    /// Refusals have gone on for long enough to count as permanent.
    pub is_out_of_patience: bool,
    /// The plan is for a parent that was seen to go.
    pub parent_is_gone: bool,
    pub(super) parent_confirmed: OnceCell<bool>,
    may_delete: OnceCell<bool>,
}

impl<'a> Executor<'a> {
    pub fn new(fleet: &'a Fleet, setup: &'a Setup, parent: Object) -> Self {
        let manager = marks::field_manager(&fleet.name);
        Self {
            fleet,
            setup,
            parent,
            manager,
            outcome: Mutex::default(),
            is_out_of_patience: false,
            parent_is_gone: false,
            parent_confirmed: OnceCell::new(),
            may_delete: OnceCell::new(),
        }
    }

    pub async fn execute(&mut self, plan: &Plan, stage: Stage) -> Result<(), Failed> {
        if plan.add_finalizer {
            let mut finalizers = self.parent.finalizers.to_vec();
            finalizers.push(marks::finalizer(&self.fleet.name).into());
            self.patch_parent(json!({"finalizers": finalizers})).await?;
        }
        let deleted = self.delete_all(&plan.deletes).await;
        let mut whole = self.take_steps(plan).await && deleted;
        if whole {
            whole = self.delete_all(&plan.due_prunes()).await;
        }

        let mut edit = plan.edit.clone();
        let impossible = self.give_up_impossible(plan);
        let gives_up =
            stage == Stage::Finalize && !impossible.is_empty() && plan.is_done_without(&impossible);
        if gives_up {
            edit.record_done(&self.fleet.name, &self.parent);
        } else if !whole {
            edit.remove_finalizer = false;
            edit.annotations.remove(&marks::finalizer(&self.fleet.name));
        }
        if edit != ParentEdit::default() && !self.outcome.get_mut().stale {
            let records_success = edit.annotations.contains_key(&marks::once(&self.fleet.name));
            let edited = self.patch_parent(edit_of(&edit, &self.parent, &self.fleet.name)).await;
            if edited.is_err()
                && records_success
                && self.setup.grant.decorates()
                && let Some(failure) = self.outcome.get_mut().failures.last_mut()
            {
                failure.message.push_str("; the option once keeps its record there, so add once.oarlock.dev/* to allowAnnotations and load the plugin again");
            }
            edited?;
            if gives_up {
                let children = text::some_of(&impossible);
                let cause = format!(
                    "{} cannot have {children} in a namespace that is being deleted",
                    self.parent.key
                );
                self.fleet.report_skipped_cleanup(self.setup, &cause);
            }
        }
        if plan.delete_parent {
            self.delete_as(&self.setup.resource, &self.parent).await?;
        }
        Ok(())
    }

    /// The clean-up children that can never be created. They stop counting as failures.
    fn give_up_impossible(&mut self, plan: &Plan) -> Vec<ObjectKey> {
        let outcome = self.outcome.get_mut();
        let refused = std::mem::take(&mut outcome.in_terminating_namespace).into_iter();
        let (keys, failures): (Vec<_>, Vec<_>) =
            refused.filter(|(key, _)| plan.dispensable.contains(key)).unzip();
        outcome.failures.retain(|failure| !failures.contains(failure));
        keys
    }

    /// In waves: each holds the steps whose needs the earlier waves have met.
    async fn take_steps(&self, plan: &Plan) -> bool {
        let steps = &plan.steps;
        let mut done: Vec<_> = steps.iter().map(|step| (!step.acts()).then_some(true)).collect();
        loop {
            let is_due = |index: &usize| {
                done[*index].is_none() && steps[*index].needs.iter().all(|need| done[*need] == Some(true))
            };
            let wave: Vec<_> = (0..steps.len()).filter(is_due).collect();
            if wave.is_empty() {
                return done.iter().all(|done| *done == Some(true));
            }
            let take =
                |index: usize| async move { (index, self.take_step(plan, &steps[index]).await.is_ok()) };
            let ended: Vec<_> =
                futures::stream::iter(wave).map(take).buffer_unordered(AT_ONCE).collect().await;
            ended.into_iter().for_each(|(index, succeeded)| done[index] = Some(succeeded));
        }
    }

    async fn take_step(&self, plan: &Plan, step: &Step) -> Result<(), Failed> {
        let _turn = self.fleet.writes.acquire().await;
        let mut existing = step.existing.clone();
        if let Some((claim, object)) = step.claim.zip(existing.as_ref()) {
            existing = Some(self.claim(step, claim, object).await?);
        }
        let Some((write, manifest)) = step.due().zip(step.manifest.as_ref()) else { return Ok(()) };
        let resource = self.resource(&step.key, manifest["apiVersion"].as_str().unwrap_or_default()).await?;
        tracing::debug!(child = %step.key, "{write:?}");
        match (write, &existing) {
            (Write::Recreate, Some(old)) => self.recreate(step, &resource, old).await,
            _ => self.apply(plan, step, &resource, existing.as_ref()).await,
        }
    }

    async fn delete_all(&self, children: &[Object]) -> bool {
        let delete = async |child: &Object| {
            let _turn = self.fleet.writes.acquire().await;
            self.delete_child(child).await
        };
        let deletes: Vec<_> = children.iter().map(delete).collect();
        futures::stream::iter(deletes)
            .buffer_unordered(AT_ONCE)
            .fold(true, |all, one| std::future::ready(all && one.is_ok()))
            .await
    }

    pub(super) async fn delete_child(&self, child: &Object) -> Result<(), Failed> {
        if !*self.may_delete.get_or_init(|| self.is_parent_as_planned()).await {
            return Err(Failed);
        }
        tracing::debug!(child = %child.key, "Delete");
        self.delete_as(&*self.resource(&child.key, &child.api_version).await?, child).await
    }

    /// A delete cannot be taken back, so it does not rest on the cache's word for what the parent wants.
    async fn is_parent_as_planned(&self) -> bool {
        if !self.parent_is_gone {
            return self.read_as_seen(&self.setup.resource, &self.parent).await.is_ok();
        }
        match self.setup.api.get(&self.setup.resource, &self.parent.key).await {
            Ok(None) => return true,
            Ok(Some(_)) => self.is_stale(&self.parent.key),
            Err(error) => self.failed(&self.parent.key, "read", &error),
        };
        false
    }

    /// The live object with its managedFields. It fails unless that is the version that was `seen`.
    pub(super) async fn read_as_seen(&self, resource: &Resource, seen: &Object) -> Result<Value, Failed> {
        let key = &seen.key;
        let live =
            self.setup.api.get(resource, key).await.map_err(|error| self.failed(key, "read", &error))?;
        let is_as_seen = |live: &Value| {
            live["metadata"]["uid"] == *seen.uid
                && live["metadata"]["resourceVersion"] == seen.version.to_string()
        };
        live.filter(is_as_seen).ok_or_else(|| self.is_stale(key))
    }

    async fn delete_as(&self, resource: &Resource, object: &Object) -> Result<(), Failed> {
        match self.setup.api.delete(resource, &object.key, Some(object)).await.transpose() {
            Some(reply) => self.learn(self.parse(&object.key, "deleted", reply)?, Some(object)),
            None => {
                self.setup.caches.forget(object);
                self.outcome.lock().changed.push((object.key.clone(), None));
            }
        }
        Ok(())
    }

    pub async fn patch_parent(&mut self, mut metadata: Value) -> Result<(), Failed> {
        metadata["resourceVersion"] = self.parent.version.to_string().into();
        let (setup, key, patch) = (self.setup, &self.parent.key, json!({"metadata": metadata}));
        let reply = setup.api.patch(&setup.resource, key, &self.manager, Patch::Merge(&patch)).await;
        let reply = self.parse(key, "changed", reply)?;
        self.learn_parent(reply);
        Ok(())
    }

    pub fn learn_parent(&mut self, reply: Object) {
        self.learn(reply.clone(), Some(&self.parent));
        self.parent = reply;
    }

    pub(super) fn learn(&self, reply: Object, before: Option<&Object>) {
        let is_held = self.setup.caches.learn(&reply);
        let mut outcome = self.outcome.lock();
        // It was written in another version than the one that is watched.
        if !is_held && reply.key != self.parent.key {
            outcome.doubts.push(reply.key.clone());
        }
        if before.is_none_or(|before| before.version != reply.version) {
            outcome.changed.push((reply.key.clone(), Some(reply.version)));
        }
    }

    pub(super) async fn resource(&self, key: &ObjectKey, api_version: &str) -> Result<Arc<Resource>, Failed> {
        let cache = self.setup.caches.children(&key.kind);
        // Nothing is written that is not watched, or the next pass would not see it.
        let found = match cache.and_then(|cache| cache.resource()) {
            Some(watched) if watched.api_version == api_version => Ok(Some(watched)),
            Some(_) => self.setup.api.find(api_version, &key.kind.kind).await,
            None => Ok(None),
        };
        let found = found.map_err(|error| self.failed(key, "written", &error))?;
        found.filter(|resource| resource.namespaced != key.namespace.is_empty()).ok_or_else(|| {
            cache.inspect(|cache| cache.hurry());
            let kind = &key.kind.kind;
            let message = format!("{key} cannot be written: the cluster serves no {kind} in {api_version}; check the spelling, or install its CRD");
            self.outcome.lock().failures.push(Problem::waiting(reason::APPLY_FAILED, message).retried());
            Failed
        })
    }

    pub fn parse(
        &self,
        key: &ObjectKey,
        verb: &str,
        reply: Result<Value, ApiError>,
    ) -> Result<Object, Failed> {
        let unreadable = |error| ApiError::new(0, format!("the reply is malformed: {error}"));
        reply
            .and_then(|reply| Object::parse(reply).map_err(unreadable))
            .map_err(|error| self.failed(key, verb, &error))
    }

    pub(super) fn is_stale(&self, key: &ObjectKey) -> Failed {
        let mut outcome = self.outcome.lock();
        outcome.stale = true;
        outcome.doubts.push(key.clone());
        Failed
    }

    pub(super) fn failed(&self, key: &ObjectKey, verb: &str, error: &ApiError) -> Failed {
        if error.is_conflict() || (error.is_not_found() && *key == self.parent.key) {
            return self.is_stale(key);
        }
        let mut outcome = self.outcome.lock();
        outcome.was_refused |= error.is_permanent_if_it_lasts();
        outcome.doubts.extend(error.is_ambiguous().then(|| key.clone()));
        let problem = Problem {
            stalled: error.is_permanent() || (error.is_permanent_if_it_lasts() && self.is_out_of_patience),
            ..Problem::waiting(reason::APPLY_FAILED, format!("{key} cannot be {verb}: {error}")).retried()
        };
        if error.is_namespace_terminating() {
            outcome.in_terminating_namespace.push((key.clone(), problem.clone()));
        }
        outcome.failures.push(problem);
        Failed
    }
}

/// The manifest, such that applying it fails unless the object is as it was seen, or absent.
pub(super) fn conditional(manifest: &Value, seen: Option<&Object>) -> Value {
    let mut manifest = manifest.clone();
    // No object has the first version, and a create ignores it.
    manifest["metadata"]["resourceVersion"] = seen.map_or(1, |seen| seen.version).to_string().into();
    if let Some(seen) = seen {
        manifest["metadata"]["uid"] = (*seen.uid).into();
    }
    manifest
}

/// The edit as a merge patch of the metadata.
pub(super) fn edit_of(edit: &ParentEdit, parent: &Object, controller: &str) -> Value {
    let mut metadata = json!({"labels": edit.labels, "annotations": edit.annotations});
    if edit.remove_finalizer {
        let finalizer = marks::finalizer(controller);
        metadata["finalizers"] =
            json!(parent.finalizers.iter().filter(|name| ***name != *finalizer).collect::<Vec<_>>());
    }
    metadata
}
