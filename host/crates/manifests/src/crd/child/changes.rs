//! Says how one form of a CRD differs from another.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinitionVersion;
use oarlock_core::{
    api::schema_of,
    model::{fields::items, marks},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::crd::missing_fields;

/// The maps of a CRD that an upgrade changes key by key.
pub(super) const MAPS: [(&str, &str); 3] = [
    ("metadata", "labels"),
    ("metadata", "annotations"),
    ("spec", "names"),
];

/// The keywords that the API server does not store if they are false, 0 or empty.
const DROPPED_IF_EMPTY: [&str; 19] = [
    "additionalPrinterColumns",
    "deprecated",
    "description",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "format",
    "message",
    "nullable",
    "pattern",
    "priority",
    "properties",
    "required",
    "selectableFields",
    "title",
    "uniqueItems",
    "x-kubernetes-embedded-resource",
    "x-kubernetes-int-or-string",
    "x-kubernetes-validations",
];

/// What an upgrade changes in a CRD, as `diff` shows it.
#[derive(Default, Serialize)]
pub struct CrdChanges {
    pub fields: Vec<FieldChange>,
    /// How many fields get another description. Those are not among `fields`.
    pub descriptions: usize,
    /// The versions and fields that stay, though the plugin's CRD lacks them.
    pub kept: Vec<String>,
}

/// One part of a CRD, with its value before and after. Null stands for a part that is absent.
#[derive(Serialize)]
pub struct FieldChange {
    pub path: String,
    pub old: Value,
    pub new: Value,
}

impl CrdChanges {
    /// `new` is what the plugin's CRD, `own`, makes of the `live` one.
    pub fn of(live: &Value, new: &Value, own: &Value) -> Self {
        let mut changes = Self::default();
        let [before, after] = [live, new].map(as_stored);
        for version in items(&after) {
            let name = version["name"].as_str().unwrap_or_default();
            match items(&before).find(|it| it["name"] == name) {
                Some(old) => changes.compare_version(name, old, version),
                None => {
                    let roles = json!({"served": version["served"], "storage": version["storage"]});
                    changes.add(name.into(), &Value::Null, &roles);
                }
            }
            match schema_of(own, name) {
                Value::Null => changes.kept.push(name.into()),
                own => {
                    let dropped = missing_fields(schema_of(new, name), own).into_iter();
                    changes
                        .kept
                        .extend(dropped.map(|it| format!("{name} {it}")));
                }
            }
        }
        for (section, map) in MAPS {
            let [old, new] = [live, new].map(|crd| &crd[section][map]);
            for key in differing_keys(old, new).filter(|it| *it != marks::BROUGHT_BY) {
                changes.add(format!("{section}.{map}.{key}"), &old[key], &new[key]);
            }
        }
        changes
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.descriptions == 0
    }

    fn add(&mut self, path: String, old: &Value, new: &Value) {
        self.fields.push(FieldChange {
            path,
            old: old.clone(),
            new: new.clone(),
        });
    }

    fn compare_version(&mut self, name: &str, old: &Value, new: &Value) {
        for key in differing_keys(old, new).filter(|it| *it != "schema") {
            self.add(format!("{name}: {key}"), &old[key], &new[key]);
        }
        let [old, new] = [old, new].map(|it| &it["schema"]["openAPIV3Schema"]);
        self.compare_schema(name, "", old, new);
    }

    fn compare_schema(&mut self, version: &str, field: &str, old: &Value, new: &Value) {
        let place = format!("{version} {}", field.trim_start_matches('.'));
        let place = place.trim_end();
        if !old.is_object() || !new.is_object() {
            return self.add(place.into(), &outline(old), &outline(new));
        }
        for keyword in differing_keys(old, new) {
            let (old, new) = (&old[keyword], &new[keyword]);
            match keyword {
                "description" => self.descriptions += 1,
                "items" => self.compare_schema(version, &format!("{field}[]"), old, new),
                "additionalProperties" => {
                    self.compare_schema(version, &format!("{field}.*"), old, new)
                }
                "properties" => {
                    for name in differing_keys(old, new) {
                        let field = format!("{field}.{name}");
                        self.compare_schema(version, &field, &old[name], &new[name]);
                    }
                }
                _ => self.add(format!("{place}: {keyword}"), old, new),
            }
        }
    }
}

/// A field's schema without its description and the schemas below it.
fn outline(schema: &Value) -> Value {
    let mut outline = schema.clone();
    if let Some(keywords) = outline.as_object_mut() {
        for keyword in ["description", "properties", "items", "additionalProperties"] {
            keywords.remove(keyword);
        }
    }
    outline
}

/// The keys whose values differ between two maps. Anything but a map counts as an empty one.
pub(super) fn differing_keys<'a>(old: &'a Value, new: &'a Value) -> impl Iterator<Item = &'a str> {
    let maps = [old, new].into_iter().filter_map(Value::as_object);
    let keys: BTreeSet<_> = maps.flatten().map(|(key, _)| key.as_str()).collect();
    keys.into_iter().filter(move |key| old[key] != new[key])
}

/// Whether the API server would store the same versions for both CRDs.
pub fn has_same_versions(a: &Value, b: &Value) -> bool {
    a["spec"]["versions"] == b["spec"]["versions"] || as_stored(a) == as_stored(b)
}

/// The CRD's versions, without the differences that storing them would remove. It is only fit for comparing.
fn as_stored(crd: &Value) -> Value {
    fn normalize(value: &mut Value) {
        match value {
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) = number.as_f64().filter(|it| it.fract() == 0.0) {
                    *value = (whole as i64).into();
                }
            }
            Value::Array(items) => items.iter_mut().for_each(normalize),
            Value::Object(map) => map.retain(|key, value| {
                normalize(value);
                let is_empty =
                    || [json!(false), json!(0), json!(""), json!([]), json!({})].contains(value);
                !(value.is_null() || (DROPPED_IF_EMPTY.contains(&key.as_str()) && is_empty()))
            }),
            _ => {}
        }
    }
    // The types leave out the keywords that the API server does not know.
    let versions = &crd["spec"]["versions"];
    let typed = Vec::<CustomResourceDefinitionVersion>::deserialize(versions);
    let mut versions = typed.map_or_else(|_| versions.clone(), |it| json!(it));
    normalize(&mut versions);
    // Their order means nothing.
    if let Some(versions) = versions.as_array_mut() {
        versions.sort_by_key(|it| it["name"].to_string());
    }
    versions
}
