//! The spec of a `WasmController`. The doc comments here are the CRD's field descriptions.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{
    Bytes, ControllerStatus, Delegate, Endpoint, PatchRule, Period, PluginSource, RolloutSpec,
    TakeOver,
};

pub(super) const API_VERSION_PATTERN: &str =
    r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub(super) const POINTER_PATTERN: &str = r"^(/([^/~]|~[01])+)+$";
pub(super) const KIND_PATTERN: &str = r"^[A-Za-z][-A-Za-z0-9]*$";
pub(super) const LABEL_PATTERN: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub(super) const SUBDOMAIN_PATTERN: &str = r"^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$";

/// The plugin, the parents that it reconciles, and what it may read and write.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "oarlock.dev",
    version = "v1alpha1",
    kind = "WasmController",
    status = "ControllerStatus",
    category = "oarlock",
    doc = "Runs a WebAssembly plugin as the controller of a kind, within a grant.",
    validation = kube::core::Rule::new("size(self.metadata.name) <= 63")
        .message("the name must be at most 63 characters"),
    printcolumn = r#"{"name":"Parent","type":"string","jsonPath":".spec.parent.kind"}"#,
    printcolumn = r#"{"name":"Version","type":"string","jsonPath":".status.current.version"}"#,
    printcolumn = r#"{"name":"Phase","type":"string","jsonPath":".status.rollout.phase"}"#,
    printcolumn = r#"{"name":"Ready","type":"string","jsonPath":".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name":"Parents","type":"integer","jsonPath":".status.parents.total"}"#,
    printcolumn = r#"{"name":"Parents-Ready","type":"integer","jsonPath":".status.parents.ready"}"#,
    printcolumn = r#"{"name":"Stalled","type":"integer","jsonPath":".status.parents.stalled"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name":"Message","type":"string","priority":1,"jsonPath":".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ControllerSpec {
    /// Where the module comes from.
    pub plugin: PluginSource,
    /// The plugin's own settings, validated against its configSchema. At most 256 KiB as JSON. A change starts a
    /// rollout.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    #[schemars(schema_with = "free_form")]
    pub config: Map<String, Value>,
    /// Lets a team choose the module and the config, and approve rollouts, through the WasmRollout of the same name in its
    /// namespace. spec.plugin and spec.config are then only where that WasmRollout starts from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delegate: Option<Delegate>,
    /// The service account, in the host's namespace, that the host impersonates for this controller. The host's own
    /// service account is not allowed. The default is controller-NAME.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), pattern(SUBDOMAIN_PATTERN))]
    pub service_account_name: Option<String>,
    /// The objects that the plugin reconciles.
    pub parent: ParentSpec,
    /// The objects that the plugin may return as children.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub children: Vec<ChildRule>,
    /// The CRDs that the plugin brings for its children, by name. With true, the host creates and upgrades the CRD
    /// during each rollout. With false, the host leaves the CRD alone. A rollout that adds or changes a CRD that is
    /// not listed is held. `oarlock load` lists the plugin's CRDs.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1024))]
    pub manage_child_crds: BTreeMap<String, bool>,
    /// The other objects that the plugin may read.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub reads: Vec<ReadRule>,
    /// The HTTP APIs that the plugin may read, and in which it may have externals.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub endpoints: Vec<Endpoint>,
    /// The fields that the plugin may set on objects that are someone else's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128))]
    pub patches: Vec<PatchRule>,
    /// Identifies a stopped controller whose children this controller may adopt.
    #[serde(default, skip_serializing_if = "is_default")]
    pub take_over: TakeOver,
    /// The resource limits of one call of the plugin.
    #[serde(default)]
    pub limits: Limits,
    /// How a new module or config is rolled out to the parents.
    #[serde(default)]
    pub rollout: RolloutSpec,
    /// How often the host applies the children again even if nothing has changed. A resync skips create-only children,
    /// and children that the plugin lists with keep-child.
    #[serde(default = "default_resync_period")]
    pub resync_period: Period,
    /// If true, the host loads and rehearses the plugin, but writes to no parent or child.
    #[serde(default)]
    pub suspend: bool,
}

impl ControllerSpec {
    /// The names of the plugin's child CRDs that the host may create and upgrade.
    pub fn managed_child_crds(&self) -> impl Iterator<Item = &str> {
        let listed = self.manage_child_crds.iter();
        listed.filter_map(|(name, is_managed)| is_managed.then_some(name.as_str()))
    }
}

impl WasmController {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The words that name it in a command such as `oarlock rollout approve`.
    pub fn name_in_commands(&self) -> String {
        match &self.spec.delegate {
            Some(team) => format!("{} -n {}", self.name(), team.namespace),
            None => self.name().into(),
        }
    }

    pub fn service_account(&self) -> String {
        self.spec
            .service_account_name
            .clone()
            .unwrap_or_else(|| format!("controller-{}", self.name()))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "self.kind == oldSelf.kind && self.role == oldSelf.role && self.apiVersion.find('^.*/') == oldSelf.apiVersion.find('^.*/')",
        "message": "the parent's group, kind and role are immutable; make a new WasmController",
    },
    {"rule": "!self.apiVersion.startsWith('oarlock.dev/')", "message": "Oarlock's own kinds cannot be parents"},
]))]
pub struct ParentSpec {
    /// The parent's group and version. The group is immutable.
    #[schemars(length(max = 317), pattern(API_VERSION_PATTERN))]
    pub api_version: String,
    /// The parent's kind. Immutable.
    #[schemars(length(max = 63), pattern(KIND_PATTERN))]
    pub kind: String,
    /// Own: the host writes the parent's status. Decorate: another controller owns the kind, so the host reports
    /// through events. Immutable.
    #[serde(default)]
    pub role: Role,
    /// Only parents with these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub selector: LabelSelector,
    /// Only parents with these annotations.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub annotation_selector: LabelSelector,
    /// Only parents in these namespaces. An empty list means all namespaces.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63), pattern(LABEL_PATTERN)))]
    pub watch_namespaces: Vec<String>,
    /// Globs for the label keys that the plugin may set on a parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_labels: Vec<String>,
    /// Globs for the annotation keys that the plugin may set on a parent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allow_annotations: Vec<String>,
    /// The condition types that a decorator may set on a parent. No other controller should set these types.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub allow_conditions: Vec<String>,
    /// Whether the plugin may delete a parent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_delete: bool,
    /// Whether the host updates the parent's CRD to the plugin's CRD during each rollout. The host never changes
    /// the CRD's group, names or scope. `oarlock load` sets this field if the plugin contains a CRD.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manage_crd: Option<bool>,
}

