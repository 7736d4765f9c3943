//! A CRD's schema, applied to an object as the API server would: pruning, defaults, validation and
//! CEL rules.

use std::sync::OnceLock;

use anyhow::{Result, anyhow};
use kube_cel::ErrorKind;
use oarlock_core::model::text;
use serde_json::{Value, json};

use super::OPEN;
use crate::files::Document;

/// The formats that mean the same in JSON Schema and in Kubernetes. Others, such as `duration`, are
/// not checked.
const CHECKED_FORMATS: [&str; 5] = ["date", "date-time", "hostname", "ipv4", "ipv6"];

/// The schema of one version of a CRD, compiled so that objects can be checked without an API server.
pub struct Schema {
    open_api: Value,
    compiled: (boon::Schemas, boon::SchemaIndex),
    rules: OnceLock<kube_cel::CompiledSchema>,
}

/// One way in which an object breaks a schema.
#[derive(Debug, PartialEq)]
pub struct Violation {
    pub path: Vec<String>,
    cause: String,
}

impl std::fmt::Display for Violation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.path.is_empty() {
            write!(f, "the object is invalid: {}", self.cause)
        } else {
            write!(f, "{} is invalid: {}", self.path.join("."), self.cause)
        }
    }
}

impl Schema {
    pub fn new(open_api: &Value) -> Result<Self> {
        let mut plain = open_api.clone();
        to_json_schema(&mut plain);
        let compiled = oarlock_core::api::compile_schema(plain, boon::Draft::V4)
            .map_err(|error| anyhow!("the schema of the plugin's CRD is not usable: {error}"))?;
        Ok(Self {
            open_api: open_api.clone(),
            compiled,
            rules: OnceLock::new(),
        })
    }

    /// Does to an object from a file what the API server does when it is created.
    pub fn admit(&self, document: &mut Document) -> Result<()> {
        let name = document.value["metadata"]["name"]
            .as_str()
            .unwrap_or_default();
        if name.len() > 253 || !name.split('.').all(text::is_name_part) {
            return Err(document.fault(
                &["metadata", "name"],
                format!(
                    "metadata.name {name:?} must be lower-case letters, digits, dashes and dots"
                ),
            ));
        }
        if let Some(path) = prune(&self.open_api, &mut document.value).first() {
            return Err(document.fault(path, format!("unknown field {}", path.join("."))));
        }
        apply_defaults(&self.open_api, &mut document.value);

        let mut violations = self.violations(&document.value);
        if violations.is_empty() {
            violations = self.broken_rules(&document.value);
        }
        match violations.first() {
            Some(first) => Err(document.fault(&first.path, first)),
            None => Ok(()),
        }
    }

    /// Validates an object that has its defaults. Unknown fields and CEL rules are not looked at.
    pub fn violations(&self, object: &Value) -> Vec<Violation> {
        let mut found = Vec::new();
        if let Err(error) = self.compiled.0.validate(object, self.compiled.1) {
            collect_causes(&error, &mut found);
        }
        found
    }

    /// Evaluates the CEL rules as for a create. This runs outside the sandbox and has no time limit,
    /// so a host must call it only for rules whose cost the API server has accepted.
    pub fn broken_rules(&self, object: &Value) -> Vec<Violation> {
        let rules = self
            .rules
            .get_or_init(|| kube_cel::compile_schema(&self.open_api));
        let Err(errors) = kube_cel::validate_compiled(rules, object, None) else {
            return Vec::new();
        };
        let mut errors = errors.into_vec();
        // Any other error means that the library lacks a function that the API server has.
        errors.retain(|it| {
            matches!(
                it.kind,
                ErrorKind::ValidationFailure | ErrorKind::EvaluationError
            )
        });
        errors.sort_by(|a, b| a.field_path.cmp(&b.field_path));
        let violation = |error: kube_cel::ValidationError| Violation {
            path: error
                .field_path
                .split(['.', '[', ']'])
                .filter(|part| !part.is_empty())
                .map(str::to_owned)
                .collect(),
            cause: error.message,
        };
        errors.into_iter().map(violation).collect()
    }
}

fn collect_causes(error: &boon::ValidationError<'_, '_>, found: &mut Vec<Violation>) {
    if error.causes.is_empty() {
        let pointer = error.instance_location.to_string();
        let unescape = |part: &str| part.replace("~1", "/").replace("~0", "~");
        found.push(Violation {
            path: pointer.split('/').skip(1).map(unescape).collect(),
            cause: error.kind.to_string(),
        });
    }
    for cause in &error.causes {
        collect_causes(cause, found);
    }
}

