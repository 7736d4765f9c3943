//! Makes an existing object a child of a parent, by setting its marks, its ownerReference and its
//! field managers.

use oarlock_core::{
    model::{
        Object,
        fields::{self, items},
        marks::{self, Marks},
        nulls,
    },
    plan::{Claim, Step, owner_reference},
};
use oarlock_kube::{Patch, Resource};
use serde_json::{Value, json};

use super::writer::{Failed, Writer, conditional};

impl Writer<'_> {
    /// Sends a single patch, so that a crash leaves the object either untouched or fully claimed.
    pub(super) async fn claim(
        &self,
        step: &Step,
        claim: Claim,
        seen: &Object,
    ) -> Result<Object, Failed> {
        let api = &self.config.api;
        let key = &step.key;
        let resource = self.resource(key, &seen.api_version).await?;
        let live = self.read_as_seen(&resource, seen).await?;
        let is_owned_already = seen
            .owner
            .as_ref()
            .is_some_and(|owner| owner.uid == self.parent.uid);
        if step.owned && !is_owned_already {
            self.confirm_parent().await?;
        }
        tracing::debug!(child = %key, "{claim:?}");

        let is_foreign =
            |owner: &&Value| owner["controller"] != true && owner["uid"] != *self.parent.uid;
        let mut owners: Vec<_> = items(&live["metadata"]["ownerReferences"])
            .filter(is_foreign)
            .cloned()
            .collect();
        if step.owned {
            owners.push(owner_reference(&self.parent));
        }

        // The digest and the source describe the content that was last applied. A claim applies no
        // content, so it keeps the old ones.
        let old = seen.marks.as_ref();
        let marks = Marks {
            digest: old.and_then(|old| old.digest),
            source: old.and_then(|old| old.source),
            ..step.marks.clone()
        };
        let mut metadata = json!({
            "resourceVersion": seen.version.to_string(),
            "labels": {marks::CONTROLLER: self.reconciler.name},
            "annotations": marks.annotations(key),
            "ownerReferences": owners,
        });

        if claim != Claim::Mark
            && let Some((ours, applied)) = self.dry_run_apply(step, &resource, seen).await
        {
            metadata["managedFields"] =
                hand_over(&live["metadata"]["managedFields"], ours, claim).into();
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
        }

        let patch = json!({"metadata": metadata});
        let reply = api
            .patch(&resource, key, &self.manager, Patch::Merge(&patch))
            .await;
        let reply = self.parse(key, "claimed", reply)?;
        self.learn(reply.clone(), Some(seen));
        Ok(reply)
    }

    /// Checks the live parent before an ownerReference is added. A delete with `--cascade=orphan`
    /// may have removed the reference, and putting it back would get the child garbage-collected.
    async fn confirm_parent(&self) -> Result<(), Failed> {
        let is_parent_unchanged = async || {
            let live = self
                .config
                .api
                .get(&self.config.resource, &self.parent.key)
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
        if *self.parent_confirmed.get_or_init(is_parent_unchanged).await {
            Ok(())
        } else {
            Err(self.mark_stale(&self.parent.key))
        }
    }

    /// Dry-runs the step's apply. Returns the host's managedFields entry and the whole object, as
    /// the apply would leave them.
    async fn dry_run_apply(
        &self,
        step: &Step,
        resource: &Resource,
        seen: &Object,
    ) -> Option<(Value, Value)> {
        let payload = step.write.and_then(|_| step.payload(Some(seen), false))?;
        if payload["apiVersion"] != *resource.api_version {
            return None;
        }
        let mut manifest = conditional(&payload, Some(seen));
        nulls::remove_all(&mut manifest);
        // The object may still have an earlier parent as its controller, and can have only one.
        manifest["metadata"]
            .as_object_mut()?
            .remove("ownerReferences");
        let reply = self
            .config
            .api
            .patch(
                resource,
                &step.key,
                &self.manager,
                Patch::DryApply(&manifest),
            )
            .await
            .ok()?;
        let is_ours =
            |entry: &&Value| entry["manager"] == *self.manager && entry["operation"] == "Apply";
        let ours = items(&reply["metadata"]["managedFields"])
            .find(is_ours)?
            .clone();
        Some((ours, reply))
    }
}

/// Makes the host the only manager of its fields, since an apply removes no field that another
/// shares. In an adoption, the fields of the object's earlier writers become the host's too.
fn hand_over(entries: &Value, mut ours: Value, claim: Claim) -> Vec<Value> {
    let wanted = ours["fieldsV1"].clone();
    let mut others = Vec::new();
    let not_content =
        json!({"f:metadata": {"f:finalizers": {}, "f:ownerReferences": {}}, "f:status": {}});
    for mut entry in items(entries).cloned() {
        let manager = entry["manager"].as_str().unwrap_or_default();
        let is_tool = [
            "kubectl",
            "kubectl-client-side-apply",
            "kubectl-create",
            "helm",
        ]
        .contains(&manager);
        let is_writer = is_tool || fields::overlaps(&entry["fieldsV1"], &wanted);
        let is_ours = manager.starts_with("oarlock/") && entry["operation"] == "Apply";
        let comparable =
            entry["apiVersion"] == ours["apiVersion"] && entry["subresource"].is_null();

        if comparable && (is_ours || (claim == Claim::Adopt && is_writer)) {
            let mut taken = entry["fieldsV1"].clone();
            if !is_ours {
                drop_subtrees(&mut taken, &not_content);
            }
            fields::add(&mut ours["fieldsV1"], &taken);
            fields::subtract(&mut entry["fieldsV1"], &taken);
        } else if entry["manager"] == ours["manager"] && entry["operation"] == "Apply" {
            continue;
        }

        fields::subtract(&mut entry["fieldsV1"], &wanted);
        if entry["fieldsV1"]
            .as_object()
            .is_some_and(|fields| !fields.is_empty())
        {
            others.push(entry);
        }
    }
    others.push(ours);
    others
}

/// Removes from a managedFields set each subtree at which `paths` has an empty object.
fn drop_subtrees(set: &mut Value, paths: &Value) {
    let Some(set) = set.as_object_mut() else {
        return;
    };
    for (name, below) in paths.as_object().into_iter().flatten() {
        let is_leaf = below.as_object().is_some_and(|below| below.is_empty());
        if is_leaf {
            set.remove(name);
        } else if let Some(subtree) = set.get_mut(name) {
            drop_subtrees(subtree, below);
        }
    }
}
