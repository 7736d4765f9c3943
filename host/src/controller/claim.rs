//! Takes an existing object for a parent: its marks, its ownerReference and its field managers.

use serde_json::{Value, json};

use super::execute::{Executor, Failed, conditional};
use crate::{
    cluster::{Patch, Resource},
    model::{
        Object,
        fields::{self, items},
        marks::{self, Marks},
    },
    plan::{Claim, Step, owner_reference},
};

impl Executor<'_> {
    /// One patch, so that a crash leaves the object either as it was or wholly claimed.
    pub(super) async fn claim(&self, step: &Step, claim: Claim, seen: &Object) -> Result<Object, Failed> {
        let (api, key) = (&self.setup.api, &step.key);
        let resource = self.resource(key, &seen.api_version).await?;
        let live = api.get(&resource, key).await.map_err(|error| self.failed(key, "read", &error))?;
        let is_as_seen =
            |live: &Value| live["metadata"]["resourceVersion"].as_str() == Some(&seen.version.to_string());
        let live = live.filter(is_as_seen).ok_or_else(|| self.is_stale(key))?;
        if step.owned && seen.owner.as_ref().is_none_or(|owner| owner.uid != self.parent.uid) {
            self.confirm_parent().await?;
        }
        tracing::debug!(child = %key, "{claim:?}");

        let is_foreign = |owner: &&Value| owner["controller"] != true && owner["uid"] != *self.parent.uid;
        let mut owners: Vec<_> =
            items(&live["metadata"]["ownerReferences"]).filter(is_foreign).cloned().collect();
        owners.extend(step.owned.then(|| owner_reference(&self.parent)));
        // The digest says what was last sent, and nothing has been yet.
        let marks = Marks { digest: seen.marks.as_ref().and_then(|old| old.digest), ..step.marks.clone() };
        let mut metadata = json!({
            "resourceVersion": seen.version.to_string(),
            "labels": {marks::CONTROLLER: self.fleet.name},
            "annotations": marks.annotations(key),
            "ownerReferences": owners,
        });
        if claim != Claim::Mark
            && let Some(ours) = self.fields_of(step, &resource, seen).await
        {
            metadata["managedFields"] = hand_over(&live["metadata"]["managedFields"], ours, claim).into();
        }
        let reply =
            api.patch(&resource, key, &self.manager, Patch::Merge(&json!({"metadata": metadata}))).await;
        let reply = self.parse(key, "claimed", reply)?;
        self.learn(reply.clone(), Some(seen));
        Ok(reply)
    }

    /// A missing ownerReference may be the work of `--cascade=orphan`, and putting it back would
    /// have the child deleted.
    async fn confirm_parent(&self) -> Result<(), Failed> {
        let look = async || {
            let live = self.setup.api.get(&self.setup.resource, &self.parent.key).await.ok().flatten();
            let live = live.and_then(|live| Object::parse(live).ok());
            live.is_some_and(|live| {
                live.uid == self.parent.uid && live.deleting == self.parent.deleting && !live.orphaning
            })
        };
        if *self.parent_confirmed.get_or_init(look).await {
            Ok(())
        } else {
            Err(self.is_stale(&self.parent.key))
        }
    }

    /// The managedFields entry that applying the step would leave.
    async fn fields_of(&self, step: &Step, resource: &Resource, seen: &Object) -> Option<Value> {
        let manifest =
            step.write.and(step.manifest.as_ref()).filter(|it| it["apiVersion"] == *resource.api_version)?;
        let mut manifest = conditional(manifest, Some(seen));
        // The object may still have an earlier parent as its controller, and can have only one.
        manifest["metadata"].as_object_mut()?.remove("ownerReferences");
        let reply = self
            .setup
            .api
            .patch(resource, &step.key, &self.manager, Patch::DryApply(&manifest))
            .await
            .ok()?;
        items(&reply["metadata"]["managedFields"])
            .find(|it| it["manager"] == *self.manager && it["operation"] == "Apply")
            .cloned()
    }
}

/// Makes the host the only manager of its fields, since an apply removes no field that another
/// shares. In an adoption, the fields of the object's earlier writers become the host's too.
fn hand_over(entries: &Value, mut ours: Value, claim: Claim) -> Vec<Value> {
    let (wanted, mut others) = (ours["fieldsV1"].clone(), Vec::new());
    let not_content = json!({"f:metadata": {"f:finalizers": {}, "f:ownerReferences": {}}, "f:status": {}});
    for mut entry in items(entries).cloned() {
        let manager = entry["manager"].as_str().unwrap_or_default();
        let is_tool = ["kubectl", "kubectl-client-side-apply", "kubectl-create", "helm"].contains(&manager);
        let is_writer = is_tool || fields::overlaps(&entry["fieldsV1"], &wanted);
        let is_ours = manager.starts_with("oarlock/") && entry["operation"] == "Apply";
        let comparable = entry["apiVersion"] == ours["apiVersion"] && entry["subresource"].is_null();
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
        if entry["fieldsV1"].as_object().is_some_and(|fields| !fields.is_empty()) {
            others.push(entry);
        }
    }
    others.push(ours);
    others
}

fn drop_subtrees(set: &mut Value, paths: &Value) {
    for (name, below) in paths.as_object().into_iter().flatten() {
        match (below.as_object().is_some_and(|below| below.is_empty()), set.as_object_mut()) {
            (true, Some(set)) => drop(set.remove(name)),
            (false, Some(set)) => set.get_mut(name).into_iter().for_each(|set| drop_subtrees(set, below)),
            (_, None) => {}
        }
    }
}
