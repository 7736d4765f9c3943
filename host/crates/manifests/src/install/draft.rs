//! A WasmController or a WasmPolicy that a command is editing.
//!
//! A command changes a few fields of a resource that people edit too, and may keep in Git. So a [`Draft`] has types
//! for those fields, and leaves each field that is not changed exactly as it was written. A list is one field.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use oarlock_core::{
    api::{
        API_VERSION, AppliesTo, ChildRule, Delegate, Endpoint, Exception, FailurePolicy, Limits,
        Match, Mode, ParentSpec, PatchRule, PluginSource, ReadRule, TakeOver, WasmController,
        WasmPolicy,
    },
    guest::PluginType,
    model::{Managed, Object, StoredController, StoredPolicy, fields::merge_patch},
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::ResourceName;

/// The fields that a command may edit, with the resource as it was read, so that only the changes are written back.
#[derive(Clone)]
pub struct Draft {
    pub plugin_type: PluginType,
    pub metadata: ObjectMeta,
    pub spec: DraftSpec,
    /// The rules under which the controller may still have children, from `status.childKinds`.
    pub recorded_children: Vec<ChildRule>,
    /// The resource as it was read, and its typed fields as they were then.
    original: (Value, Value),
}

/// The fields of either kind of spec that the commands read or change. One that is unset gets its default from the CRD.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DraftSpec {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<PluginSource>,
    #[serde(skip_serializing_if = "Map::is_empty")]
    pub config: Map<String, Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<ReadRule>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,

    // A controller's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegate: Option<Delegate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentSpec>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ChildRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<PatchRule>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub manage_child_crds: BTreeMap<String, bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub take_over: Option<TakeOver>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rollout: Option<DraftRollout>,

    // A policy's.
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub matches: Option<Match>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub applies_to: Vec<AppliesTo>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<Mode>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mutating: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_policy: Option<FailurePolicy>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<Exception>,
}

/// The field of `spec.rollout` that `load` may set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DraftRollout {
    pub allow_pins: bool,
}

#[derive(Serialize, Deserialize)]
struct Typed {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: DraftSpec,
}

impl Draft {
    /// A resource with nothing in it yet.
    pub fn blank(name: &ResourceName) -> Self {
        let metadata = ObjectMeta {
            name: Some(name.name.clone()),
            ..ObjectMeta::default()
        };
        let resource = json!({"apiVersion": API_VERSION, "kind": name.kind(), "metadata": metadata, "spec": {}});
        Self::new(
            name.plugin_type,
            resource,
            Typed {
                metadata,
                spec: DraftSpec::default(),
            },
        )
    }

    /// The error names the field that is invalid.
    pub fn parse(plugin_type: PluginType, resource: Value) -> Result<Self> {
        let typed = serde_path_to_error::deserialize(&resource)
            .map_err(|error| anyhow!("the {} is invalid: {error}", plugin_type.kind()))?;
        Ok(Self::new(plugin_type, resource, typed))
    }

    pub fn of(stored: &Managed) -> Result<Self> {
        let mut draft = Self::parse(stored.plugin_type(), stored.object().value())?;
        if let Managed::Controller(controller) = stored {
            draft.recorded_children = controller.status.child_kinds.clone();
        }
        Ok(draft)
    }

    /// Like [`Self::of`], with the config that a delegated controller's team has chosen.
    pub fn with_config_of(stored: &Managed) -> Result<Self> {
        let mut draft = Self::of(stored)?;
        draft.spec.config = stored.config();
        Ok(draft)
    }

    /// Like [`Self::of`], for an administrator's load. A delegated controller gets the config that serves, since what its team
    /// asks for may be held or refused.
    pub fn to_load_into(stored: &Managed) -> Result<Self> {
        let mut draft = Self::of(stored)?;
        if let Some(current) = stored.current().filter(|_| stored.team().is_some()) {
            draft.spec.config = Map::clone(&current.config);
        }
        Ok(draft)
    }

    fn new(plugin_type: PluginType, resource: Value, typed: Typed) -> Self {
        Self {
            plugin_type,
            original: (resource, json!(typed)),
            metadata: typed.metadata,
            spec: typed.spec,
            recorded_children: Vec::new(),
        }
    }

    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata
            .annotations
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    pub fn annotate(&mut self, key: &str, value: String) {
        self.metadata
            .annotations
            .get_or_insert_default()
            .insert(key.into(), value);
    }

