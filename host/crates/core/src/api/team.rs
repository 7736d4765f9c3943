//! What a team writes in its own namespace: a `WasmRollout` and a `WasmPreview`. The doc comments here are the CRDs'
//! field descriptions.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Amount, Approval, ConfigMapSource, ControllerStatus, FilesSource, OciSource, Period,
    RolloutStep,
    controller::{LABEL_PATTERN, atomic_free_form, free_form, is_default},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Delegate {
    /// The team's namespace. It cannot be the host's.
    #[schemars(length(max = 63), pattern(LABEL_PATTERN))]
    pub namespace: String,
}

impl Delegate {
    /// The service account, in the host's namespace, as which the host reads the namespace of this controller's team.
    pub fn account(controller: &str) -> String {
        format!("delegate-{controller}")
    }
}

/// The module and the config that the team asks for.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "oarlock.dev",
    version = "v1alpha1",
    kind = "WasmRollout",
    namespaced,
    status = "TeamStatus",
    category = "oarlock",
    doc = "Chooses the module and the config of the WasmController of the same name, which is delegated to this namespace.",
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.current.version"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.rollout.phase"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Parents","type":"integer","jsonPath":".status.parents.total"}"#,
    printcolumn = r#"{"name":"Stalled","type":"integer","jsonPath":".status.parents.stalled"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
pub struct TeamSpec {
    /// Where the module comes from. The default is the WasmController's own spec.plugin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<TeamSource>,
    /// The plugin's own settings. At most 256 KiB as JSON.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "atomic_free_form")]
    pub config: Map<String, Value>,
    /// Stricter settings than those of the WasmController's spec.rollout. The host refuses looser ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: TeamRolloutSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.oci) != has(self.configMap) || !has(self.oci) && !has(self.files) && has(self.sha256)",
    "message": "set exactly one of oci and configMap, or only sha256",
}]))]
pub struct TeamSource {
    /// An artifact in an OCI registry. The WasmController's publicKeys replace any that are given here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci: Option<OciSource>,
    /// A key of a ConfigMap in this namespace. It needs sha256.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapSource>,
    /// Files, such as a published Helm chart, that the host packs with the module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FilesSource>,
    /// The SHA-256 that the module must have. Alone, it names a module in status.history.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TeamRolloutSpec {
    /// The WasmController's steps in their order, each with the same or a longer soak and the same or a manual approval.
    /// More steps may follow.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 20))]
    pub steps: Option<Vec<RolloutStep>>,
    /// At most the WasmController's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step_timeout: Option<Period>,
    /// At least the WasmController's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_ready: Option<Period>,
    /// At most the WasmController's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_deletes: Option<Amount>,
    /// Manual, or the WasmController's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
}

/// A copy of the WasmController's status. The host never reads it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TeamStatus {
    #[serde(flatten)]
    pub controller: ControllerStatus,
    /// The WasmController's spec, without its config and its endpoints' logins.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "atomic_free_form")]
    pub ceiling: Map<String, Value>,
    /// The shard that serves the WasmController.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<String>,
}

/// A WasmRollout as the host has last read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TeamRequest {
    /// The WasmRollout's namespace.
    pub namespace: String,
    /// The WasmRollout's UID.
    pub uid: String,
    /// The WasmRollout's generation.
    pub generation: i64,
    /// How often the spec has changed.
    pub changes: i64,
    /// The WasmRollout's spec.
    #[schemars(schema_with = "atomic_free_form")]
    pub spec: Map<String, Value>,
    /// Internal: a digest of the WasmController's own spec.plugin at that time.
    pub start: String,
    /// Those of its annotations that the host acts on.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Why the spec is not recorded.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub fault: String,
}

/// The module and the config to rehearse.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "oarlock.dev",
    version = "v1alpha1",
    kind = "WasmPreview",
    namespaced,
    status = "PreviewStatus",
    category = "oarlock",
    doc = "Has the host rehearse a module, once, for a WasmController that is delegated to this namespace. The host deletes it after an hour.",
    printcolumn = r#"{"name":"Controller","type":"string","jsonPath":".spec.controller"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.phase"}"#,
    printcolumn = r#"{"name":"Message","type":"string","jsonPath":".status.message"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PreviewSpec {
    /// The WasmController's name.
    #[schemars(length(min = 1, max = 63))]
    pub controller: String,
    /// Where the module comes from. If neither this nor module nor code is set, it is the one that the WasmRollout asks for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugin: Option<TeamSource>,
    /// The module itself, gzipped and in base64. With code, only the files of a pack.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1048576))]
    pub module: Option<String>,
    /// The SHA-256 of the current revision's code, such as helm.wasm, which then need not be sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    pub code: Option<String>,
    /// Files that the host packs with module or code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FilesSource>,
    /// The plugin's own settings. The default is the WasmRollout's config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "free_form")]
    pub config: Option<Map<String, Value>>,
    /// Rehearse as if this were the time, such as 2026-01-01T00:00:00Z.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
}

impl PreviewSpec {
    /// The most bytes of `module`, before base64.
    pub const LARGEST_MODULE: usize = 768 << 10;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PreviewPhase {
    #[default]
    Queued,
    Rehearsing,
    Complete,
    Failed,
    // `spec.code` is not the current revision's.
    UnknownCode,
}

impl PreviewPhase {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Rehearsing)
    }
}

/// The result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct PreviewStatus {
    /// How far the host has come. UnknownCode is a failure, for a spec.code that is not the current revision's.
    pub phase: PreviewPhase,
    /// The verdict, or why there is none.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Whether anything would change.
    #[serde(skip_serializing_if = "is_default")]
    pub has_changes: bool,
    /// What `oarlock diff -o json` prints.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "atomic_free_form")]
    pub report: Map<String, Value>,
    /// Internal: the lines that `oarlock diff` prints.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "atomic_free_form")]
    pub page: Map<String, Value>,
}
