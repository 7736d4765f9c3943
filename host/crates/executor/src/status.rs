//! Writes the status of a parent that the controller owns, or the conditions of one that it decorates.

use oarlock_core::{
    children::{Conclusion, SharedConditions, Stage, status},
    model::{Object, Problem, marks, quick_hash, text},
};
use oarlock_kube::ApiError;
use serde_json::{Value, json};

use crate::{Executor, Failed};

/// The size from which a status that gets an unexplained error is taken to be too large for etcd.
const LARGE_STATUS: usize = 1 << 20;

/// What was last sent for one parent. The caller keeps it from one reconcile to the next.
#[derive(Clone, Copy, Default)]
pub struct LastSent {
    /// A hash of the status and of the resourceVersion that it led to, so that the same write is not repeated.
    status: u64,
    /// A hash of a decorator's conditions. If it has to send the same ones again, someone else may be removing them.
    conditions: u64,
}

impl Executor<'_> {
    /// Reports on the parent how the writes so far went, and returns what keeps it from being ready. `old_status` is
    /// the status that the plan was made from. `contention` is the problem to report if the caller has found that
    /// this parent's reconciles keep writing and never converge.
    pub async fn write_status(
        &mut self,
        conclusion: Conclusion<'_>,
        old_status: &Value,
        contention: Option<Problem>,
        last_sent: &mut LastSent,
    ) -> Option<Problem> {
        let written = self.written.get_mut();
        let obstacle = conclusion.obstacle(&self.planned_parent, &written.failures, contention);
        let has_deleted_parent =
            conclusion.plan.is_ok_and(|plan| plan.delete_parent) && written.failures.is_empty();
        if has_deleted_parent || written.stale {
            return obstacle;
        }

        let new_obstacle = match conclusion.stage {
            _ if self.grant.decorates() => self.set_conditions(conclusion, last_sent).await,
            Stage::Serve | Stage::Finalize | Stage::Dismantle => {
                self.set_status(conclusion, old_status, obstacle.as_ref(), last_sent)
                    .await
            }
            Stage::Ignore | Stage::Release => Ok(None),
        };
        // A problem with the status itself, or the failure to write it, takes precedence over the earlier obstacle.
        let last_failure = |Failed| self.written.get_mut().failures.last().cloned();
        new_obstacle.unwrap_or_else(last_failure).or(obstacle)
    }

    /// Writes the status unless it is unchanged. Returns a problem if the plugin's part of it does not fit the CRD.
    async fn set_status(
        &mut self,
        conclusion: Conclusion<'_>,
        old: &Value,
        obstacle: Option<&Problem>,
        last_sent: &mut LastSent,
    ) -> Result<Option<Problem>, Failed> {
        let empty_plugin_status = status::PluginStatus::default();
        let plugin_status = conclusion
            .plan
            .map_or(&empty_plugin_status, |plan| &plan.plugin_status);
        if let Some(record) = SharedConditions::of(&self.parent, old, plugin_status).new_record {
            self.patch_parent(json!({"annotations": {marks::CONDITIONS: record}}))
                .await?;
        }

        let mut status = conclusion.status(old, &self.parent, obstacle);
        // A CRD's defaults can make the stored status always differ from the one that is sent, so
        // also compare with what was last sent.
        if status == *old || last_sent.status == quick_hash((&status, self.parent.version)) {
            return Ok(None);
        }
        let mut reply = self.send_status(&status).await;

        // If the API server refuses the plugin's status, report that in a status without it.
        let mut misfit = None;
        if let Err(error) = &reply
            && (matches!(error.code, 400 | 413 | 422)
                || (error.code == 500 && status.to_string().len() > LARGE_STATUS))
        {
            let mut message =
                format!("the status that the plugin set does not fit the CRD: {error}");
            conclusion.mask.text(&mut message);
            misfit = Some(
                Problem::invalid_output(text::clipped(&message, status::LONGEST_MESSAGE)).retried(),
            );
            status =
                conclusion.status_with(&empty_plugin_status, old, &self.parent, misfit.as_ref());
            if status == *old {
                return Ok(misfit);
            }
            reply = self.send_status(&status).await;
        }

        let reply = self.accept(&self.parent.key, "given its status", reply)?;
        last_sent.status = quick_hash((&status, reply.version));
        self.learn_parent(reply);
        Ok(misfit)
    }

    async fn send_status(&self, status: &Value) -> Result<Object, ApiError> {
        self.backend
            .set_status(self.parent_resource, &self.parent, &self.manager, status)
            .await
    }

    /// Writes a decorator's conditions unless they are unchanged. Returns a problem if the kind does not store them.
    async fn set_conditions(
        &mut self,
        conclusion: Conclusion<'_>,
        last_sent: &mut LastSent,
    ) -> Result<Option<Problem>, Failed> {
        let Some(conditions) = conclusion.decorator_conditions(&self.parent, self.grant) else {
            return Ok(None);
        };
        // Times are left out, since a condition that someone has removed comes back with a new one.
        let own = conditions.iter().filter(|it| {
            self.grant
                .may_set_condition(it["type"].as_str().unwrap_or_default())
        });
        let content = own.map(|it| {
            ["type", "status", "reason", "message", "observedGeneration"].map(|field| &it[field])
        });
        let hash = quick_hash(Vec::from_iter(content));
        self.written.get_mut().restored_conditions = hash == last_sent.conditions;
        last_sent.conditions = hash;

        let manager = marks::decorator_manager(&self.grant.controller);
        let reply = self
            .backend
            .set_conditions(self.parent_resource, &self.parent, &manager, &conditions)
            .await;
        let reply = self.accept(&self.parent.key, "given its conditions", reply)?;
        self.learn_parent(reply);

        // `self.parent` is now the API server's reply. If the conditions still need a write, it has dropped them.
        let is_dropped = conclusion
            .decorator_conditions(&self.parent, self.grant)
            .is_some();
        let kind = &self.parent.key.kind;
        Ok(is_dropped.then(|| Problem::invalid_output(format!(
            "{kind} does not store the conditions that the plugin set; its schema needs status.conditions, with type, status, reason and message"
        ))))
    }
}
