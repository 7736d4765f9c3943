//! Finds the live fields that make an apply invalid, by dry runs, and has the next apply remove them where
//! that is safe.

use oarlock_core::{
    children::{Step, obstruction::Merge},
    model::{Event, Object, text},
};
use oarlock_kube::{ApiError, Patch, Resource};
use serde_json::{Value, json};

use crate::{Executor, Failed};

/// Bounds the dry runs that look for the fields in the way of one apply.
const MOST_DRY_RUNS: usize = 24;

impl Executor<'_> {
    /// Takes ownership of the live fields that make an apply invalid, so that the next apply
    /// removes them. Returns the updated child. Nothing is written unless a dry run has succeeded.
    ///
    /// A defaulted field may always be removed. A field that someone else set may be removed only
    /// to restore content that was valid before they set it. If new content from the plugin
    /// collides with their field, the field stays and `advice` explains the collision.
    pub(crate) async fn take_obstructing_fields(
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
        // `merge` predicts the object after the apply. `find_obstructions` puts the fields in the way into
        // `merge.removed`.
        let mut merge = Merge::new(&live, payload, &self.manager);
        if merge.suspects(&refusal.invalid_fields()).is_empty()
            || !self
                .find_obstructions(step, resource, &live, &mut merge)
                .await?
        {
            return Ok(None);
        }

        // `theirs` names the obstructing fields that another field manager has set. It is empty if all are defaults.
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
            .backend
            .patch(resource, &step.key, &self.manager, Patch::Merge(&patch))
            .await;
        let reply = self.accept(&step.key, "changed", reply)?;
        if !theirs.is_empty() {
            let message = format!(
                "{}: {theirs} is removed, since the plugin's fields are not valid beside it",
                step.key
            );
            self.findings.lock().notices.events.push(Event {
                warning: true,
                reason: "FieldRemoved".into(),
                message,
            });
        }
        Ok(Some(reply))
    }

    /// Whether an apply that was refused in a dry run would succeed after the object's fields are handed over to the
    /// host. `handed_over` is the object with the managedFields that it would then have. The apply can succeed if
    /// each field in its way is then the host's own, or is only a default.
    pub(crate) async fn is_valid_after_hand_over(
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
                // The removal has not helped, so undo it.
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

        let patch = Value::from(patch);
        match self
            .backend
            .try_patch(resource, &step.key, &self.manager, Patch::Json(&patch))
            .await
        {
            Ok(_) => Ok(None),
            Err(error) if error.is_permanent() || error.code == 403 => Ok(Some(error)),
            Err(error) => Err(self.failed(&step.key, "changed", &error)),
        }
    }
}
