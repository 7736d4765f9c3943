//! Makes the writes of one plan, in order.

use futures::StreamExt;
use oarlock_core::{
    model::{Object, ObjectKey, marks, text},
    plan::{ParentEdit, Plan, Stage, Step, Write},
};
use serde_json::json;

use super::writer::{Failed, Writer};

/// How many of one parent's children are written at once.
const CONCURRENT_WRITES: usize = 32;

impl Writer<'_> {
    pub async fn execute(&mut self, plan: &Plan, stage: Stage) -> Result<(), Failed> {
        if plan.add_finalizer {
            let mut finalizers = self.parent.finalizers.to_vec();
            finalizers.push(marks::finalizer(&self.reconciler.name).into());
            self.patch_parent(json!({"finalizers": finalizers})).await?;
        }

        let deleted = self.delete_all(&plan.deletes).await;
        let mut all_succeeded = self.take_steps(plan).await && deleted;
        if all_succeeded {
            all_succeeded = self.delete_all(&plan.due_prunes()).await;
        }

        if all_succeeded && plan.takes_over_parent {
            self.take_over_parent().await?;
        }

        let mut edit = plan.edit.clone();
        let impossible = self.give_up_impossible(plan);
        let gives_up =
            stage == Stage::Finalize && !impossible.is_empty() && plan.is_done_without(&impossible);
        if gives_up {
            edit.record_done(&self.reconciler.name, &self.parent);
        } else if !all_succeeded {
            edit.remove_finalizer = false;
            edit.annotations
                .remove(&marks::finalizer(&self.reconciler.name));
        }

        if edit != ParentEdit::default() && !self.outcome.get_mut().stale {
            let records_success = edit
                .annotations
                .contains_key(&marks::once(&self.reconciler.name));
            let edited = self
                .patch_parent(edit.to_patch(&self.parent, &self.reconciler.name))
                .await;
            if edited.is_err()
                && records_success
                && self.config.grant.decorates()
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
                self.reconciler.report_skipped_cleanup(self.config, &cause);
            }
        }

        if plan.delete_parent {
            self.delete_as(&self.config.resource, &self.parent).await?;
        }
        Ok(())
    }

    /// Returns the clean-up children that can never be created, since their namespace is being
    /// deleted. Their failures are removed from the outcome.
    fn give_up_impossible(&mut self, plan: &Plan) -> Vec<ObjectKey> {
        let outcome = self.outcome.get_mut();
        let refused = std::mem::take(&mut outcome.in_terminating_namespace).into_iter();
        let (keys, failures): (Vec<_>, Vec<_>) = refused
            .filter(|(key, _)| plan.skippable_clean_up.contains(key))
            .unzip();
        outcome
            .failures
            .retain(|failure| !failures.contains(failure));
        keys
    }

    /// Takes the plan's steps in waves. Each wave runs the steps whose dependencies have succeeded
    /// in earlier waves. Returns whether every step succeeded.
    async fn take_steps(&self, plan: &Plan) -> bool {
        let steps = &plan.steps;

        // A step's entry is `None` until it has run, and then says whether it succeeded.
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
                return done.iter().all(|done| *done == Some(true));
            }

            let take = |index: usize| async move {
                (index, self.take_step(plan, &steps[index]).await.is_ok())
            };
            let ended: Vec<_> = futures::stream::iter(wave)
                .map(take)
                .buffer_unordered(CONCURRENT_WRITES)
                .collect()
                .await;
            for (index, succeeded) in ended {
                done[index] = Some(succeeded);
            }
        }
    }

    async fn take_step(&self, plan: &Plan, step: &Step) -> Result<(), Failed> {
        let _permit = self.reconciler.write_permit().await;
        let mut existing = step.existing.clone();
        if let Some((claim, object)) = step.claim.zip(existing.as_ref()) {
            existing = Some(self.claim(step, claim, object).await?);
        }

        let Some((write, manifest)) = step.due().zip(step.manifest.as_ref()) else {
            return Ok(());
        };
        let api_version = manifest["apiVersion"].as_str().unwrap_or_default();
        let resource = self.resource(&step.key, api_version).await?;
        tracing::debug!(child = %step.key, "{write:?}");
        match (write, &existing) {
            (Write::Recreate, Some(old)) => self.recreate(step, &resource, old).await,
            _ => self.apply(plan, step, &resource, existing.as_ref()).await,
        }
    }

    /// Tries every delete, and returns whether all succeeded.
    async fn delete_all(&self, children: &[Object]) -> bool {
        let delete = async |child: &Object| {
            let _permit = self.reconciler.write_permit().await;
            self.delete_child(child).await
        };
        let deletes: Vec<_> = children.iter().map(delete).collect();
        futures::stream::iter(deletes)
            .buffer_unordered(CONCURRENT_WRITES)
            .fold(true, |all, one| std::future::ready(all && one.is_ok()))
            .await
    }
}
