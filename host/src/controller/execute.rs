//! Makes the writes of one plan. Each is conditional on what the plan was made from.

use std::sync::Arc;

use futures::StreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::fleet::{Fleet, Setup};
use crate::{
    cluster::{ApiError, Patch, Resource},
    model::{Object, ObjectKey, Problem, marks, reason},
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
    namespace_terminating: bool,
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
    pub(super) parent_confirmed: OnceCell<bool>,
}

impl<'a> Executor<'a> {
    pub fn new(fleet: &'a Fleet, setup: &'a Setup, parent: Object) -> Self {
        let manager = marks::field_manager(&fleet.name);
        Self { fleet, setup, parent, manager, outcome: Mutex::default(), parent_confirmed: OnceCell::new() }
    }

    pub async fn execute(&mut self, plan: &Plan, stage: Stage) -> Result<(), Failed> {
        if plan.add_finalizer {
            let mut finalizers = self.parent.finalizers.to_vec();
            finalizers.push(marks::finalizer(&self.fleet.name).into());
            self.patch_parent(json!({"finalizers": finalizers})).await?;
        }
        let deleted = self.delete_all(&plan.deletes).await;
        let mut whole = self.take_steps(&plan.steps).await && deleted;
        if whole && plan.may_prune() {
            whole = self.delete_all(&plan.prunes).await;
        }
        let mut edit = plan.edit.clone();
        if stage == Stage::Finalize && self.outcome.get_mut().namespace_terminating {
            tracing::warn!(
                "clean-up is skipped: its children cannot be created in a namespace that is being deleted"
            );
            self.outcome.get_mut().failures.clear();
            edit.record_done(&self.fleet.name, &self.parent);
        } else if !whole {
            edit.remove_finalizer = false;
            edit.annotations.remove(&marks::finalizer(&self.fleet.name));
        }
        if edit != ParentEdit::default() && !self.outcome.get_mut().stale {
            self.patch_parent(edit_of(&edit, &self.parent, &self.fleet.name)).await?;
        }
        if plan.delete_parent {
            self.delete_as(&self.setup.resource, &self.parent).await?;
        }
        Ok(())
    }

    /// In waves: each holds the steps whose needs the earlier waves have met.
    async fn take_steps(&self, steps: &[Step]) -> bool {
        let mut done: Vec<_> = steps.iter().map(|step| (!step.acts()).then_some(true)).collect();
        loop {
            let is_due = |index: &usize| {
                done[*index].is_none() && steps[*index].needs.iter().all(|need| done[*need] == Some(true))
            };
            let wave: Vec<_> = (0..steps.len()).filter(is_due).collect();
            if wave.is_empty() {
                return done.iter().all(|done| *done == Some(true));
            }
            let take = |index: usize| async move { (index, self.take_step(&steps[index]).await.is_ok()) };
            let ended: Vec<_> =
                futures::stream::iter(wave).map(take).buffer_unordered(AT_ONCE).collect().await;
            ended.into_iter().for_each(|(index, succeeded)| done[index] = Some(succeeded));
        }
    }

    async fn take_step(&self, step: &Step) -> Result<(), Failed> {
        let _turn = self.fleet.writes.acquire().await;
        let mut existing = step.existing.clone();
        if let Some((claim, object)) = step.claim.zip(existing.as_ref()) {
            existing = Some(self.claim(step, claim, object).await?);
        }
        let Some((write, manifest)) = step.due().zip(step.manifest.as_ref()) else { return Ok(()) };
        let resource = self.resource(&step.key, manifest["apiVersion"].as_str().unwrap_or_default()).await?;
        tracing::debug!(child = %step.key, "{write:?}");
        if let (Write::Recreate, Some(old)) = (write, &existing) {
            return match self.setup.api.create(&resource, manifest, true).await {
                // A quota counts the old one too.
                Err(error) if !error.is_conflict() && !error.message.contains("exceeded quota") => {
                    Err(self.failed(&step.key, "recreated", &error))
                }
                _ => self.delete_as(&resource, old).await,
            };
        }
        let manifest = conditional(manifest, existing.as_ref());
        let reply = self.setup.api.patch(&resource, &step.key, &self.manager, Patch::Apply(&manifest)).await;
        let reply = self.parse(&step.key, if existing.is_some() { "changed" } else { "created" }, reply)?;
        self.learn(reply.into_applied(), existing.as_ref());
        Ok(())
    }

    async fn delete_all(&self, children: &[Object]) -> bool {
        let delete = async |child: &Object| {
            let _turn = self.fleet.writes.acquire().await;
            tracing::debug!(child = %child.key, "Delete");
            self.delete_as(&*self.resource(&child.key, &child.api_version).await?, child).await
        };
        let deletes: Vec<_> = children.iter().map(delete).collect();
        futures::stream::iter(deletes)
            .buffer_unordered(AT_ONCE)
            .fold(true, |all, one| std::future::ready(all && one.is_ok()))
            .await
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

    async fn patch_parent(&mut self, mut metadata: Value) -> Result<(), Failed> {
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
        let unreadable = |error| ApiError { code: 0, message: format!("the reply is malformed: {error}") };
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
        outcome.namespace_terminating |= error.is_namespace_terminating();
        outcome.doubts.extend(error.is_ambiguous().then(|| key.clone()));
        let problem = Problem::waiting(reason::APPLY_FAILED, format!("{key} cannot be {verb}: {error}"));
        outcome.failures.push(Problem { stalled: error.is_permanent(), ..problem.retried() });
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
