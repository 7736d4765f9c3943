//! Writes the status of a parent that the controller owns, or the conditions of one that it decorates.

use oarlock_core::{
    children::{SharedConditions, status},
    model::{Problem, marks, quick_hash, text},
};
use oarlock_engine::Decision;
use serde_json::{Value, json};

use super::Reconcile;
use crate::operator::reconciler::writer::Writer;

/// The size from which a status that gets an unexplained error is taken to be too large for etcd.
const LARGE_STATUS: usize = 1 << 20;

impl Reconcile<'_> {
    /// Writes the parent's status unless it is unchanged. A failure replaces `obstacle`.
    pub(super) async fn write_status(
        &mut self,
        writer: &mut Writer<'_>,
        decision: &Decision,
        old: &Value,
        obstacle: &mut Option<Problem>,
    ) {
        let nothing = status::PluginStatus::default();
        let plugin_status = decision
            .plan
            .as_ref()
            .map_or(&nothing, |plan| &plan.plugin_status);
        if let Some(record) = SharedConditions::of(&writer.parent, old, plugin_status).new_record
            && writer
                .patch_parent(json!({"annotations": {marks::CONDITIONS: record}}))
                .await
                .is_err()
        {
            *obstacle = last_failure(writer).or(obstacle.take());
            return;
        }

        let config = self.config;
        let parent = writer.parent.clone();
        let mut status = decision.status(old, &parent, obstacle.as_ref());
        // A CRD's defaults can make the stored status always differ from the one that is sent, so
        // also compare with what was last sent.
        if status == *old || self.state.sent_status_hash == quick_hash((&status, parent.version)) {
            return;
        }

        let mut reply = config
            .api
            .set_status(&config.resource, &parent, &writer.manager, &status)
            .await;

        // If the API server refuses the plugin's status, report that in a status without it.
        if let Err(error) = &reply
            && (matches!(error.code, 400 | 413 | 422)
                || (error.code == 500 && status.to_string().len() > LARGE_STATUS))
        {
            let mut message =
                format!("the status that the plugin set does not fit the CRD: {error}");
            decision.mask.text(&mut message);
            *obstacle = Some(
                Problem::invalid_output(text::clipped(&message, status::LONGEST_MESSAGE)).retried(),
            );
            status = decision.status_with(&nothing, old, &parent, obstacle.as_ref());
            if status == *old {
                return;
            }
            reply = config
                .api
                .set_status(&config.resource, &parent, &writer.manager, &status)
                .await;
        }

        match writer.accept(self.key, "given its status", reply) {
            Ok(reply) => {
                self.state.sent_status_hash = quick_hash((&status, reply.version));
                writer.learn_parent(reply);
            }
            Err(_) => *obstacle = last_failure(writer).or(obstacle.take()),
        }
    }

    /// Writes a decorator's conditions unless they are unchanged. A failure replaces `obstacle`.
    pub(super) async fn write_conditions(
        &mut self,
        writer: &mut Writer<'_>,
        decision: &Decision,
        obstacle: &mut Option<Problem>,
    ) {
        let config = self.config;
        let Some(conditions) = decision.decorator_conditions(&writer.parent, &config.grant) else {
            return;
        };
        // Times are left out, since a condition that someone has removed comes back with a new one.
        let content = conditions.iter().filter(|it| {
            config
                .grant
                .may_set_condition(it["type"].as_str().unwrap_or_default())
        });
        let content = content.map(|it| {
            ["type", "status", "reason", "message", "observedGeneration"].map(|field| &it[field])
        });
        let hash = quick_hash(Vec::from_iter(content));
        self.restored_conditions = hash == self.state.sent_conditions_hash;
        self.state.sent_conditions_hash = hash;

        let manager = marks::decorator_manager(&self.reconciler.name);
        let reply = config
            .api
            .set_conditions(&config.resource, &writer.parent, &manager, &conditions)
            .await;
        let Ok(reply) = writer.accept(self.key, "given its conditions", reply) else {
            *obstacle = last_failure(writer).or(obstacle.take());
            return;
        };

        if decision
            .decorator_conditions(&reply, &config.grant)
            .is_some()
        {
            let kind = &self.key.kind;
            *obstacle = Some(Problem::invalid_output(format!(
                "{kind} does not store the conditions that the plugin set; its schema needs status.conditions, with type, status, reason and message"
            )));
        }
        writer.learn_parent(reply);
    }
}

fn last_failure(writer: &mut Writer<'_>) -> Option<Problem> {
    writer.outcome.get_mut().failures.last().cloned()
}
