//! Makes an existing object a child of a parent, by setting its marks, its ownerReference and its
//! field managers.

use oarlock_core::{
    children::{OwnershipPatch, Step, hand_over::HandOver, owner_reference, take_over},
    model::{
        GroupKind, Object,
        fields::{applied_entry, items},
        marks,
        marks::Marks,
        nulls,
    },
};
use oarlock_kube::{ApiError, Patch, Resource};
use serde_json::{Value, json};

use crate::executor::{Executor, Failed, conditional};

/// Whether the step's manifest is tried in a dry run. That of an adopted create-only child is tried too, though it is not
/// applied. The host must still take over the earlier writer's fields, or no later manifest could remove them.
fn is_tried(step: &Step) -> bool {
    step.write.is_some() || step.ownership_patch == Some(OwnershipPatch::Adopt)
}

impl Executor<'_> {
    /// Sends a single patch, so that a crash leaves the object either untouched or fully the parent's. An object
    /// that is not the parent's yet is patched only if the step's apply can succeed.
    pub(crate) async fn patch_ownership(
        &self,
        step: &Step,
        ownership_patch: OwnershipPatch,
        seen: &Object,
    ) -> Result<Object, Failed> {
        let key = &step.key;
        // The plugin's own version is the one in which its manifest can be tried.
        let manifest = step
            .manifest
            .as_ref()
            .filter(|_| ownership_patch != OwnershipPatch::Mark && is_tried(step));
        let api_version = manifest.and_then(|it| it["apiVersion"].as_str());
        let resource = self
            .resource(key, api_version.unwrap_or(&seen.api_version))
            .await?;
        // Unless only the marks change, try the step's apply in a dry run. Its result shows whether the apply can
        // succeed, and which fields the host would then own.
        let mut seen = seen.clone();
        let mut dry_run = None;
        if ownership_patch != OwnershipPatch::Mark {
            dry_run = self.try_apply(&resource, step, &seen).await;
        }
        if matches!(&dry_run, Some(Err(error)) if error.is_version_mismatch()) {
            seen = self.move_managers_to_version(&resource, &seen).await?;
            dry_run = self.try_apply(&resource, step, &seen).await;
        }
        let seen = &seen;
        let live = self.read_as_seen(&resource, seen).await?;
        let is_owned_already = seen
            .owner
            .as_ref()
            .is_some_and(|owner| owner.uid == self.parent.uid);
        if step.owned && !is_owned_already {
            self.confirm_parent().await?;
        }
        if self.backend.is_real() {
            tracing::debug!(child = %key, "{ownership_patch:?}");
        }

        // Keep every ownerReference except a controller's, the parent's own, and those of the kinds that the
        // take-over lists. The parent's reference is then added afresh if the child should have one.
        let old_controller = &self.grant.take_over;
        let is_kept_owner = |owner: &&Value| {
            let text = |field: &str| owner[field].as_str().unwrap_or_default();
            owner["controller"] != true
                && owner["uid"] != *self.parent.uid
                && !old_controller.lists_owner(&GroupKind::new(text("apiVersion"), text("kind")))
        };
        let mut owners: Vec<_> = items(&live["metadata"]["ownerReferences"])
            .filter(is_kept_owner)
            .cloned()
            .collect();
        if step.owned {
            owners.push(owner_reference(&self.parent));
        }

        // The digest, the source and the epoch describe the content that was last applied. This patch applies no
        // content, so it keeps the old ones.
        let old_marks = seen.marks.as_ref();
        let marks = Marks {
            digest: old_marks.and_then(|old| old.digest),
            source: old_marks.and_then(|old| old.source),
            epoch: step.epoch_before_write(),
            ..step.marks.clone()
        };
        let mut metadata = json!({
            "resourceVersion": seen.version.to_string(),
            "labels": {marks::CONTROLLER: self.grant.controller},
            "annotations": marks.annotations(key),
            "ownerReferences": owners,
        });

        if let Some(others) = old_controller.finalizers_without_old(seen) {
            metadata["finalizers"] = json!(others);
        }

        let entries = &live["metadata"]["managedFields"];
        let hand_over =
            |ours| HandOver::new(entries, ours, ownership_patch, old_controller).into_patch();
        if let Some(Ok(applied)) = &dry_run
            && let Some(ours) = applied_entry(applied, &self.manager)
        {
            metadata["managedFields"] = hand_over(ours.clone());
            // Drift is detected by lost field ownership, which this patch restores. So if the
            // content differs, remove the digest to show that an apply is still needed.
            let mut body = applied
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(name, _)| !["metadata", "status"].contains(&name.as_str()));
            if body.any(|(name, value)| live[name] != *value) {
                metadata["annotations"][marks::DIGEST] = Value::Null;
            }
        } else if ownership_patch == OwnershipPatch::TakeOver {
            // The old controller's fields are handed over even if nothing is applied now.
            metadata["managedFields"] = hand_over(json!({
                "manager": self.manager,
                "operation": "Apply",
                "apiVersion": resource.api_version,
                "fieldsType": "FieldsV1",
                "fieldsV1": {},
            }));
        }

        // Do not adopt an object whose apply was refused, unless handing over its fields would make the apply valid.
        let is_new_child = seen.marks.is_none() && !is_owned_already;
        if is_new_child
            && step.write.is_some()
            && let Some(Err(refusal)) = dry_run
        {
            let mut handed_over = live.clone();
            if let Some(entries) = metadata.get("managedFields") {
                handed_over["metadata"]["managedFields"] = entries.clone();
            }
            if !self
                .is_valid_after_hand_over(step, &resource, &handed_over, &refusal)
                .await?
            {
                // No watch reports on an object that is not a child, so it must be read again.
                self.written.lock().stale_keys.push(key.clone());
                return Err(self.failed(key, "adopted", &refusal));
            }
        }

        let patch = json!({"metadata": metadata});
        let reply = self
            .backend
            .patch(&resource, key, &self.manager, Patch::Merge(&patch))
            .await;
        let reply = self.accept(key, "changed", reply)?;
        self.learn(reply.clone(), Some(seen));
        Ok(reply)
    }

    /// Returns the object as the step's apply would leave it, or `None` if no apply is tried on this
    /// version of it.
    async fn try_apply(
        &self,
        resource: &Resource,
        step: &Step,
        seen: &Object,
    ) -> Option<Result<Value, ApiError>> {
        let payload = step.payload(Some(seen), false).filter(|_| is_tried(step))?;
        if payload["apiVersion"] != *resource.api_version {
            return None;
        }
        let mut manifest = conditional(&payload, Some(seen));
        nulls::remove_all(&mut manifest);
        // The object may still have an earlier parent as its controller, and can have only one.
        manifest["metadata"]
            .as_object_mut()?
            .remove("ownerReferences");
        let patch = Patch::Apply(&manifest);
        Some(
            self.backend
                .try_patch(resource, &step.key, &self.manager, patch)
                .await,
        )
    }

    /// Gives a child its source mark, and changes nothing else.
    pub async fn set_source_mark(&self, child: &Object, source: u64) -> Result<(), Failed> {
        let resource = self.resource(&child.key, &child.api_version).await?;
        let patch = json!({"metadata": {
            "resourceVersion": child.version.to_string(),
            "annotations": {marks::SOURCE: marks::source_to_text(source)},
        }});
        let reply = self
            .backend
            .patch(&resource, &child.key, &self.manager, Patch::Merge(&patch));
        self.learn(
            self.accept(&child.key, "changed", reply.await)?,
            Some(child),
        );
        Ok(())
    }

    /// Removes the old controller's finalizers from the parent, and its ownership of the status fields.
    pub(crate) async fn take_over_parent(&mut self) -> Result<(), Failed> {
        let live = self
            .read_as_seen(self.parent_resource, &self.parent)
            .await?;
        let entries = &live["metadata"]["managedFields"];
        let metadata = take_over::parent_patch(&self.parent, entries, self.grant);
        self.patch_parent(metadata).await
    }

    /// Checks the live parent before an ownerReference is added. A delete with `--cascade=orphan`
    /// may have removed the reference, and putting it back would get the child garbage-collected.
    async fn confirm_parent(&self) -> Result<(), Failed> {
        let is_parent_unchanged = async || {
            let live = self
                .backend
                .get(self.parent_resource, &self.parent.key)
                .await
                .ok()
                .flatten();
            let live = live.and_then(|live| Object::parse(live).ok());
            live.is_some_and(|live| {
                live.uid == self.parent.uid
                    && live.deleting == self.parent.deleting
                    && !live.orphaning
            })
        };
        if *self.may_add_owner.get_or_init(is_parent_unchanged).await {
            Ok(())
        } else {
            Err(self.mark_stale(&self.parent.key))
        }
    }
}
