//! Decides what `spec.takeOver` lets the host take from a controller that has been stopped.

use serde_json::{Value, json};

use super::hand_over;
use crate::{
    api::TakeOver,
    model::{
        Grant, GroupKind, Object, fields,
        fields::{ItemId, items},
        marks,
    },
};

impl TakeOver {
    pub fn lists_manager(&self, name: &str) -> bool {
        self.field_managers.iter().any(|listed| listed == name)
    }

    pub fn lists_owner(&self, kind: &GroupKind) -> bool {
        self.owners.contains(&kind.to_string())
    }

    pub fn lists_finalizer(&self, name: &str) -> bool {
        self.finalizers.iter().any(|listed| listed == name)
    }

    /// Whether the old controller has written to the object: to its status subresource if
    /// `is_status` is set, and otherwise to the object itself.
    fn has_written(&self, object: &Object, is_status: bool) -> bool {
        let mut managers = object.managers.iter();
        managers.any(|manager| manager.is_status == is_status && self.lists_manager(&manager.name))
    }

    /// Whether an object that is not this parent's child may become one.
    pub(super) fn covers(&self, object: &Object, parent: &Object) -> bool {
        if object.marks.is_some() {
            return false;
        }
        match &object.owner {
            None => self.has_written(object, false),
            Some(owner) if owner.uid == parent.uid => self.has_written(object, false),
            // The child of another parent of the same kind is never taken over.
            Some(owner) => owner.kind != parent.key.kind && self.lists_owner(&owner.kind),
        }
    }

    /// Whether a child still has fields or a finalizer of the old controller.
    pub(super) fn has_traces_on(&self, child: &Object) -> bool {
        self.has_written(child, false) || self.finalizers_without_old(child).is_some()
    }

    /// The object's other finalizers, if it has one of the old controller's.
    pub fn finalizers_without_old<'a>(&self, object: &'a Object) -> Option<Vec<&'a str>> {
        let all = object.finalizers.iter().map(|name| &**name);
        let others: Vec<_> = all.filter(|name| !self.lists_finalizer(name)).collect();
        (others.len() < object.finalizers.len()).then_some(others)
    }
}

/// Whether a parent still has a finalizer of the old controller, or a status that it wrote.
pub(crate) fn has_traces_on_parent(parent: &Object, grant: &Grant) -> bool {
    let old = &grant.take_over;
    old.finalizers_without_old(parent).is_some() || has_old_status(parent, grant)
}

fn has_old_status(parent: &Object, grant: &Grant) -> bool {
    !grant.decorates() && grant.take_over.has_written(parent, true)
}

/// The merge patch of a parent's metadata that removes the old controller's finalizers and its
/// managedFields for the status. Its conditions then count as the plugin's, so the next status drops
/// each that the plugin does not set.
pub fn parent_patch(parent: &Object, managed_fields: &Value, grant: &Grant) -> Value {
    let old = &grant.take_over;
    let mut metadata = json!({});
    if let Some(others) = old.finalizers_without_old(parent) {
        metadata["finalizers"] = json!(others);
    }
    if has_old_status(parent, grant) {
        let is_old_status = |entry: &Value| {
            entry["subresource"] == "status"
                && old.lists_manager(entry["manager"].as_str().unwrap_or_default())
        };
        let (old_entries, others): (Vec<_>, Vec<_>) =
            items(managed_fields).partition(|entry| is_old_status(entry));

        // If a third party writes the status too, only the conditions that the annotation lists count as the
        // plugin's. So the old controller's types are added to it. Otherwise the annotation is removed.
        let record = if others.iter().any(|entry| is_foreign_status(entry)) {
            let types = old_entries.iter().flat_map(|entry| condition_types(entry));
            Some(Vec::from_iter(types.chain(parent.annotation(marks::CONDITIONS))).join(","))
        } else {
            None
        };
        metadata["annotations"][marks::CONDITIONS] = record.into();
        metadata["managedFields"] = hand_over::to_patch(others.into_iter().cloned().collect());
    }
    metadata
}

fn is_foreign_status(entry: &Value) -> bool {
    let manager = entry["manager"].as_str().unwrap_or_default();
    entry["subresource"] == "status" && !marks::is_field_manager(manager)
}

/// The types of the conditions that a managedFields entry owns. An atomic list has none.
fn condition_types(entry: &Value) -> impl Iterator<Item = String> {
    let conditions = fields::list_items(&entry["fieldsV1"]["f:status"]["f:conditions"]);
    conditions.filter_map(|(id, _)| match id {
        ItemId::Keys(keys) => Some(keys.get("type")?.as_str()?.to_owned()),
        ItemId::Value(_) => None,
    })
}

