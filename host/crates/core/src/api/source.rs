//! Where a module comes from. The doc comments here are the CRDs' field descriptions.

use std::collections::BTreeMap;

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
    /// Files, such as a published Helm chart, that the host packs with the module, as `oarlock pack` would.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub files: Option<FilesSource>,
    /// If set, the host refuses a module that does not have this SHA-256 after unzipping, and after packing it with
    /// `files`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern("^[0-9a-f]{64}$"))]
    pub sha256: Option<String>,
    /// Internal: the team's namespace, if the ConfigMap and the pull secrets are there and not in the host's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}

impl PluginSource {
    /// The artifact that holds the files, if there is one.
    pub fn files_oci(&self) -> Option<&OciSource> {
        self.files.as_ref()?.oci.as_ref()
    }

    /// The artifacts that the host pulls: the module's, and then the files'.
    pub fn artifacts(&self) -> impl Iterator<Item = &OciSource> {
        self.oci.iter().chain(self.files_oci())
    }

    /// Whether a push to a registry can start a rollout, with no change of the spec.
    pub fn is_polled(&self) -> bool {
        self.artifacts().any(|oci| oci.polled_every().is_some())
    }

    /// The bytes that the inline files take in each record of a revision.
    pub fn inline_size(&self) -> usize {
        self.files.as_ref().map_or(0, FilesSource::inline_size)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FilesSource {
    /// A Helm chart in an OCI registry, or another artifact with one layer that is a gzipped tar archive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oci: Option<OciSource>,
    /// The text of further files by their paths, such as a chart's oarlock.yaml, of up to 16 KiB in all. Each replaces
    /// a file of the same path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 16,
        "additionalProperties" = {"type": "string", "maxLength": 16384},
    ))]
    pub inline: BTreeMap<String, String>,
}

impl FilesSource {
    /// The limit on the paths and texts of the inline files together. The status repeats them for each revision.
    pub const MOST_INLINE_BYTES: usize = 16 << 10;

    pub fn inline_size(&self) -> usize {
        let sizes = self.inline.iter();
        sizes.map(|(path, text)| path.len() + text.len()).sum()
    }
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

    /// The module's digest, if this names the first part of a copy.
    pub fn copied_module(&self) -> Option<&str> {
        let sha256 = self.name.strip_prefix("module-")?.strip_suffix("-0")?;
        let is_digest = sha256.len() == 64
            && sha256
                .bytes()
                .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
        (self.key == "part" && is_digest).then_some(sha256)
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
    /// A reference by tag or by digest, such as registry.example/webapp:stable. With `semver` it has neither.
    #[schemars(length(min = 1, max = 1024))]
    pub image: String,
    /// Follow the highest tag in this range of versions, which is written as for Helm, such as 6.x or ">=1.2 <2". The
    /// host moves to a lower version only when `image` or `semver` changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 512))]
    pub semver: Option<String>,
    /// A Secret of the type kubernetes.io/dockerconfigjson, in the host's namespace, or for a team in its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_secret_ref: Option<SecretRef>,
    /// How often the host checks the registry for a new push. With `semver` the default is 5m. Otherwise, if this is
    /// unset, the host resolves the tag once for each change of the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll_interval: Option<Period>,
    /// Require a cosign signature by one of these PEM public keys.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub public_keys: Vec<String>,
}

impl OciSource {
    /// How often the registry is checked for a new push, if it is.
    pub fn polled_every(&self) -> Option<Period> {
        let default = self.semver.as_ref().map(|_| Period::seconds(300));
        self.poll_interval.or(default)
    }

    /// Whether `image` names a tag or a digest, and not only a repository.
    pub fn names_a_version(&self) -> bool {
        let name = self.image.rsplit('/').next().unwrap_or_default();
        name.contains([':', '@'])
    }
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
        }?;
        match self.files_oci() {
            Some(files) => write!(f, " with the files of {}", files.image),
            None => Ok(()),
        }
    }
}
