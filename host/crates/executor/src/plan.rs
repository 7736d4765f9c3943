//! Makes the writes of one plan, in order.

use futures::StreamExt;
use oarlock_core::{
    children::{ParentEdit, Plan, Stage, Step, Write},
    model::{Object, ObjectKey, Problem, marks, reason, text},
};
use serde_json::json;

use crate::{
    deletes::DeleteCause,
    executor::{Executor, Failed},
};

/// How many of one parent's children are written at once.
const CONCURRENT_WRITES: usize = 32;

impl Executor<'_> {
    /// Makes the plan's writes. Fails if the plan was stale, or a write to the parent has failed. The failures of
    /// children are only recorded.
    pub async fn execute(&mut self, plan: &Plan, stage: Stage) -> Result<(), Failed> {
        self.prepare_parent(plan).await?;

        let cause = match stage {
            Stage::Dismantle => DeleteCause::Teardown,
            _ => DeleteCause::Asked,
        };
        let deletes_succeeded = self.delete_all(&plan.deletes, cause).await;
        let unfinished = self.run_steps(plan).await;
        let deletes_and_prunes_succeeded =
            deletes_succeeded && self.prune_if_safe(plan, &unfinished).await;
        let all_succeeded = deletes_and_prunes_succeeded && unfinished.is_empty();
        if all_succeeded && plan.takes_over_parent {
            self.take_over_parent().await?;
        }
        self.edit_parent(plan, stage, all_succeeded).await?;

        if plan.delete_parent {
            self.delete_as(self.parent_resource, &self.parent, DeleteCause::Asked)
                .await?;
        }
        if self.written.get_mut().stale {
            return Err(Failed);
        }
        Ok(())
    }

    /// Deletes the children that the answer leaves out. Nothing is deleted while an `unfinished` step may still
    /// succeed, since that step's child may be the replacement for one of them. Returns whether every prune that was
    /// due has succeeded.
    async fn prune_if_safe(&mut self, plan: &Plan, unfinished: &[usize]) -> bool {
        // A step is stuck if it changes an immutable field. Neither it nor the steps that wait for it will
        // ever succeed.
        let immutable = std::mem::take(&mut self.findings.get_mut().immutable);
        let is_stuck = |index: &usize| immutable.contains(&plan.steps[*index].key);
        let stuck: Vec<_> = unfinished.iter().copied().filter(is_stuck).collect();
        let stuck_and_followers = plan.with_followers(&stuck);
        unfinished
            .iter()
            .all(|index| stuck_and_followers.contains(index))
            && self
                .delete_all(&plan.due_prunes(&stuck), DeleteCause::LeftOut)
                .await
    }

    /// Gives the parent the plan's labels and annotations, and removes its finalizer if the plan says so and
    /// `all_succeeded`. If the only clean-up left is children that cannot be created, since their namespace is being
    /// deleted, the clean-up is given up and recorded as done.
    async fn edit_parent(
        &mut self,
        plan: &Plan,
        stage: Stage,
        all_succeeded: bool,
    ) -> Result<(), Failed> {
        let mut edit = plan.edit.clone();
        let uncreatable = self.take_uncreatable_clean_up(plan);
        let gives_up = stage == Stage::Finalize
            && !uncreatable.is_empty()
            && plan.is_done_without(&uncreatable);
        if gives_up {
            edit.record_done(&self.grant.controller, &self.parent);
        } else if !all_succeeded {
            edit.keep_finalizing(&self.grant.controller);
        }

        if edit != ParentEdit::default() && !self.written.get_mut().stale {
            let records_once_success = edit
                .annotations
                .contains_key(&marks::once(&self.grant.controller));
            let edited = self
                .patch_parent(edit.to_patch(&self.parent, &self.grant.controller))
                .await;
            if edited.is_err()
                && records_once_success
                && self.grant.decorates()
                && let Some(failure) = self.written.get_mut().failures.last_mut()
            {
                failure.message.push_str("; the option once keeps its record there, so add once.oarlock.dev/* to allowAnnotations and load the plugin again");
            }
            edited?;
            if edit.remove_finalizer && self.parent.deleting {
                self.backend.delete_anchor(&self.parent).await;
            }
            if gives_up {
                let children = text::some_of(&uncreatable);
                let cause = format!(
                    "{} cannot have {children} in a namespace that is being deleted",
                    self.parent.key
                );
                self.findings.get_mut().notices.skipped_clean_up = Some(cause);
            }
        }

        Ok(())
    }

    /// Makes the writes that must come before those of the children. Where the plan asks for them, the parent gets
    /// its finalizer, the annotation that names the rollout which runs a `once` child, and its Anchor.
    async fn prepare_parent(&mut self, plan: &Plan) -> Result<(), Failed> {
        let controller = &self.grant.controller;
        let mut metadata = json!({});
        if plan.add_finalizer {
            let mut finalizers = self.parent.finalizers.to_vec();
            finalizers.push(marks::finalizer(controller).into());
            metadata["finalizers"] = json!(finalizers);
        }
        if let Some(mark) = &plan.add_attempt {
            metadata["annotations"][marks::attempt(controller)] = json!(mark);
        }
        if plan.add_anchor {
            match self.backend.create_anchor(&self.parent).await {
                Ok(()) => {
                    metadata["annotations"][marks::anchor(controller)] = json!(self.parent.uid)
                }
                // The children do not depend on it, so they are written even so.
                Err(error) => {
                    let message = format!(
                        "its Anchor cannot be created: {error}; are Oarlock's CRDs and RBAC those of this release?"
                    );
                    let problem = Problem::waiting(reason::APPLY_FAILED, message).retried();
                    self.written.get_mut().failures.push(problem);
                }
            }
        }
        if metadata == json!({}) {
            return Ok(());
        }
        self.patch_parent(metadata).await
    }

    /// Returns the clean-up children that can never be created, since their namespace is being
    /// deleted. Their failures are no longer recorded.
    fn take_uncreatable_clean_up(&mut self, plan: &Plan) -> Vec<ObjectKey> {
        let refused =
            std::mem::take(&mut self.findings.get_mut().in_terminating_namespace).into_iter();
        let (keys, failures): (Vec<_>, Vec<_>) = refused
            .filter(|(key, _)| plan.skippable_clean_up.contains(key))
            .unzip();
        self.written
            .get_mut()
            .failures
            .retain(|failure| !failures.contains(failure));
        keys
    }

    /// Runs the plan's steps in waves. Each wave runs the steps whose dependencies have succeeded
    /// in earlier waves. Returns the indexes of the steps that have failed or not run.
    async fn run_steps(&self, plan: &Plan) -> Vec<usize> {
        let steps = &plan.steps;

        // A step's entry is `None` until it has run, and then says whether it succeeded. A step that has nothing to
        // write starts as succeeded.
        let mut done: Vec<_> = steps
            .iter()
            .map(|step| (!step.acts()).then_some(true))
            .collect();
        loop {
            let is_due = |index: &usize| {
                done[*index].is_none()
                    && steps[*index]
                        .needs
                        .iter()
                        .all(|need| done[*need] == Some(true))
            };
            let wave: Vec<_> = (0..steps.len()).filter(is_due).collect();
            if wave.is_empty() {
                return (0..steps.len())
                    .filter(|index| done[*index] != Some(true))
                    .collect();
            }

            let run_one = |index: usize| async move {
                (index, self.run_step(plan, &steps[index]).await.is_ok())
            };
            let ended: Vec<_> = futures::stream::iter(wave)
                .map(run_one)
                .buffer_unordered(CONCURRENT_WRITES)
                .collect()
                .await;
            for (index, succeeded) in ended {
                done[index] = Some(succeeded);
            }
        }
    }

    async fn run_step(&self, plan: &Plan, step: &Step) -> Result<(), Failed> {
        if let Some(record) = &step.record {
            return self.run_record_step(step, &record.work).await;
        }
        let _permit = self.write_permit().await;
        let mut existing = step.existing.clone();
        if let Some((ownership_patch, object)) = step.ownership_patch.zip(existing.as_ref()) {
            existing = Some(self.patch_ownership(step, ownership_patch, object).await?);
        }

        let Some((write, manifest)) = step.due().zip(step.manifest.as_ref()) else {
            return Ok(());
        };
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
        let resource = self.resource(&step.key, api_version).await?;
        if self.backend.is_real() {
            tracing::debug!(child = %step.key, "{write:?}");
        }
        match (write, &existing) {
            (Write::Recreate, Some(old)) => self.recreate(step, &resource, old).await,
            _ => self.apply(plan, step, &resource, existing.as_ref()).await,
        }
    }

    /// Tries every delete, and returns whether all succeeded.
    async fn delete_all(&self, children: &[Object], cause: DeleteCause) -> bool {
        let delete = async |child: &Object| {
            if child.key.kind.is_record() {
                return self.delete_record(child, cause).await;
            }
            let _permit = self.write_permit().await;
            self.delete_child(child, cause).await
        };
        let deletes: Vec<_> = children.iter().map(delete).collect();
        futures::stream::iter(deletes)
            .buffer_unordered(CONCURRENT_WRITES)
            .fold(true, |all, one| std::future::ready(all && one.is_ok()))
            .await
    }
}
