//! Where a module comes from. The doc comments here are the CRDs' field descriptions.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Period, controller::SUBDOMAIN_PATTERN};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.oci), has(self.configMap), has(self.file)].filter(set, set).size() == 1",
    "message": "set exactly one of oci, configMap and file",
}]))]
pub struct PluginSource {
    /// An artifact in an OCI registry.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci: Option<OciSource>,
    /// A key of a ConfigMap in the host's namespace. The module may be gzipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_map: Option<ConfigMapSource>,
    /// A file below the host's --plugin-dir.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<FileSource>,
    /// If set, the host refuses a module that does not have this SHA-256 after unzipping.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConfigMapSource {
    /// The ConfigMap's name.
    #[schemars(length(max = 253), pattern(SUBDOMAIN_PATTERN))]
    pub name: String,
    /// The key in the ConfigMap's binaryData.
    #[serde(default = "ConfigMapSource::default_key")]
    pub key: String,
}

impl ConfigMapSource {
    pub fn default_key() -> String {
        "plugin.wasm".into()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FileSource {
    /// The path, relative to --plugin-dir.
    #[schemars(length(min = 1))]
    pub path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OciSource {
    /// A reference by tag or by digest, such as registry.example/webapp:stable.
    #[schemars(length(min = 1, max = 1024))]
    pub image: String,
    /// A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_secret_ref: Option<SecretRef>,
    /// How often the host checks the tag for a new module. If unset, the host resolves the tag once for each change
    /// of the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll_interval: Option<Period>,
    /// Require a cosign signature by one of these PEM public keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub public_keys: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(SUBDOMAIN_PATTERN))]
    pub name: String,
}

impl std::fmt::Display for PluginSource {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.oci, &self.config_map, &self.file) {
            (Some(oci), _, _) => write!(f, "the image {}", oci.image),
            (_, Some(map), _) => write!(f, "the ConfigMap {}", map.name),
            (_, _, Some(file)) => write!(f, "the file {}", file.path),
            _ => f.write_str("spec.plugin"),
        }
    }
}
