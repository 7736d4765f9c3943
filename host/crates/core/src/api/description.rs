//! What a plugin's `describe` function returns. The access that it lists is only a request: the
//! plugin gets what its `WasmController` or `WasmPolicy` grants.

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::{api::rbac::v1::PolicyRule, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ChildRule, Endpoint, Limits, Match, ParentSpec, PatchRule, ReadRule};
use crate::model::{marks, text};

/// Each rule is a value of a metric's label.
const MOST_RULES: usize = 1024;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Description {
    pub name: String,
    #[serde(default)]
    pub version: String,
    #[serde(default)]
    pub description: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentSpec>,
    #[serde(default)]
    pub children: Vec<ChildRule>,
    #[serde(default)]
    pub reads: Vec<ReadRule>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<PatchRule>,
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub matches: Option<Match>,
    #[serde(default)]
    pub mutating: bool,
    /// The rules that a policy may pass to `report`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rules: Vec<String>,
    /// WASI's wall clock stands still for it, so a language's runtime that reads that clock prevents no reuse.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fixed_clock: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_schema: Option<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub crd: Option<Value>,
    #[serde(default)]
    pub rbac_rules: Vec<PolicyRule>,
    /// The limits that its calls need, where the defaults are too low.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limits: Option<Limits>,
    /// It asks `load` to set `spec.rollout.allowPins`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_pins: bool,
    /// A policy's read that the host cannot make is returned to it as a failure, and does not end the call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub handles_read_failures: bool,
    /// A policy leaves its enforced rules out of an advisory call.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub separates_advice: bool,
    /// The CRDs of its children's kinds, as YAML text, which takes far less memory than parsed values.
    #[serde(default, skip_serializing)]
    pub child_crds: Vec<String>,
    /// The names of the CRDs that it may return as children.
    #[serde(default, skip_serializing)]
    pub rendered_crds: Vec<String>,
}

impl Description {
    /// Parses and checks the JSON from `describe`. Unknown keys are ignored.
    pub fn parse(json: &str) -> Result<Self> {
        Self::from_fields(serde_json::from_str(json).context("it is not a JSON object")?)
    }

    /// Like [`Self::parse`], for JSON that has been parsed already.
    pub fn from_fields(mut fields: Map<String, Value>) -> Result<Self> {
        // Languages without optional fields send null or {} for what they leave out.
        fields.retain(|_, value| {
            !value.is_null() && value.as_object().is_none_or(|map| !map.is_empty())
        });

        let mut description: Self = serde_path_to_error::deserialize(Value::Object(fields))?;
        // Only an administrator may set `manageCrd`, so a plugin's request for it is ignored.
        if let Some(parent) = &mut description.parent {
            parent.manage_crd = None;
        }
        // Nor may a plugin choose where a login is sent.
        for endpoint in &mut description.endpoints {
            *endpoint = endpoint.as_request();
            endpoint.check_request().map_err(|it| anyhow!(it.message))?;
        }
        ensure!(!description.name.is_empty(), "its name is empty");
        ensure!(
            description.version.len() <= 128,
            "its version is longer than 128 characters"
        );
        ensure!(
            description.rules.len() <= MOST_RULES,
            "it has more than {MOST_RULES} rules"
        );
        let is_name = |rule: &&String| {
            let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_./:".contains(it);
            (1..=320).contains(&rule.len()) && rule.chars().all(is_allowed)
        };
        if let Some(rule) = description.rules.iter().find(|it| !is_name(it)) {
            bail!(
                "the name of its rule {:?} is not 1 to 320 letters, digits and -_./:",
                text::clipped(rule, 320)
            );
        }
        Ok(description)
    }

    /// The rules that an exception can name. A policy that lists none is one rule, which has the plugin's name.
    pub fn rule_names(&self) -> &[String] {
        match self.rules.is_empty() {
            true => std::slice::from_ref(&self.name),
            false => &self.rules,
        }
    }

    pub fn has_rule(&self, name: &str) -> bool {
        self.rule_names().iter().any(|it| it == name)
    }

    /// The parent kind that the plugin was written for, or an error if it names none.
    pub fn required_parent(&self) -> Result<&ParentSpec> {
        self.parent.as_ref().with_context(|| {
            format!(
                "the plugin {} does not name its parent kind; add `parent` to what it describes",
                self.name
            )
        })
    }

    /// The schema that the plugin's CRD has for `api_version`, or null if it has none.
    pub fn schema(&self, api_version: &str) -> &Value {
        match &self.crd {
            Some(crd) => schema_of(crd, api_version),
            None => &Value::Null,
        }
    }

    /// The API version in which the plugin wants its parents, if it names one.
    pub fn parent_version(&self) -> Option<&str> {
        self.parent.as_ref().map(|parent| &*parent.api_version)
    }

