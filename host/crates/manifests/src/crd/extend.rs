//! Adds to a live CRD the parts of a plugin's CRD that change no existing parent: new fields without
//! their defaults, wider validation, and new served versions.

use anyhow::Result;
use oarlock_core::model::fields::items;
use serde_json::{Map, Value, json};

use super::{INT_OR_STRING, OPEN, merged, versions, with_both_types};

const LOWER_BOUNDS: [&str; 4] = ["minimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 4] = ["maximum", "maxLength", "maxItems", "maxProperties"];
/// Two different values of such a keyword cannot be merged into a wider one, so the keyword is kept
/// only if both schemas have the same value.
const OTHER_CONSTRAINTS: [&str; 9] = [
    "format",
    "multipleOf",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "uniqueItems",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
];
const RULES: &str = "x-kubernetes-validations";

/// Returns the `live` CRD, changed so that it accepts and keeps whatever either it or `own` does.
/// Fails if the CRD could not later become `own` without losing values. A field whose type changes takes
/// both types; [`super::refuse_retyped_values`] tells whether it can later get the new one.
pub fn extended(own: &Value, live: &Value, has_converter: bool) -> Result<Value> {
    let live = &with_both_types(own, live, has_converter);
    // Only the error matters here: it says that the later change to `own` would lose values.
    merged(own, live, has_converter)?;
    let converts = has_converter || versions::has_webhook(live);

    let mut all: Vec<Value> = items(&live["spec"]["versions"]).cloned().collect();
    for version in items(&own["spec"]["versions"]) {
        let schema = &version["schema"]["openAPIV3Schema"];
        if let Some(known) = all.iter_mut().find(|it| it["name"] == version["name"]) {
            widen(&mut known["schema"]["openAPIV3Schema"], schema);
            if version["served"] == true {
                known["served"] = true.into();
            }
            if version["subresources"]["status"].is_object() {
                known["subresources"]["status"] = json!({});
            }
            continue;
        }

        // Without a converter, what is written through the new version is stored in the old one as
        // it is, so the old one needs a place for it.
        if !converts {
            for known in &mut all {
                widen(&mut known["schema"]["openAPIV3Schema"], schema);
            }
        }
        let mut added = version.clone();
        added["storage"] = false.into();
        all.push(added);
    }

    let mut crd = live.clone();
    crd["spec"]["versions"] = all.into();
    Ok(crd)
}

/// Changes the `live` schema so that it also accepts and keeps what the plugin's `own` schema does.
fn widen(live: &mut Value, own: &Value) {
    let Some(live) = live.as_object_mut().filter(|_| own.is_object()) else {
        return;
    };
    widen_type(live, own);
    widen_constraints(live, own);
    widen_fields(live, own);
    let list_keys = live
        .get("x-kubernetes-list-map-keys")
        .cloned()
        .unwrap_or_default();
    if let Some(live_items) = live.get_mut("items") {
        widen(live_items, &own["items"]);
        for key in items(&list_keys).filter_map(Value::as_str) {
            keep_as_list_key(live_items, key);
        }
    }
}

/// The API server demands that the key of a list's items is never absent or null.
fn keep_as_list_key(item: &mut Value, key: &str) {
    let Some(Value::Object(field)) = item.get_mut("properties").and_then(|it| it.get_mut(key))
    else {
        return;
    };
    field.remove("nullable");
    if !field.contains_key("default") && !items(&item["required"]).any(|name| name == key) {
        item["required"] = items(&item["required"])
            .cloned()
            .chain([key.into()])
            .collect();
    }
}

fn widen_type(live: &mut Map<String, Value>, own: &Value) {
    if own["type"] == "number" && live.get("type").is_some_and(|it| it == "integer") {
        live.insert("type".into(), "number".into());
    }
    let is_untyped = !live.contains_key("type") && live.get(OPEN).is_some_and(|it| it == true);
    if own[INT_OR_STRING] == true {
        live.remove("type");
    } else if own[OPEN] == true {
        live.remove(INT_OR_STRING);
    }
    for keyword in [INT_OR_STRING, OPEN, "nullable"] {
        if own[keyword] == true && !(is_untyped && keyword == INT_OR_STRING) {
            live.insert(keyword.into(), true.into());
        }
    }
}

/// Widens `rule`, one of the `live` CEL rules, to "`rule`, or all the rules that the plugin's `own` list adds".
/// Returns whether to keep the rule. It is dropped if `own` neither has it nor adds any other.
///
/// A rule about changes, such as `self == oldSelf`, stays as it is. It refuses no stored value, and a
/// change that it would have refused could not be taken back by a rollback.
fn widen_rule(rule: &mut Value, own: &Value, live: &Value) -> bool {
    let text = |rule: &Value| rule["rule"].as_str().unwrap_or_default().to_owned();
    let is_about_changes = |rule: &Value| text(rule).contains("oldSelf");
    let is_among = |rule: &Value, rules: &Value| items(rules).any(|it| it["rule"] == rule["rule"]);
    if is_among(rule, own) || is_about_changes(rule) {
        return true;
    }
    let added = items(own).filter(|it| !is_among(it, live) && !is_about_changes(it));
    // Each part ends its line, since it may end in a comment.
    let added: Vec<_> = added.map(|it| format!("({}\n)", text(it))).collect();
    let alternative = added.join(" && ");
    if !text(rule).contains(&alternative) {
        rule["rule"] = format!("({}\n) || {alternative}", text(rule)).into();
        // The API server demands a message of a rule that has several lines.
        if rule["message"].is_null() {
            rule["message"] = "it fails the rules of both revisions".into();
        }
    }
    !added.is_empty()
}

/// Loosens each constraint of `live` until it also allows what `own` allows, and removes those that `own`
/// lacks.
fn widen_constraints(live: &mut Map<String, Value>, own: &Value) {
    let known_rules = live.get(RULES).cloned().unwrap_or_default();
    live.retain(|keyword, value| {
        let keyword = keyword.as_str();
        let wanted = &own[keyword];
        let is_lower = LOWER_BOUNDS.contains(&keyword);
        if is_lower || UPPER_BOUNDS.contains(&keyword) {
            let is_wider = if is_lower {
                wanted.as_f64() < value.as_f64()
            } else {
                wanted.as_f64() > value.as_f64()
            };
            if is_wider {
                *value = wanted.clone();
            }
            return !wanted.is_null();
        }

        match (keyword, value) {
            ("enum", Value::Array(allowed)) => {
                let more: Vec<_> = items(wanted)
                    .filter(|it| !allowed.contains(it))
                    .cloned()
                    .collect();
                allowed.extend(more);
                !wanted.is_null()
            }
            ("pattern", Value::String(pattern)) => {
                let Some(wanted) = wanted.as_str() else {
                    return false;
                };
                let alternative = format!("(?:{wanted})");
                if pattern != wanted && !pattern.contains(&alternative) {
                    *pattern = format!("(?:{pattern})|{alternative}");
                }
                true
            }
            (RULES, Value::Array(rules)) => {
                rules.retain_mut(|rule| widen_rule(rule, wanted, &known_rules));
                !rules.is_empty()
            }
            (_, value) => !OTHER_CONSTRAINTS.contains(&keyword) || value == wanted,
        }
    });

    // A field that `own` only makes optional by giving it a default stays required, since the
    // live CRD gets that default only when the rollout has ended.
    if let Some(Value::Array(required)) = live.get_mut("required") {
        required.retain(|name| {
            let field = &own["properties"][name.as_str().unwrap_or_default()];
            items(&own["required"]).any(|it| it == name) || field.get("default").is_some()
        });
        if required.is_empty() {
            live.remove("required");
        }
    }
}

fn widen_fields(live: &mut Map<String, Value>, own: &Value) {
    // An open schema already holds any field. Giving one a type would narrow it.
    let is_open = live.get(OPEN).is_some_and(|it| it == true) && own[OPEN] != true;
    let own_values = own.get("additionalProperties");
    if let Some(values) = live.get_mut("additionalProperties") {
        match own_values {
            Some(own_values) => widen(values, own_values),
            None if own["properties"].is_object() => *values = json!({OPEN: true}),
            None => {}
        }
        return;
    }
    if own_values.is_some() {
        live.insert(OPEN.into(), true.into());
    }

    for (name, field) in own["properties"].as_object().into_iter().flatten() {
        if let Some(known) = live.get_mut("properties").and_then(|it| it.get_mut(name)) {
            widen(known, field);
        } else if !is_open && own[OPEN] != true {
            // Defaults deeper in the field reach only a parent that sets it, so they can stay.
            let mut added = field.clone();
            if let Some(keywords) = added.as_object_mut() {
                keywords.remove("default");
            }
            live.entry("properties").or_insert(json!({}))[name] = added;
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;
    use crate::crd::{Schema, apply_defaults, prune};

    /// The schema of an object with up to three integer fields, each with some constraints.
    fn schemas() -> impl Strategy<Value = Value> {
        let keyword =
            prop::sample::select(vec!["minimum", "maximum", "default", "enum", "multipleOf"]);
        let field = prop::collection::vec((keyword, 1..5i64), 0..3).prop_map(|keywords| {
            let mut field = json!({"type": "integer"});
            for (keyword, number) in keywords {
                field[keyword] = if keyword == "enum" {
                    json!([number, 7])
                } else {
                    json!(number)
                };
            }
            field
        });
        prop::collection::btree_map("[abc]", (field, any::<bool>()), 0..4).prop_map(|fields| {
            let mut schema = json!({"type": "object", "required": []});
            for (name, (field, is_required)) in fields {
                schema["properties"][&name] = field;
                if is_required {
                    schema["required"].as_array_mut().unwrap().push(name.into());
                }
            }
            schema
        })
    }

    /// The object as the schema would store it, or `None` if it refuses it or drops a field.
    fn stored(schema: &Value, object: &Value) -> Option<Value> {
        let mut object = object.clone();
        let is_whole = prune(schema, &mut object).is_empty();
        apply_defaults(schema, &mut object);
        let is_valid = Schema::new(schema).unwrap().violations(&object).is_empty();
        (is_whole && is_valid).then_some(object)
    }

    proptest! {
        #![proptest_config(Config { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn a_widened_schema_changes_no_old_object_and_takes_every_new_one(
            live in schemas(),
            own in schemas(),
            object in prop::collection::btree_map("[abc]", 1..5i64, 0..4),
        ) {
            let object = json!(object);
            let mut wide = live.clone();
            widen(&mut wide, &own);
            if let Some(old) = stored(&live, &object) {
                prop_assert_eq!(stored(&wide, &object), Some(old));
            }
            if let Some(mut new) = stored(&own, &object) {
                prop_assert!(prune(&wide, &mut new).is_empty());
                prop_assert_eq!(Schema::new(&wide).unwrap().violations(&new), []);
            }

            let mut again = wide.clone();
            widen(&mut again, &own);
            prop_assert_eq!(again, wide);
        }
    }
}
