//! Works out a parent's status from its plan and from how the plan's writes went.

use serde_json::Value;

use super::{Plan, SharedConditions, Stage, decoration, status};
use crate::model::{Grant, Mask, Object, Problem, text};

/// The parts of a decision that say what to write for one parent.
#[derive(Clone, Copy)]
pub struct Conclusion<'a> {
    pub stage: Stage,
    /// If it is an error, no child may be changed.
    pub plan: Result<&'a Plan, &'a Problem>,
    /// The values of Secrets, which must not be stored in a status.
    pub mask: &'a Mask,
    pub now: jiff::Timestamp,
}

impl Conclusion<'_> {
    /// What keeps the parent from being ready, given how this reconcile's writes went.
    pub fn obstacle(
        &self,
        parent: &Object,
        failures: &[Problem],
        contended: Option<Problem>,
    ) -> Option<Problem> {
        let mut obstacle = match self.plan {
            Ok(plan) => status::obstacle(plan, parent, failures, contended)?,
            Err(problem) => problem.clone(),
        };
        // The API server quotes the values that it rejects.
        self.mask.text(&mut obstacle.message);
        obstacle.message = text::clipped(&obstacle.message, status::LONGEST_MESSAGE);
        Some(obstacle)
    }

    /// The status that the parent should have. `old` is its present status.
    pub fn status(&self, old: &Value, parent: &Object, obstacle: Option<&Problem>) -> Value {
        let nothing = status::PluginStatus::default();
        let plugin_status = match self.plan {
            Ok(plan) => &plan.plugin_status,
            Err(_) => &nothing,
        };
        self.status_with(plugin_status, old, parent, obstacle)
    }

    /// All the conditions that a decorated parent should have, or `None` if they need no change.
    pub fn decorator_conditions(&self, parent: &Object, grant: &Grant) -> Option<Vec<Value>> {
        let plugin_status = &self.plan.ok()?.plugin_status;
        decoration::conditions(parent, grant, plugin_status, self.mask, self.now)
    }

    /// Like [`Self::status`], with `plugin_status` in place of the one that the plugin returned.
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
            self.mask,
            self.now,
        );
        SharedConditions::of(parent, old, plugin_status).add_to(&mut status, old);
        status
    }
}