/// The `--take-over` flag of `oarlock load` that would let the host take over an object that has a child's name.
/// Returns `None` if no such flag would.
pub fn flag_for(object: &Object, parent: &Object) -> Option<String> {
    let (flag, take_over) = match &object.owner {
        Some(owner) if owner.uid != parent.uid => {
            let take_over = TakeOver {
                owners: vec![owner.kind.to_string()],
                ..TakeOver::default()
            };
            (format!("owner={}", owner.kind), take_over)
        }
        _ => {
            let writer = object.managers.iter().find(|manager| !manager.is_status)?;
            let take_over = TakeOver {
                field_managers: vec![writer.name.to_string()],
                ..TakeOver::default()
            };
            (format!("manager={}", writer.name), take_over)
        }
    };
    take_over
        .covers(object, parent)
        .then(|| format!("--take-over {flag}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        children::{Family, Plan, PlanContext, check},
        model::{Answer, AnsweredChild, Body, Snapshot},
    };

    fn object(kind: &str, metadata: Value) -> Object {
        let mut object = json!({"apiVersion": "a.example/v1", "kind": kind, "metadata": metadata});
        object["metadata"]["name"] = "x".into();
        Object::parse(object).unwrap()
    }

    #[test]
    fn the_old_conditions_become_the_plugins_even_if_someone_else_has_one_too() {
        let entry = |manager: &str, name: &str| {
            let conditions = json!({format!(r#"k:{{"type":"{name}"}}"#): {}});
            let set = json!({"f:status": {"f:conditions": conditions}});
            json!({"manager": manager, "subresource": "status", "fieldsV1": set})
        };
        let entries = json!([entry("old", "Updated"), entry("scanner", "Scanned")]);
        let parent = object("App", json!({"managedFields": entries}));
        let mut grant = Grant::default();
        grant.take_over.field_managers.push("old".into());

        let patch = parent_patch(&parent, &entries, &grant);
        assert_eq!(patch["annotations"][marks::CONDITIONS], "Updated");
        assert_eq!(patch["managedFields"], json!([entries[1]]));
    }

    #[test]
    fn an_object_is_covered_only_by_the_manager_or_the_owner_that_is_listed() {
        let old = TakeOver {
            field_managers: vec!["old".into()],
            owners: vec!["OldApp.a.example".into(), "App.a.example".into()],
            finalizers: Vec::new(),
        };
        let parent = object("App", json!({"uid": "parent"}));
        let owned_by = |kind: &str, uid: &str| json!([{"apiVersion": "a.example/v1", "kind": kind, "uid": uid, "controller": true}]);
        for (owners, manager, subresource, expected) in [
            (json!([]), "old", "", true),
            (json!([]), "old", "status", false),
            (json!([]), "other", "", false),
            (owned_by("App", "parent"), "old", "", true),
            (owned_by("App", "parent"), "other", "", false),
            (owned_by("App", "sibling"), "old", "", false),
            (owned_by("OldApp", "any"), "other", "", true),
            (owned_by("Stranger", "any"), "old", "", false),
        ] {
            let entries = json!([{"manager": manager, "subresource": subresource}]);
            let metadata = json!({"ownerReferences": owners, "managedFields": entries});
            let child = object("Thing", metadata.clone());
            assert_eq!(old.covers(&child, &parent), expected, "{metadata}");
            assert!(!TakeOver::default().covers(&child, &parent));
        }
    }

    #[test]
    fn nothing_is_taken_in_a_namespace_that_the_parent_asks_for_but_does_not_own() {
        let manifests = [
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "env-a"}}),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "namespace": "env-a"}}),
        ];
        let mut answer = Answer::default();
        let mut view = Snapshot::default();
        for mut manifest in manifests {
            answer.children.push(AnsweredChild {
                body: Body::Manifest(manifest.to_string()),
                options: Default::default(),
                mutated: None,
            });
            manifest["metadata"]["managedFields"] = json!([{"manager": "old"}]);
            let existing = Object::parse(manifest).unwrap();
            view.children.insert(existing.key.clone(), existing);
        }
        let rules = json!([
            {"apiVersion": "v1", "kind": "Namespace", "names": ["env-*"]},
            {"apiVersion": "v1", "kind": "ConfigMap"},
        ]);
        let mut grant = Grant {
            children: serde_json::from_value(rules).unwrap(),
            ..Grant::default()
        };
        grant.take_over.field_managers.push("old".into());

        let parent = object("App", json!({"namespace": "shop", "uid": "parent"}));
        let context = PlanContext {
            outside: &crate::model::Recorded::default(),
            now: jiff::Timestamp::UNIX_EPOCH,
            grant: &grant,
            parent: &parent,
            family: &Family::of(&parent, &grant, &view),
            view: &view,
            memory: &Default::default(),
            released: &Default::default(),
            finalizes: false,
            root_budget: 100,
        };
        let plan = Plan::serve(check(answer, context).unwrap(), context, false);
        let claims: Vec<_> = plan.steps.iter().map(|step| step.ownership_patch).collect();
        assert_eq!(
            claims,
            [Some(crate::children::OwnershipPatch::TakeOver), None]
        );
    }
}
