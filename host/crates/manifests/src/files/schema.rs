//! A CRD's schema, applied to an object as the API server would: defaults, then validation.
//! CEL rules are not evaluated.

use anyhow::{Result, anyhow};
use oarlock_core::model::text;
use serde_json::{Value, json};

use super::Document;

pub struct Schema {
    open_api: Value,
    compiled: (boon::Schemas, boon::SchemaIndex),
}

impl Schema {
    pub fn new(open_api: &Value) -> Result<Self> {
        let mut plain = open_api.clone();
        to_json_schema(&mut plain);
        let compiled = oarlock_core::api::compile_schema(plain, boon::Draft::V4);
        Ok(Self {
            open_api: open_api.clone(),
            compiled: compiled.map_err(|error| {
                anyhow!("the schema of the plugin's CRD is not usable: {error}")
            })?,
        })
    }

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
        let mut path = Vec::new();
        if !fill(&self.open_api, &mut document.value, &mut path) {
            return Err(document.fault(&path, format!("unknown field {}", path.join("."))));
        }
        let Err(mut error) = self.compiled.0.validate(&document.value, self.compiled.1) else {
            return Ok(());
        };
        while !error.causes.is_empty() {
            error = error.causes.swap_remove(0);
        }
        let pointer = error.instance_location.to_string();
        let path: Vec<_> = pointer
            .split('/')
            .skip(1)
            .map(|part| part.replace("~1", "/").replace("~0", "~"))
            .collect();
        let field = if path.is_empty() {
            "the object".into()
        } else {
            path.join(".")
        };
        Err(document.fault(&path, format!("{field} is invalid: {}", error.kind)))
    }
}

/// Drops nulls and fills in defaults. Returns false at the first unknown field, and leaves the path
/// of that field in `path`.
fn fill(schema: &Value, value: &mut Value, path: &mut Vec<String>) -> bool {
    let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
    let mut descend =
        |name: String, schema: Option<&Value>, value: &mut Value, may_be_unknown: bool| {
            path.push(name);
            let is_known = schema.map_or(may_be_unknown, |schema| fill(schema, value, path));
            if is_known {
                path.pop();
            }
            is_known
        };
    match value {
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .all(|(index, item)| descend(index.to_string(), schema.get("items"), item, true)),
        Value::Object(map) if schema["type"] == "object" => {
            let field = |name: &str| {
                schema["properties"]
                    .get(name)
                    .or(schema.get("additionalProperties"))
            };
            map.retain(|name, value| {
                !value.is_null() || field(name).is_none_or(|field| field["nullable"] == true)
            });
            for (name, field) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = field.get("default") {
                    map.entry(name).or_insert_with(|| default.clone());
                }
            }
            let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true;
            let mut own = map.iter_mut().filter(|(name, _)| {
                !is_resource || !["apiVersion", "kind", "metadata"].contains(&name.as_str())
            });
            own.all(|(name, value)| descend(name.clone(), field(name), value, is_open))
        }
        _ => true,
    }
}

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
    keywords.retain(|keyword, value| keyword != "required" || *value != json!([]));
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