    pub fn remove_annotation(&mut self, key: &str) {
        if let Some(annotations) = &mut self.metadata.annotations {
            annotations.remove(key);
        }
    }

    /// Whether the field of the spec at this JSON Pointer was written as `[]` or `{}`. The typed spec cannot
    /// tell that apart from an absent field.
    pub(super) fn is_written_as_empty(&self, pointer: &str) -> bool {
        self.original.0["spec"]
            .pointer(pointer)
            .is_some_and(|it| *it == json!([]) || *it == json!({}))
    }

    pub fn is_changed(&self) -> bool {
        self.typed_fields() != self.original.1
    }

    fn typed_fields(&self) -> Value {
        json!({"metadata": self.metadata, "spec": self.spec})
    }

    /// The whole resource with the changes.
    pub fn to_json(&self) -> Value {
        let (resource, before) = &self.original;
        with_changes(resource, before, &self.typed_fields())
    }

    /// The changes as a JSON merge patch, which holds only while the resource has this resourceVersion.
    pub fn to_patch(&self, version: u64) -> Value {
        let mut patch = merge_patch(&self.original.0, &self.to_json());
        patch["metadata"]["resourceVersion"] = version.to_string().into();
        patch
    }

    /// The WasmController that would be stored, with its defaults. Fails if it would be invalid.
    pub fn controller(&self) -> Result<WasmController> {
        let mut controller = StoredController::parse(&Object::parse(self.to_json())?)?.resource?;
        // A team's request does not override the draft.
        controller.spec.plugin = self.spec.plugin.clone().unwrap_or_default();
        controller.spec.config = self.spec.config.clone();
        controller.status.get_or_insert_default().child_kinds = self.recorded_children.clone();
        Ok(controller)
    }

    /// Fails if the host would refuse this WasmRollout.
    pub fn check_allowed(&self) -> Result<()> {
        let refusal = StoredController::parse(&Object::parse(self.to_json())?)?.refusal;
        refusal.map_or(Ok(()), |it| Err(anyhow!(it.message)))
    }

    /// The WasmPolicy that would be stored, with its defaults. Fails if it would be invalid.
    pub fn policy(&self) -> Result<WasmPolicy> {
        Ok(StoredPolicy::parse(&Object::parse(self.to_json())?)?.resource?)
    }
}

/// Applies a command's edits to the JSON as it was `written`. `before` and `after` are the typed fields,
/// serialised before and after the edits. Only the keys in which they differ are changed or removed, so unknown
/// fields and omitted defaults stay as they were written.
fn with_changes(written: &Value, before: &Value, after: &Value) -> Value {
    let (Value::Object(written), Value::Object(before), Value::Object(after)) =
        (written, before, after)
    else {
        return after.clone();
    };
    let mut changed = written.clone();
    // Drop the keys that the edits have removed.
    changed.retain(|key, _| after.contains_key(key) || !before.contains_key(key));
    for (key, value) in after
        .iter()
        .filter(|(key, value)| before.get(*key) != Some(value))
    {
        let [written, before] = [written, before].map(|map| map.get(key).unwrap_or(&Value::Null));
        changed.insert(key.clone(), with_changes(written, before, value));
    }
    changed.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_changed_stays_as_it_was_written() {
        let rule = json!({"apiVersion": "v1", "kind": "Secret", "adoption": "Never"});
        let spec = json!({
            "parent": {"apiVersion": "x.example/v1", "kind": "Thing", "allowDelete": true},
            "children": [rule], "config": {"old": 1}, "resyncPeriod": "60m",
        });
        let written = json!({"metadata": {"name": "a"}, "spec": spec});
        let mut draft = Draft::parse(PluginType::Reconciler, written.clone()).unwrap();
        assert!(!draft.is_changed());
        assert_eq!(draft.to_json(), written);

        let parent = draft.spec.parent.as_mut().unwrap();
        parent.allow_delete = false;
        parent.manage_crd = Some(true);
        draft.spec.config = Map::from_iter([("unset".to_owned(), Value::Null)]);
        let spec = json!({
            "parent": {"apiVersion": "x.example/v1", "kind": "Thing", "manageCrd": true},
            "children": [rule], "config": {"unset": null}, "resyncPeriod": "60m",
        });
        assert_eq!(draft.to_json()["spec"], spec);
        let patch = json!({"parent": {"allowDelete": null, "manageCrd": true}, "config": {"old": null, "unset": null}});
        assert_eq!(
            draft.to_patch(7),
            json!({"metadata": {"resourceVersion": "7"}, "spec": patch})
        );
    }
}