    /// Whether this API version and kind are among the reads of `resource` only because `load` has put them
    /// there for another revision.
    pub fn is_left_over(&self, read: (&str, &str), resource: &ObjectMeta) -> bool {
        let is_it = |rule: &ReadRule| (&*rule.api_version, &*rule.kind) == read;
        let recorded = || {
            let request: Value =
                serde_json::from_str(resource.annotations.as_ref()?.get(marks::REQUESTED)?).ok()?;
            Vec::<ReadRule>::deserialize(&request["reads"]).ok()
        };
        !self.reads.iter().any(is_it) && recorded().is_some_and(|reads| reads.iter().any(is_it))
    }

    /// A resource that this policy enforces, and about which `granted` would ask it only for advice.
    pub fn unenforced_under(&self, granted: &Match) -> Option<&str> {
        let overlap = |one: &str, other: &str| one == other || one == "*" || other == "*";
        let covers = |advisory: bool, group: &str, resource: &str| {
            granted.rules_with(advisory).any(|rule| {
                rule.api_groups.iter().any(|it| overlap(it, group))
                    && rule.resources.iter().any(|it| overlap(it, resource))
            })
        };
        let own = self.matches.as_ref().filter(|_| self.separates_advice)?;
        own.rules_with(false).find_map(|rule| {
            let is_only_advised = |resource: &&String| {
                let is_so_in = |group: &String| {
                    covers(true, group, resource) && !covers(false, group, resource)
                };
                !resource.contains('/') && rule.api_groups.iter().any(is_so_in)
            };
            rule.resources
                .iter()
                .find(is_only_advised)
                .map(String::as_str)
        })
    }

    /// Validates a `spec.config` against the plugin's `configSchema`, if it has one.
    pub fn check_config(&self, config: &Map<String, Value>) -> Result<()> {
        let Some(schema) = &self.config_schema else {
            return Ok(());
        };
        let (schemas, index) =
            compile_schema(schema.clone(), boon::Draft::V2020_12).map_err(|error| {
                anyhow!("the plugin's configSchema is not a usable JSON Schema: {error}")
            })?;

        let config = Value::Object(config.clone());
        schemas.validate(&config, index).map_err(|error| {
            let causes: Vec<_> = error.causes.iter().map(ToString::to_string).collect();
            anyhow!(
                "the config does not fit the plugin's configSchema: {}",
                causes.join("; ")
            )
        })
    }
}

/// Compiles a JSON Schema that a plugin supplied. `draft` applies unless the schema names its own.
pub fn compile_schema(
    schema: Value,
    draft: boon::Draft,
) -> Result<(boon::Schemas, boon::SchemaIndex)> {
    const LOCATION: &str = "urn:oarlock:schema";
    let mut compiler = boon::Compiler::new();
    // The default loader follows a `$ref` to a file, which would let a plugin read the host's
    // files. This loader supports no URL scheme at all.
    compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
    compiler.set_default_draft(draft);
    compiler
        .add_resource(LOCATION, schema)
        .map_err(|error| anyhow!("{error}"))?;

    let mut schemas = boon::Schemas::new();
    let index = compiler
        .compile(LOCATION, &mut schemas)
        .map_err(|error| anyhow!("{error}"))?;
    Ok((schemas, index))
}

/// The OpenAPI schema that a CRD defines for `api_version`, or null if there is none.
pub fn schema_of<'a>(crd: &'a Value, api_version: &str) -> &'a Value {
    let name = api_version.rsplit('/').next();
    let mut versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    match versions.find(|version| version["name"].as_str() == name) {
        Some(version) => &version["schema"]["openAPIV3Schema"],
        None => &Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_schema(schema: Value) -> Description {
        Description::parse(&json!({"name": "x", "configSchema": schema}).to_string()).unwrap()
    }

    #[test]
    fn only_the_name_is_required_and_unknown_keys_are_ignored() {
        let description =
            Description::parse(r#"{"name":"x","crd":{},"reads":null,"later":1}"#).unwrap();
        assert!(description.crd.is_none() && description.reads.is_empty());
        assert!(
            Description::parse("{}")
                .unwrap_err()
                .to_string()
                .contains("name")
        );
    }

    #[test]
    fn a_wrong_config_value_is_named() {
        let description = with_schema(json!({"properties": {"size": {"type": "integer"}}}));
        description
            .check_config(json!({"size": 1}).as_object().unwrap())
            .unwrap();
        let error = description
            .check_config(json!({"size": "big"}).as_object().unwrap())
            .unwrap_err();
        assert!(error.to_string().contains("/size"), "{error}");
    }

    #[test]
    fn a_schema_cannot_make_the_host_read_a_file() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "{}").unwrap();
        let description = with_schema(json!({"$ref": format!("file://{}", file.path().display())}));
        assert!(
            description
                .check_config(&Map::new())
                .unwrap_err()
                .to_string()
                .contains("not a usable")
        );
    }
}
