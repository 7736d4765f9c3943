//! Applies or recreates one child. If the API server refuses the write, works around the refusal
//! where that is safe.

use oarlock_core::{
    children::{Plan, Step, Write, allocations, hand_over, obstruction::Merge},
    model::{Event, Object, Problem, nulls, reason, text},
};
use oarlock_kube::{ApiError, Patch, Resource};
use serde_json::{Value, json};

use super::{
    deletes::DeleteCause,
    writer::{Failed, Writer, conditional},
};

/// Bounds the dry runs that look for the fields in the way of one apply.
const MOST_DRY_RUNS: usize = 24;
/// Bounds the applies that find out which nulls a schema refuses. The API server may name only one
/// in each refusal.
const MOST_NULL_REFUSALS: usize = 32;

impl Writer<'_> {
    /// Deletes a child so that a later reconcile creates it again. A dry run must first show that
    /// the new one is valid.
    pub(super) async fn recreate(
        &self,
        step: &Step,
        resource: &Resource,
        old: &Object,
    ) -> Result<(), Failed> {
        let mut manifest = step.payload(None, false).ok_or(Failed)?;
        allocations::remove_held(&mut manifest, old);
        nulls::remove_all(&mut manifest);
        match self.config.api.create(resource, &manifest, true).await {
            // The old child still holds the name and counts against the quota, so neither a
            // conflict nor an exceeded quota shows that the new one is invalid.
            Err(error) if !error.is_conflict() && !error.is_over_quota() => {
                Err(self.failed(&step.key, "recreated", &error))
            }
            _ => self.delete_child(old, DeleteCause::Recreated).await,
        }
    }

    pub(super) async fn apply(
        &self,
        plan: &Plan,
        step: &Step,
        resource: &Resource,
        existing: Option<&Object>,
    ) -> Result<(), Failed> {
        let mut payload = step.payload(existing, resource.has_scale).ok_or(Failed)?;
        let mut reply = self.send(step, resource, &mut payload, existing).await;
        let mut relabelled = None;
        if let Some(existing) = existing
            && reply.as_ref().is_err_and(ApiError::is_version_mismatch)
        {
            relabelled = Some(self.move_managers_to_version(resource, existing).await?);
            reply = self
                .send(step, resource, &mut payload, relabelled.as_ref())
                .await;
        }
        let existing = relabelled.as_ref().or(existing);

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
                    .claim_obstructing_fields(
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
                    .send(step, resource, &mut payload, Some(&cleared))
                    .await;
            } else if advice.is_empty() {
                advice = advise(plan, step, &error);
            }
        }

        if existing.is_some() && reply.as_ref().is_err_and(ApiError::is_immutable) {
            self.outcome.lock().immutable.push(step.key.clone());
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

    /// Makes every field manager's record one of the version of `resource`. In an apply the API server puts
    /// the object into each manager's version, and fails if that lacks one of its fields.
    pub(super) async fn move_managers_to_version(
        &self,
        resource: &Resource,
        seen: &Object,
    ) -> Result<Object, Failed> {
        let live = self.read_as_seen(resource, seen).await?;
        let entries =
            hand_over::in_version(&live["metadata"]["managedFields"], &resource.api_version);
        let patch = json!({"metadata": {"resourceVersion": seen.version.to_string(), "managedFields": entries}});
        let api = &self.config.api;
        let reply = api.patch_object(resource, &seen.key, &self.manager, Patch::Merge(&patch));
        self.accept(&seen.key, "changed", reply.await)
    }

    /// Applies the payload. The host does not know a custom kind's schema, so it sends every null,
    /// and takes out of the payload those that the API server names in a refusal.
    async fn send(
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
                .config
                .api
                .patch_object(resource, &step.key, &self.manager, Patch::Apply(&manifest))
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
        let mut without_held = conditional(payload, existing);
        let mut holds = |child: &&Object| allocations::remove_held(&mut without_held, child);
        let left_out: Vec<_> = plan
            .to_prune
            .iter()
            .chain(&plan.terminating)
            .filter(&mut holds)
            .collect();
        let changing = plan
            .steps
            .iter()
            .filter(|other| other.key != step.key && other.write.is_some());
        let changing: Vec<_> = changing
            .filter_map(|other| other.existing.as_ref())
            .filter(&mut holds)
            .collect();
        let holders = text::some_of(left_out.iter().chain(&changing).map(|holder| &holder.key));
        if holders.is_empty() {
            return Ok(());
        }

        let api = &self.config.api;
        let dry_run = Patch::DryApply(&without_held);
        let reply = api.patch(resource, &step.key, &self.manager, dry_run).await;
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
        self.outcome
            .lock()
            .failures
            .push(Problem::waiting(reason::PROGRESSING, message).retried());
        Err(Failed)
    }

    /// Takes ownership of the live fields that make an apply invalid, so that the next apply
    /// removes them. Returns the updated child. Nothing is written unless a dry run has succeeded.
    ///
    /// A defaulted field may always be removed. A field that someone else set may be removed only
    /// to restore content that was valid before they set it. If new content from the plugin
    /// collides with their field, the field stays and `advice` explains the collision.
    async fn claim_obstructing_fields(
        &self,
        step: &Step,
        resource: &Resource,
        payload: &Value,
        seen: &Object,
        refusal: &ApiError,
        advice: &mut String,
    ) -> Result<Option<Object>, Failed> {
        if refusal.invalid_fields().is_empty() {
            return Ok(None);
        }
        let live = self.read_as_seen(resource, seen).await?;
        let mut merge = Merge::new(&live, payload, &self.manager);
        if merge.suspects(&refusal.invalid_fields()).is_empty()
            || !self
                .find_obstructions(step, resource, &live, &mut merge)
                .await?
        {
            return Ok(None);
        }

        let describe = |path: &str, manager: &str| format!("{path}, which {manager} has set,");
        let theirs = text::some_of(
            merge
                .removed
                .iter()
                .filter_map(|field| Some(describe(&field.path, field.manager.as_ref()?))),
        );
        let undoes_an_edit = step.content.is_some_and(|content| content.keeps_body());
        if !theirs.is_empty() && !undoes_an_edit {
            *advice =
                format!("; {theirs} is in the way: remove that, or change the plugin's field");
            return Ok(None);
        }

        let patch = json!({"metadata": {"resourceVersion": seen.version.to_string(), "managedFields": merge.managed_fields()}});
        let reply = self
            .config
            .api
            .patch_object(resource, &step.key, &self.manager, Patch::Merge(&patch))
            .await;
        let reply = self.accept(&step.key, "changed", reply)?;
        if !theirs.is_empty() {
            let message = format!(
                "{}: {theirs} is removed, since the plugin's fields are not valid beside it",
                step.key
            );
            self.reconciler.recorder.record(
                &self.parent,
                &Event {
                    warning: true,
                    reason: "FieldRemoved".into(),
                    message,
                },
                false,
            );
        }
        Ok(Some(reply))
    }

    /// Whether an apply that the API server has refused in a dry run would succeed once the object is
    /// `handed_over`, since the fields in its way are then the host's to remove, or are only defaults.
    pub(super) async fn is_valid_after_hand_over(
        &self,
        step: &Step,
        resource: &Resource,
        handed_over: &Value,
        refusal: &ApiError,
    ) -> Result<bool, Failed> {
        let invalid = refusal.invalid_fields();
        let is_about_body =
            !invalid.is_empty() && !invalid.iter().any(|it| it.starts_with("metadata"));
        let payload = step.payload(step.existing.as_ref(), resource.has_scale);
        let Some(payload) = payload.filter(|_| is_about_body) else {
            return Ok(false);
        };
        let mut merge = Merge::new(handed_over, &payload, &self.manager);
        let is_valid = self
            .try_merge(step, resource, handed_over, &merge)
            .await?
            .is_none()
            || self
                .find_obstructions(step, resource, handed_over, &mut merge)
                .await?;
        Ok(is_valid && merge.removed.iter().all(|field| field.manager.is_none()))
    }

    /// Removes the suspect fields from the merge one at a time, and keeps each removal that leaves
    /// fewer fields invalid. Returns whether that has made the merge valid.
    async fn find_obstructions(
        &self,
        step: &Step,
        resource: &Resource,
        live: &Value,
        merge: &mut Merge<'_>,
    ) -> Result<bool, Failed> {
        let Some(mut refusal) = self.try_merge(step, resource, live, merge).await? else {
            return Ok(false);
        };
        let mut suspects = merge.suspects(&refusal.invalid_fields()).into_iter();
        for _ in 0..MOST_DRY_RUNS {
            let Some(suspect) = suspects.next() else {
                break;
            };
            merge.removed.push(suspect);
            match self.try_merge(step, resource, live, merge).await? {
                None => return Ok(true),
                Some(smaller)
                    if (1..refusal.invalid_fields().len())
                        .contains(&smaller.invalid_fields().len()) =>
                {
                    refusal = smaller;
                    suspects = merge.suspects(&refusal.invalid_fields()).into_iter();
                }
                Some(_) => _ = merge.removed.pop(),
            }
        }
        Ok(false)
    }

    /// Dry-runs the merged object, and returns the API server's refusal if there is one.
    async fn try_merge(
        &self,
        step: &Step,
        resource: &Resource,
        live: &Value,
        merge: &Merge<'_>,
    ) -> Result<Option<ApiError>, Failed> {
        // The patch addresses list items by index, so it is only valid for this resourceVersion.
        let same_version = json!({"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]});
        let mut patch = vec![same_version];
        patch.extend(
            json_patch::diff(live, &merge.object())
                .iter()
                .map(|operation| json!(operation)),
        );

        let api = &self.config.api;
        let patch = Value::from(patch);
        match api
            .patch(resource, &step.key, &self.manager, Patch::DryJson(&patch))
            .await
        {
            Ok(_) => Ok(None),
            Err(error) if error.is_permanent() || error.code == 403 => Ok(Some(error)),
            Err(error) => Err(self.failed(&step.key, "changed", &error)),
        }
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
