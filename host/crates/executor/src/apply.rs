//! Applies or recreates one child. If the API server refuses the write, works around the refusal
//! where that is safe.

use oarlock_core::{
    children::{Plan, Step, Write, allocations, hand_over},
    model::{Object, Problem, nulls, reason, text},
};
use oarlock_kube::{ApiError, Patch, Resource};
use serde_json::{Value, json};

use crate::{
    deletes::DeleteCause,
    executor::{Executor, Failed, conditional},
};

/// Bounds the applies that find out which nulls a schema refuses. The API server may name only one
/// in each refusal.
const MOST_NULL_REFUSALS: usize = 32;

impl Executor<'_> {
    /// Deletes a child so that a later reconcile creates it again. A dry run must first show that
    /// the new one is valid.
    pub(crate) async fn recreate(
        &self,
        step: &Step,
        resource: &Resource,
        old: &Object,
    ) -> Result<(), Failed> {
        let mut manifest = step.payload(None, false).ok_or(Failed)?;
        allocations::remove_held(&mut manifest, old);
        nulls::remove_all(&mut manifest);
        match self.backend.try_create(resource, &manifest).await {
            // The old child still holds the name and counts against the quota, so neither a
            // conflict nor an exceeded quota shows that the new one is invalid.
            Err(error) if !error.is_conflict() && !error.is_over_quota() => {
                Err(self.failed(&step.key, "recreated", &error))
            }
            _ => self.delete_child(old, DeleteCause::Recreated).await,
        }
    }

    /// Creates or updates the step's child by server-side apply. Three refusals are worked around: a field manager's
    /// record is in another API version, another child holds a Service's node port or address, or live fields make
    /// the apply invalid.
    pub(crate) async fn apply(
        &self,
        plan: &Plan,
        step: &Step,
        resource: &Resource,
        existing: Option<&Object>,
    ) -> Result<(), Failed> {
        let mut payload = step.payload(existing, resource.has_scale).ok_or(Failed)?;
        let mut reply = self
            .send_apply(step, resource, &mut payload, existing)
            .await;
        let mut with_moved_managers = None;
        if let Some(existing) = existing
            && reply.as_ref().is_err_and(ApiError::is_version_mismatch)
        {
            with_moved_managers = Some(self.move_managers_to_version(resource, existing).await?);
            reply = self
                .send_apply(step, resource, &mut payload, with_moved_managers.as_ref())
                .await;
        }
        let existing = with_moved_managers.as_ref().or(existing);

        let mut advice = String::new();
        if let Err(error) = reply.clone()
            && !error.is_conflict()
        {
            if !error.invalid_fields().is_empty() {
                self.free_allocations(plan, step, resource, &payload, existing)
                    .await?;
            }
            if let Some(existing) = existing
                && let Some(cleared) = self
                    .take_obstructing_fields(
                        step,
                        resource,
                        &payload,
                        existing,
                        &error,
                        &mut advice,
                    )
                    .await?
            {
                reply = self
                    .send_apply(step, resource, &mut payload, Some(&cleared))
                    .await;
            } else if advice.is_empty() {
                advice = advise(plan, step, &error);
            }
        }

        if existing.is_some() && reply.as_ref().is_err_and(ApiError::is_immutable) {
            self.findings.lock().immutable.push(step.key.clone());
        }
        let reply = reply.map_err(|mut error| {
            error.message.push_str(&advice);
            error
        });
        let verb = if existing.is_some() {
            "changed"
        } else {
            "created"
        };
        let reply = self.accept(&step.key, verb, reply)?;
        self.learn(reply.into_applied_without(&step.ignored), existing);
        Ok(())
    }

    /// Rewrites the object's managedFields so that every entry names the API version of `resource`, and returns the
    /// patched object. During an apply the API server converts the object to each entry's version, and fails if that
    /// version lacks one of the object's fields.
    pub(crate) async fn move_managers_to_version(
        &self,
        resource: &Resource,
        seen: &Object,
    ) -> Result<Object, Failed> {
        let live = self.read_as_seen(resource, seen).await?;
        let entries =
            hand_over::in_version(&live["metadata"]["managedFields"], &resource.api_version);
        let patch = json!({"metadata": {"resourceVersion": seen.version.to_string(), "managedFields": entries}});
        let reply = self
            .backend
            .patch(resource, &seen.key, &self.manager, Patch::Merge(&patch));
        self.accept(&seen.key, "changed", reply.await)
    }

    /// Applies the payload. The host does not know a custom kind's schema, so it sends every null,
    /// and takes out of the payload those that the API server names in a refusal.
    async fn send_apply(
        &self,
        step: &Step,
        resource: &Resource,
        payload: &mut Value,
        existing: Option<&Object>,
    ) -> Result<Object, ApiError> {
        let mut refusals = 0;
        loop {
            let manifest = conditional(payload, existing);
            let reply = self
                .backend
                .patch(resource, &step.key, &self.manager, Patch::Apply(&manifest))
                .await;
            let Err(error) = &reply else { return reply };
            // A field that the schema does not have is named only in the message, as
            // `.spec.field:`.
            let is_refused = |path: &str, name: &str| {
                error.invalid_fields().contains(&path)
                    || (error.is_unexplained() && error.message.contains(&format!(".{name}:")))
            };
            refusals += 1;
            if refusals > MOST_NULL_REFUSALS || !nulls::remove_where(payload, &is_refused) {
                return reply;
            }
        }
    }

    /// Frees a node port or address that a Service needs and another child of this parent holds.
    /// Children that the plugin no longer returns are normally deleted last, but such a holder has
    /// to go first. Fails with a retry if there is a holder and the Service is otherwise valid.
    async fn free_allocations(
        &self,
        plan: &Plan,
        step: &Step,
        resource: &Resource,
        payload: &Value,
        existing: Option<&Object>,
    ) -> Result<(), Failed> {
        // The two filters below find the children that hold a port or address of this Service. They also remove each
        // such port or address from `without_held`, so that a dry run can show whether the rest is valid.
        let mut without_held = conditional(payload, existing);
        let mut strip_if_holder =
            |child: &&Object| allocations::remove_held(&mut without_held, child);
        let left_out: Vec<_> = plan
            .to_prune
            .iter()
            .chain(&plan.terminating)
            .filter(&mut strip_if_holder)
            .collect();
        let changing = plan
            .steps
            .iter()
            .filter(|other| other.key != step.key && other.write.is_some());
        let changing: Vec<_> = changing
            .filter_map(|other| other.existing.as_ref())
            .filter(&mut strip_if_holder)
            .collect();
        let holders = text::some_of(left_out.iter().chain(&changing).map(|holder| &holder.key));
        if holders.is_empty() {
            return Ok(());
        }

        let reply = self
            .backend
            .try_patch(
                resource,
                &step.key,
                &self.manager,
                Patch::Apply(&without_held),
            )
            .await;
        if reply.is_err() {
            return Ok(());
        }

        for holder in left_out.iter().filter(|holder| !holder.deleting) {
            self.delete_child(holder, DeleteCause::LeftOut).await?;
        }
        let advice = if changing.is_empty() {
            ""
        } else {
            "; two Services can swap one only by way of a free one"
        };
        let message = format!(
            "{} waits for {holders} to give up its node port or address{advice}",
            step.key
        );
        self.written
            .lock()
            .failures
            .push(Problem::waiting(reason::PROGRESSING, message).retried());
        Err(Failed)
    }
}

/// Says what a person can do about a refusal that the host cannot work around. The text is appended
/// to the API server's message.
fn advise(plan: &Plan, step: &Step, error: &ApiError) -> String {
    if !error.is_permanent() && !error.is_over_quota() {
        return String::new();
    }
    if step.write == Some(Write::Repair) {
        let editor = step
            .existing
            .as_ref()
            .and_then(|child| child.last_editor.as_deref())
            .unwrap_or("someone");
        return format!(
            "; the edit by {editor} cannot be undone in place: make the plugin agree with it, or list the field in ignoreFields"
        );
    }

    let replaced = text::some_of(
        plan.to_prune
            .iter()
            .map(|child| &child.key)
            .filter(|key| key.kind == step.key.kind && !key.kind.holds_data()),
    );
    if step.write == Some(Write::Create) && !replaced.is_empty() {
        return format!(
            "; {replaced} is deleted only after that: if it is in the way, delete it by hand"
        );
    }
    String::new()
}
