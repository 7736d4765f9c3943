//! A field whose type changes within one version of a CRD.
//!
//! The API server prunes a stored object or list that does not have its field's type. So such a field is *untyped*,
//! and holds any value, for as long as values of both types may be stored.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use oarlock_core::{
    api::schema_of,
    model::{Object, fields::items, text},
};
use serde_json::{Value, json};

use super::{INT_OR_STRING, OPEN, loss::has_other_type, versions};

/// Makes the field hold any value. Its default stays, since stored objects may rely on it.
pub(super) fn untype(field: &mut Value) {
    let mut untyped = json!({OPEN: true, "nullable": true});
    for keyword in ["description", "default"] {
        if let Some(value) = field.get(keyword) {
            untyped[keyword] = value.clone();
        }
    }
    *field = untyped;
}

/// Calls `edit` with each field of `schema`, at any depth, and with the field of `other` that holds the same values.
pub(super) fn edit_fields(schema: &mut Value, other: &Value, edit: &impl Fn(&mut Value, &Value)) {
    let visit = |field: &mut Value, other: &Value| {
        if field.is_object() && other.is_object() {
            edit(field, other);
            edit_fields(field, other, edit);
        }
    };
    let fields = schema.get_mut("properties").and_then(Value::as_object_mut);
    for (name, field) in fields.into_iter().flatten() {
        let named = other["properties"].get(name);
        visit(field, named.unwrap_or(&other["additionalProperties"]));
    }
    if let Some(item) = schema.get_mut("items") {
        visit(item, &other["items"]);
    }
    if let Some(values) = schema.get_mut("additionalProperties") {
        let named = other["properties"].as_object().into_iter().flatten();
        for other in named.map(|(_, field)| field) {
            visit(values, other);
        }
        visit(values, &other["additionalProperties"]);
    }
}

/// Untypes each field of the `live` schema to which the `own` schema gives another type.
pub(super) fn untype_retyped(live: &mut Value, own: &Value) {
    edit_fields(live, own, &|live, own| {
        if has_other_type(live, own) {
            untype(live);
        }
    });
}

/// Returns the `live` CRD with each field untyped that has another type in the same version of `own`. A CRD with a
/// converter is returned as it is, since the converter was written for its types.
pub fn with_both_types(own: &Value, live: &Value, has_converter: bool) -> Value {
    let mut crd = live.clone();
    if !has_converter && !versions::has_webhook(live) {
        for (name, schema) in versions::schemas_mut(&mut crd) {
            untype_retyped(schema, schema_of(own, &name));
        }
    }
    crd
}

/// Fails if one of the `parents` has a value in a field to which `own` gives another type than `live` does. If parents
/// may name the plugin's version, `own_version` is that of `own`. One that names another does not move, and its field
/// stays untyped.
pub fn refuse_retyped_values(
    own: &Value,
    own_version: Option<&str>,
    live: &Value,
    parents: &[Object],
) -> Result<()> {
    let would_move = |parent: &&Object| {
        let versions = parent.plugin_version.as_deref().zip(own_version);
        versions.is_none_or(|(named, own)| named == own)
    };
    let mut holders = BTreeMap::<_, Vec<_>>::new();
    for parent in parents.iter().filter(would_move) {
        for misfit in misfits(own, live, parent) {
            if misfit.is_retyped {
                let keys = holders.entry((misfit.version, misfit.field)).or_default();
                if keys.last() != Some(&&parent.key) {
                    keys.push(&parent.key);
                }
            }
        }
    }
    let describe = |((version, field), keys): ((String, String), Vec<_>)| {
        let keys = text::some_of(keys);
        format!("its version {version} cannot hold {field}, which is set in {keys}")
    };
    if !holders.is_empty() {
        bail!(
            "the plugin's CRD would lose data, so nothing was changed: {}; pause those parents, remove the value, and \
             set it in its new form after the rollout",
            text::some_of(holders.into_iter().map(describe))
        );
    }
    Ok(())
}

/// Returns `own` with each field untyped in which one of the `parents` has a value of another type.
pub fn with_room_for(parents: &[Object], own: &Value, live: &Value) -> Value {
    let mut crd = own.clone();
    for misfit in parents.iter().flat_map(|it| misfits(own, live, it)) {
        if let Some(field) = crd.pointer_mut(&misfit.pointer) {
            untype(field);
        }
    }
    crd
}

/// A value that has the type of its field in the live CRD, and not in the plugin's.
struct Misfit {
    version: String,
    /// The field's path with the value's type, such as `spec.size as string`.
    field: String,
    /// A JSON Pointer to the field's schema in the plugin's CRD.
    pointer: String,
    /// Whether the live CRD gives the field a type. If not, it holds any value there.
    is_retyped: bool,
}

fn misfits(own: &Value, live: &Value, parent: &Object) -> Vec<Misfit> {
    let value = parent.value();
    let mut found = Vec::new();
    for (index, version) in items(&own["spec"]["versions"]).enumerate() {
        let name = version["name"].as_str().unwrap_or_default();
        // Without a converter, a parent is the same in every version.
        if versions::has_webhook(live) && parent.api_version.rsplit('/').next() != Some(name) {
            continue;
        }
        let place = Place {
            version: name,
            own: schema_of(own, name),
            live: schema_of(live, name),
            path: String::new(),
            pointer: format!("/spec/versions/{index}/schema/openAPIV3Schema"),
        };
        place.collect_misfits(&value, &mut found);
    }
    found
}