impl ControllerSpec {
    /// Whether the host creates the parent's CRD if that is missing. It does for published files, whose CRD changes
    /// with each version, and so is better kept out of Git.
    pub fn creates_crd(&self) -> bool {
        self.parent.manages_crd() && self.plugin.files_oci().is_some()
    }
}

impl ParentSpec {
    pub fn manages_crd(&self) -> bool {
        self.manage_crd == Some(true)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Role {
    #[default]
    Own,
    Decorate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!self.apiVersion.startsWith('oarlock.dev/')", "message": "Oarlock's own kinds cannot be children"},
    {
        "rule": "self.apiVersion != 'v1' || self.kind != 'Namespace' || (has(self.names) && size(self.names) > 0)",
        "message": "Namespace children need names",
    },
]))]
pub struct ChildRule {
    /// The children's API group, and the version in which the plugin sees them.
    #[schemars(length(max = 317), pattern(API_VERSION_PATTERN))]
    pub api_version: String,
    /// The children's kind.
    #[schemars(length(max = 63), pattern(KIND_PATTERN))]
    pub kind: String,
    /// Globs for the namespaces that the children may be in. The default is ".", which means the parent's
    /// namespace, the parent itself if it is a Namespace, and Namespaces that are its children. kube-* and the
    /// host's namespace must be named literally.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Globs for the names that the objects may have. The default is every name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Whether the host adopts an existing object that has a child's name. Uncontrolled adopts an object that has
    /// no controller ownerReference. An adopted Namespace is never deleted. The default is Never.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adoption: Adoption,
    /// With Confirm, the host prunes or recreates a child only after someone runs `oarlock prune`, or approves a held
    /// rollout that warned of the loss. The default is Confirm for
    /// PersistentVolumeClaim, PersistentVolume, VolumeSnapshot, Namespace and CustomResourceDefinition,
    /// and Auto for other kinds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prune: Option<Prune>,
    /// JSON Pointers to fields that the host sets only when it creates a child, so that others can change them. A *
    /// matches any index or key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 1024), pattern(POINTER_PATTERN)))]
    pub ignore_fields: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Prune {
    Auto,
    Confirm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Adoption {
    #[default]
    Never,
    Uncontrolled,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReadRule {
    /// The group and version that the plugin reads.
    #[schemars(length(max = 317), pattern(API_VERSION_PATTERN))]
    pub api_version: String,
    /// The kind that the plugin reads.
    #[schemars(length(max = 63), pattern(KIND_PATTERN))]
    pub kind: String,
    /// Globs for the namespaces that the plugin may read. The default is ".", the namespace of the parent or of the
    /// object that a policy evaluates.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<String>,
    /// Globs for the names that the objects may have. The default is every name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// Only objects with these labels.
    #[serde(default, skip_serializing_if = "LabelSelector::is_empty")]
    pub selector: LabelSelector,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Requirements that must all hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Requirement>,
}

impl LabelSelector {
    pub fn is_empty(&self) -> bool {
        is_default(self)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// How the label must relate to the values.
    pub operator: Operator,
    /// The values for the operators In and NotIn.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    /// The total size of the plugin's WebAssembly memories and tables.
    pub memory: Bytes,
    /// The CPU time of one call. Wall-clock time does not count, so other load on the host cannot cause a timeout.
    pub timeout: Period,
    /// The number of children, externals and patches in one response.
    pub children: u32,
    /// The total size of everything that one call returns.
    pub output: Bytes,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: Bytes(128 << 20),
            timeout: Period::seconds(2),
            children: 2000,
            output: Bytes(16 << 20),
        }
    }
}

fn default_resync_period() -> Period {
    Period::seconds(10 * 3600)
}

/// The bytes that a config takes as JSON.
pub fn config_size(config: &Map<String, Value>) -> usize {
    serde_json::to_vec(config).map_or(0, |json| json.len())
}

/// Fails if a new config is too large. A status holds several, and the whole resource must fit etcd's limit of
/// 1.5 MiB. One of the `stored` configs passes whatever its size.
pub fn check_config_size<'a>(
    config: &Map<String, Value>,
    mut stored: impl Iterator<Item = &'a Map<String, Value>>,
) -> anyhow::Result<()> {
    let size = config_size(config);
    anyhow::ensure!(
        size <= 256 << 10 || stored.any(|it| it == config),
        "the config is {} KiB as JSON, and the limit is 256 KiB; put large data into a ConfigMap that the plugin \
         reads, or pack it with the module",
        size.div_ceil(1024)
    );
    Ok(())
}

/// The schema of an object whose fields the API server must keep without knowing them.
pub(super) fn free_form(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

/// Like [`free_form`], but `managedFields` has one entry for all of it, and not one for each key.
pub(super) fn atomic_free_form(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = free_form(generator);
    schema.insert("x-kubernetes-map-type".into(), "atomic".into());
    schema
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