fn field_schema<'a>(schema: &'a Value, name: &str) -> Option<&'a Value> {
    schema["properties"]
        .get(name)
        .or(schema.get("additionalProperties"))
}

/// Drops the nulls that the schema does not allow, and fills in its defaults. Returns whether that
/// has changed anything.
pub fn apply_defaults(schema: &Value, value: &mut Value) -> bool {
    let mut has_changed = false;
    match value {
        Value::Array(items) => {
            for item in items {
                has_changed |= apply_defaults(&schema["items"], item);
            }
        }
        Value::Object(map) if schema["type"] == "object" => {
            let length = map.len();
            // A null stays if its field is nullable, or if the schema does not describe that field.
            map.retain(|name, value| {
                !value.is_null()
                    || field_schema(schema, name).is_none_or(|it| it["nullable"] == true)
            });
            has_changed = map.len() < length;

            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = field.get("default")
                    && !map.contains_key(name)
                {
                    map.insert(name.clone(), default.clone());
                    has_changed = true;
                }
            }
            for (name, value) in map {
                if let Some(field) = field_schema(schema, name) {
                    has_changed |= apply_defaults(field, value);
                }
            }
        }
        _ => {}
    }
    has_changed
}

/// Removes the fields that the schema has no place for, and returns their paths.
pub fn prune(schema: &Value, object: &mut Value) -> Vec<Vec<String>> {
    let mut pruned = Vec::new();
    prune_below(schema, object, &mut Vec::new(), &mut pruned);
    pruned
}

fn prune_below(
    schema: &Value,
    value: &mut Value,
    path: &mut Vec<String>,
    pruned: &mut Vec<Vec<String>>,
) {
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                path.push(index.to_string());
                prune_below(&schema["items"], item, path, pruned);
                path.pop();
            }
        }
        Value::Object(map) if schema["type"] == "object" => {
            let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
            map.retain(|name, value| {
                if is_resource && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) {
                    return true;
                }
                let field = field_schema(schema, name);
                let is_kept = field.is_some() || schema[OPEN] == true;
                path.push(name.clone());
                if let Some(field) = field {
                    prune_below(field, value, path, pruned);
                } else if !is_kept {
                    pruned.push(path.clone());
                }
                path.pop();
                is_kept
            });
        }
        _ => {}
    }
}

/// Rewrites the keywords of a CRD's OpenAPI schema that JSON Schema lacks or reads differently.
fn to_json_schema(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    if keywords.get("x-kubernetes-int-or-string") == Some(&json!(true)) {
        keywords.insert("type".into(), json!(["integer", "string"]));
    }
    if keywords.get("nullable") == Some(&json!(true)) {
        keywords.entry("type").and_modify(|name| {
            *name = name
                .as_str()
                .map_or(name.clone(), |name| json!([name, "null"]))
        });
    }
    keywords.retain(|keyword, value| match keyword.as_str() {
        "required" => *value != json!([]),
        "format" => CHECKED_FORMATS.iter().any(|format| value == format),
        _ => true,
    });
    for (keyword, value) in keywords {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(fields)) => fields.values_mut().for_each(to_json_schema),
            ("allOf" | "anyOf" | "oneOf", Value::Array(choices)) => {
                choices.iter_mut().for_each(to_json_schema)
            }
            ("items" | "additionalProperties" | "not", below) => to_json_schema(below),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_rule_is_named_by_its_field_and_message_and_a_rule_on_updates_is_left_out() {
        let rules = json!([
            {"rule": "self.min <= self.max", "message": "min is above max"},
            {"rule": "self.min == oldSelf.min + 1"},
        ]);
        let fields = json!({"min": {"type": "integer"}, "max": {"type": "integer", "default": 3}});
        let spec =
            json!({"type": "object", "properties": fields, "x-kubernetes-validations": rules});
        let open_api = json!({"type": "object", "properties": {"spec": spec}});
        let broken_rules = |min: i64| {
            let mut object = json!({"spec": {"min": min}});
            assert!(apply_defaults(&open_api, &mut object));
            let broken = Schema::new(&open_api).unwrap().broken_rules(&object);
            broken.iter().map(ToString::to_string).collect::<Vec<_>>()
        };
        assert_eq!(broken_rules(3), [""; 0]);
        assert_eq!(broken_rules(4), ["spec is invalid: min is above max"]);
    }
}
