//! Parses JSON into an [`Object`]. Parsing each child in full would be most of the host's work, so
//! only its metadata, its status and a few fields of its spec are parsed. The rest stays text.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use serde_json::{
    Map, Value,
    value::{RawValue, to_raw_value},
};

use super::{Data, Hashes, Label, Object, Owner, managed_fields::ManagedFields};
use crate::model::{
    Grace, GroupKind, Health, ObjectKey,
    compact::{Category, CompressedJson, Interner, shared},
    fields::items,
    marks,
    marks::Marks,
    quick_hash, record,
};

/// The members of a JSON object, whose values stay text.
pub type Fields<'a> = BTreeMap<String, &'a RawValue>;

/// JSON with fewer brackets than this cannot be too deeply nested to be parsed later.
const FEW_BRACKETS: usize = 100;

impl Object {
    /// Fails if the object lacks an apiVersion, a kind or a name.
    pub fn parse(value: Value) -> Result<Self> {
        Self::from_json(&value.to_string())
    }

    /// Like [`Self::parse`], for JSON text.
    pub fn from_json(json: &str) -> Result<Self> {
        Self::from_fields(serde_json::from_str(json).context("it is not an object")?)
    }

    /// For an item of a list, which may have no apiVersion and no kind of its own.
    pub fn from_item(json: &str, api_version: &str, kind: &str) -> Result<Self> {
        let api_version = to_raw_value(api_version)?;
        let kind = to_raw_value(kind)?;
        let mut fields: Fields<'_> = serde_json::from_str(json).context("it is not an object")?;
        fields.insert("apiVersion".into(), &api_version);
        fields.insert("kind".into(), &kind);
        Self::from_fields(fields)
    }

    fn from_fields(fields: Fields<'_>) -> Result<Self> {
        let string = |name: &str| serde_json::from_str::<String>(fields.get(name)?.get()).ok();
        let api_version = string("apiVersion").context("it has no apiVersion")?;
        let kind = GroupKind::new(&api_version, &string("kind").context("it has no kind")?);

        let mut raw_metadata = members(fields.get("metadata").copied());
        let managed_fields = ManagedFields::parse(raw_metadata.remove("managedFields"));
        let outline = outline(&kind, &fields, &raw_metadata)?;
        let metadata = &outline["metadata"];
        let name = metadata["name"]
            .as_str()
            .context("it has no metadata.name")?;
        let namespace = text(&metadata["namespace"]);
        let spec = || tree(&members(fields.get("spec").copied())).unwrap_or_default();
        let key = match record::title(&kind, spec) {
            Some(title) => ObjectKey::titled(kind, namespace, name, title),
            None => ObjectKey::new(kind, namespace, name),
        };

        let manager = marks::field_manager(text(&metadata["labels"][marks::CONTROLLER]));
        let applied = managed_fields.applied_by(&manager);
        let applied_owners = quick_hash(applied.as_ref().and_then(|it| it.owners));
        let applied_set = applied.as_ref().map_or("null", |it| &it.without_owners);
        let hashes = Hashes {
            without_status: quick_hash((
                applied_set,
                applied_owners,
                texts_except(&fields, &["metadata", "status"]),
                texts_except(&raw_metadata, &["resourceVersion"]),
            )),
            status: quick_hash(fields.get("status").map(|status| status.get())),
            applied_owners,
        };

        // Parsing the JSON and printing it again sorts its keys. For a child, which has `applied` fields, that is put
        // off until a plugin reads it whole, which is rare. But a child that may be nested too deeply is parsed now,
        // so that the error is not lost.
        let mut json = joined(fields, &raw_metadata)?;
        let brackets = json.bytes().filter(|byte| matches!(byte, b'{' | b'['));
        let is_canonical = applied.is_none() || brackets.count() >= FEW_BRACKETS;
        if is_canonical {
            json = serde_json::from_str::<Value>(&json)?.to_string();
        }
        let category = match applied {
            Some(_) => Category::Child,
            None => Category::OtherObject,
        };

        let health = Health::of(&key.kind, &outline);
        let has_succeeded = health == Health::Ready
            && (!key.kind.is_pod() || outline["status"]["phase"] == "Succeeded");
        let data = Data {
            api_version: shared(&api_version),
            uid: text(&metadata["uid"]).into(),
            version: text(&metadata["resourceVersion"]).parse().unwrap_or(0),
            generation: metadata["generation"].as_i64(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            paused: metadata["annotations"][marks::PAUSED] == "true",
            pin: metadata["annotations"][marks::PIN].as_str().map(Box::from),
            plugin_version: metadata["annotations"][marks::VERSION]
                .as_str()
                .map(Arc::from),
            finalizers: items(&metadata["finalizers"])
                .map(|name| text(name).into())
                .collect(),
            owner: controller_owner(metadata),
            marks: Marks::read(&key, &metadata["annotations"]),
            has_succeeded,
            health,
            grace: Grace::of(&key.kind, &outline).map(Box::new),
            shares_conditions: managed_fields.others_write_conditions(),
            has_unchosen_steps: key.kind.is(crate::api::GROUP, "WasmController")
                && !managed_fields.is_empty()
                && !managed_fields.has_chosen_steps(),
            last_editor: managed_fields.last_editor(&manager),
            managers: managed_fields.foreign_managers(),
            labels: labels(metadata),
            applied: shared(applied_set),
            hashes,
            json: CompressedJson::new(&key.kind, category, &json),
            is_canonical,
            key,
        };

        Ok(Self {
            is_baseline_applied: false,
            ignored: 0,
            lost_baseline: None,
            orphaning: data.deleting && data.has_finalizer("orphan"),
            data: Arc::new(data),
        })
    }
}

/// Removes the status and the resourceVersion from an object's JSON.
pub fn without_status(json: &str) -> Option<String> {
    let mut fields: Fields<'_> = serde_json::from_str(json).ok()?;
    fields.remove("status");
    let mut metadata = members(fields.get("metadata").copied());
    metadata.remove("resourceVersion");
    joined(fields, &metadata).ok()
}

/// The members of a JSON object. There are none if the JSON is absent, or is not an object.
fn members(json: Option<&RawValue>) -> Fields<'_> {
    let members = json.and_then(|json| serde_json::from_str(json.get()).ok());
    members.unwrap_or_default()
}

