//! The spec of a `WasmPolicy`. The doc comments here are the CRD's field descriptions.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    LabelSelector, Limits, PluginSource, PolicyStatus, ReadRule,
    controller::{SUBDOMAIN_PATTERN, free_form},
};

/// Which plugin judges which objects, and what follows from its verdict.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "oarlock.dev",
    version = "v1alpha1",
    kind = "WasmPolicy",
    status = "PolicyStatus",
    category = "oarlock",
    doc = "Runs a WebAssembly plugin as a policy on other plugins' children, or on API requests.",
    validation = kube::core::Rule::new("size(self.metadata.name) <= 63")
        .message("the name must be at most 63 characters"),
    printcolumn = r#"{"name":"Mode","type":"string","jsonPath":".spec.mode"}"#,
    printcolumn = r#"{"name":"Applies-To","type":"string","jsonPath":".spec.appliesTo"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.current.version"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PolicySpec {
    /// Where the module comes from.
    pub plugin: PluginSource,
    /// The plugin's own settings, checked against its configSchema.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub config: Map<String, Value>,
    /// The service account, in the host's namespace, that reads for this policy impersonate. The
    /// default is policy-NAME.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(SUBDOMAIN_PATTERN))]
    pub service_account_name: Option<String>,
    /// The objects that the plugin may read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub reads: Vec<ReadRule>,
    /// What one call may use.
    #[serde(default)]
    pub limits: Limits,
    /// The objects that the plugin is asked about, as in an admission webhook.
    #[serde(rename = "match")]
    pub matches: Match,
    /// Children: what reconcile plugins return. Admission: all API requests.
    #[serde(default = "default_applies_to")]
    #[schemars(length(min = 1, max = 2))]
    pub applies_to: Vec<Target>,
    /// Warn: report violations, and neither deny nor change anything.
    #[serde(default)]
    pub mode: Mode,
    /// Whether the plugin may replace the object.
    #[serde(default)]
    pub mutating: bool,
    /// Whether an object is denied when the plugin fails or is not loaded.
    #[serde(default)]
    pub failure_policy: FailurePolicy,
}

impl WasmPolicy {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn service_account(&self) -> String {
        self.spec
            .service_account_name
            .clone()
            .unwrap_or_else(|| format!("policy-{}", self.name()))
    }
}

impl PolicySpec {
    /// Whether an object is denied when the plugin fails or is not loaded.
    pub fn fails_closed(&self) -> bool {
        self.mode == Mode::Enforce && self.failure_policy == FailurePolicy::Fail
    }
}

fn default_applies_to() -> Vec<Target> {
    vec![Target::Children]
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Match {
    /// An object must match one of these.
    #[schemars(length(min = 1, max = 64))]
    pub rules: Vec<MatchRule>,
    /// Only objects in namespaces with these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub namespace_selector: LabelSelector,
    /// Only objects that have or had these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub object_selector: LabelSelector,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MatchRule {
    /// "" is the core group, and "*" is every group.
    #[schemars(length(min = 1))]
    pub api_groups: Vec<String>,
    /// The default is every version.
    #[serde(default = "default_api_versions")]
    #[schemars(length(min = 1))]
    pub api_versions: Vec<String>,
    /// Plural names such as pods or pods/ephemeralcontainers, or "*".
    #[schemars(length(min = 1))]
    pub resources: Vec<String>,
    /// The default is CREATE and UPDATE.
    #[serde(default = "default_operations")]
    #[schemars(
        length(min = 1),
        inner(pattern(r"^(CREATE|UPDATE|DELETE|CONNECT|\*)$"))
    )]
    pub operations: Vec<String>,
}

fn default_api_versions() -> Vec<String> {
    vec!["*".into()]
}

fn default_operations() -> Vec<String> {
    vec!["CREATE".into(), "UPDATE".into()]
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Target {
    Children,
    Admission,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Warn,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum FailurePolicy {
    #[default]
    Fail,
    Ignore,
}