/// One field of a version, in both CRDs.
struct Place<'a> {
    version: &'a str,
    own: &'a Value,
    live: &'a Value,
    path: String,
    pointer: String,
}

impl Place<'_> {
    fn collect_misfits(&self, value: &Value, found: &mut Vec<Misfit>) {
        let Self { own, live, .. } = *self;
        if !own.is_object() || value.is_null() {
            return;
        }
        if !has_type_of(own, value) {
            if has_type_of(live, value) {
                let stored_type = live["type"].as_str().unwrap_or_default();
                found.push(Misfit {
                    version: self.version.into(),
                    field: format!("{} as {stored_type}", self.path.trim_start_matches('.')),
                    pointer: self.pointer.clone(),
                    is_retyped: has_other_type(live, own),
                });
            }
            return;
        }

        let mut descend = |step: &str, keywords: &str, own, live, value| {
            let place = Place {
                version: self.version,
                own,
                live,
                path: format!("{}{step}", self.path),
                pointer: format!("{}/{keywords}", self.pointer),
            };
            place.collect_misfits(value, found);
        };
        for item in items(value) {
            descend("[]", "items", &own["items"], &live["items"], item);
        }
        for (name, value) in value.as_object().into_iter().flatten() {
            let live = live["properties"]
                .get(name)
                .unwrap_or(&live["additionalProperties"]);
            let escaped = name.replace('~', "~0").replace('/', "~1");
            let (keywords, own) = match own["properties"].get(name) {
                Some(field) => (format!("properties/{escaped}"), field),
                None => ("additionalProperties".into(), &own["additionalProperties"]),
            };
            descend(&format!(".{name}"), &keywords, own, live, value);
        }
    }
}

fn has_type_of(field: &Value, value: &Value) -> bool {
    let is_integer = value.as_f64().is_some_and(|it| it.fract() == 0.0);
    match field["type"].as_str() {
        _ if field[INT_OR_STRING] == true => is_integer || value.is_string(),
        Some("object") => value.is_object(),
        Some("array") => value.is_array(),
        Some("string") => value.is_string(),
        Some("boolean") => value.is_boolean(),
        Some("number") => value.is_number(),
        Some("integer") => is_integer,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::crd::{extended, merged};

    fn crd(fields: Value) -> Value {
        let spec = json!({"type": "object", "properties": fields});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
        json!({"spec": {"versions": [version]}})
    }

    fn fields(crd: &Value) -> &Value {
        &schema_of(crd, "v1")["properties"]["spec"]["properties"]
    }

    fn parent(name: &str, spec: Value) -> Object {
        let metadata = json!({"name": name});
        Object::parse(
            json!({"apiVersion": "a.b/v1", "kind": "A", "metadata": metadata, "spec": spec}),
        )
        .unwrap()
    }

    #[test]
    fn only_a_parent_whose_value_lacks_the_new_type_stands_in_the_way() {
        let typed = |name: &str| {
            let field = json!({"type": name});
            crd(json!({
                "plain": field,
                "list": {"type": "array", "items": field},
                "map": {"type": "object", "additionalProperties": field},
            }))
        };
        let [live, own] = ["number", "integer"].map(typed);
        let whole = parent(
            "whole",
            json!({"plain": 1, "list": [2], "map": {"a": null}}),
        );
        refuse_retyped_values(&own, None, &live, std::slice::from_ref(&whole)).unwrap();

        let halves = parent(
            "halves",
            json!({"list": [1, 0.5, 1.5], "map": {"a/b": 0.5}}),
        );
        let parents = [whole, halves];
        let error = refuse_retyped_values(&own, None, &live, &parents).unwrap_err();
        for field in ["spec.list[]", "spec.map.a/b"] {
            let words = format!("cannot hold {field} as number, which is set in A halves");
            assert_eq!(error.to_string().matches(&words).count(), 1, "{error}");
        }

        let wide = extended(&own, &live, false).unwrap();
        let settled = merged(&with_room_for(&parents, &own, &wide), &wide, false).unwrap();
        let fields = fields(&settled);
        assert_eq!(
            [
                &fields["plain"]["type"],
                &fields["list"]["items"][OPEN],
                &fields["map"]["additionalProperties"][OPEN]
            ],
            [&json!("integer"), &json!(true), &json!(true)]
        );
    }

    #[test]
    fn during_the_rollout_the_field_takes_both_types_unless_a_converter_relies_on_one() {
        let live = crd(json!({"a": {"type": "object", "properties": {"b": {"type": "string"}}}}));
        for field in [
            json!({"type": "array", "items": {"type": "object"}}),
            json!({INT_OR_STRING: true}),
        ] {
            let own = crd(json!({"a": field}));
            let wide = extended(&own, &live, false).unwrap();
            assert_eq!(fields(&wide)["a"], json!({OPEN: true, "nullable": true}));
            let error = extended(&own, &live, true).unwrap_err().to_string();
            assert!(error.contains("cannot hold spec.a as object"), "{error}");
        }
    }
}