/// The JSON of an object with these fields, but with this metadata.
fn joined(fields: Fields<'_>, metadata: &Fields<'_>) -> Result<String> {
    let metadata = to_raw_value(metadata)?;
    let mut fields: Fields<'_> = fields;
    fields.insert("metadata".into(), &metadata);
    Ok(serde_json::to_string(&fields)?)
}

fn texts_except<'a>(fields: &'a Fields<'_>, left_out: &[&str]) -> Vec<(&'a str, &'a str)> {
    let texts = fields.iter().map(|(name, json)| (&**name, json.get()));
    texts.filter(|(name, _)| !left_out.contains(name)).collect()
}

/// The parts of an object on which its parsed fields depend: its metadata, its status and some of its spec.
fn outline(kind: &GroupKind, fields: &Fields<'_>, metadata: &Fields<'_>) -> Result<Value> {
    let mut outline = Map::new();
    outline.insert("metadata".into(), tree(metadata)?);
    if let Some(status) = fields.get("status") {
        outline.insert("status".into(), serde_json::from_str(status.get())?);
    }
    if Health::has_own_rule(kind) {
        let mut spec = members(fields.get("spec").copied());
        spec.retain(|name, _| Health::SPEC_FIELDS.contains(&&**name));
        outline.insert("spec".into(), tree(&spec)?);
    }
    Ok(outline.into())
}

fn tree(fields: &Fields<'_>) -> Result<Value> {
    let mut tree = Map::new();
    for (name, json) in fields {
        tree.insert(name.clone(), serde_json::from_str(json.get())?);
    }
    Ok(tree.into())
}

/// The object's labels. They are interned, since the children of one parent usually have the same.
fn labels(metadata: &Value) -> Arc<[Label]> {
    static SETS: Interner<[Label]> = Interner::new();
    let labels = metadata["labels"].as_object().into_iter().flatten();
    let labels = labels.map(|(name, value)| (shared(name), text(value).into()));
    SETS.share(Vec::from_iter(labels))
}

fn controller_owner(metadata: &Value) -> Option<Arc<Owner>> {
    static OWNERS: Interner<Owner> = Interner::new();
    let owner = items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true)?;
    Some(OWNERS.share(Owner {
        api_version: shared(text(&owner["apiVersion"])),
        kind: GroupKind::new(text(&owner["apiVersion"]), text(&owner["kind"])),
        name: text(&owner["name"]).into(),
        uid: text(&owner["uid"]).into(),
    }))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A child as the API server writes it, with keys that are not sorted.
    fn child(version: u8, spec: &str, status: &str) -> Result<Object> {
        let set = json!({"f:metadata": {"f:ownerReferences": {"k:{\"uid\":\"u\"}": {}}}, "f:spec": {"f:replicas": {}}});
        let entries = json!([{"manager": "oarlock/web", "operation": "Apply", "fieldsV1": set}]);
        let labels = json!({marks::CONTROLLER: "web"});
        let metadata = format!(
            r#"{{"name":"a","resourceVersion":"{version}","labels":{labels},"managedFields":{entries}}}"#
        );
        let json = format!(r#"{{"metadata":{metadata},"spec":{spec},"status":{status}}}"#);
        Object::from_item(&json, "apps/v1", "Deployment")
    }

    #[test]
    fn a_plugin_gets_the_same_text_for_a_child_as_for_the_same_object_from_a_file() {
        let child = child(1, r#"{"replicas":2,"paused":true,"note":"\u003c"}"#, "{}").unwrap();
        assert!(!child.is_canonical);
        assert_eq!(child.json(), Object::parse(child.value()).unwrap().json());
        assert!(
            child
                .json()
                .contains(r#"{"note":"<","paused":true,"replicas":2}"#)
        );
        assert_eq!(child.health, Health::Waiting("it is paused".into()));
        assert_eq!(
            child.applied_fields(),
            json!({"f:metadata": {}, "f:spec": {"f:replicas": {}}})
        );
    }

    #[test]
    fn a_child_that_is_too_deep_to_parse_later_is_refused_at_once() {
        let spec = format!("{}1{}", r#"{"a":"#.repeat(200), "}".repeat(200));
        let error = child(1, &spec, "{}").unwrap_err();
        assert!(error.to_string().contains("recursion limit"), "{error}");
    }

    #[test]
    fn only_a_change_to_an_applied_field_is_an_edit_and_it_lasts_until_it_is_undone() {
        let mut last = child(1, r#"{"replicas":2}"#, "{}").unwrap().into_applied();
        let versions = [
            (r#"{"replicas":2}"#, r#"{"replicas":1}"#, false),
            (r#"{"replicas":2,"paused":true}"#, "{}", false),
            (r#"{"replicas":3}"#, "{}", true),
            (r#"{"replicas":3}"#, r#"{"replicas":3}"#, true),
            (r#"{"replicas":2}"#, "{}", false),
        ];
        for (version, (spec, status, is_edited)) in (2..).zip(versions) {
            let mut next = child(version, spec, status).unwrap();
            next.inherit_from(&last);
            assert_eq!(next.was_edited(), is_edited, "{spec} {status}");
            assert_eq!(next.is_as_applied(&[]), !is_edited);
            last = next;
        }
    }
}
