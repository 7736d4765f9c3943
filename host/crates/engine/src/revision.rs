//! A module together with its config.

use std::sync::{Arc, OnceLock};

use anyhow::Result;
use oarlock_core::{
    guest::Guest,
    model::{Digest, marks, text},
};
use oarlock_manifests::crd::{Schema, versions};
use serde_json::{Map, Value};

/// A loaded plugin with its config. This is the unit that a rollout replaces.
#[derive(Clone)]
pub struct Revision {
    pub id: Arc<str>,
    pub plugin: Arc<dyn Guest>,
    /// The plugin's config, as JSON.
    pub config: Arc<str>,
    /// See [`Self::validator`].
    validator: Arc<OnceLock<Option<Schema>>>,
}

/// Why a policy has no revision to judge with.
#[derive(Clone, Debug, PartialEq, Hash)]
pub enum NotLoaded {
    Loading,
    Failed(String),
}

impl std::fmt::Display for NotLoaded {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Loading => "it is still loading",
            Self::Failed(cause) => cause,
        })
    }
}

impl Revision {
    pub fn new(plugin: Arc<dyn Guest>, config: &Map<String, Value>) -> Result<Self> {
        plugin.description().check_config(config)?;
        let config = Value::Object(config.clone());
        Ok(Self {
            id: Self::id(plugin.digest(), &config).into(),
            config: config.to_string().into(),
            plugin,
            validator: Arc::default(),
        })
    }

    /// The version that the plugin gives itself, as a status records it.
    pub fn version(&self) -> String {
        text::printable(&self.plugin.description().version)
    }

    /// The API versions that the plugin's own CRD has.
    pub fn versions(&self) -> Vec<String> {
        let crd = self.plugin.description().crd.as_ref();
        crd.map(versions::all).unwrap_or_default()
    }

    /// Whether the plugin has a converter that knows all of these API versions.
    pub fn converts_between(&self, api_versions: &[String]) -> bool {
        let known = self.versions();
        self.plugin.converts() && api_versions.iter().all(|it| known.contains(it))
    }

    /// The schema of the plugin's parent in its own CRD, compiled at first use. `None` if it has
    /// none, or has one that only the API server can evaluate.
    pub(crate) fn validator(&self) -> Option<&Schema> {
        let compile = || {
            let description = self.plugin.description();
            let schema = description.schema(description.parent_version()?);
            Schema::new(schema).ok()
        };
        self.validator.get_or_init(compile).as_ref()
    }

    /// Derives a revision's id. The id is stored in status, so it must be the same in every release.
    pub fn id(module: Digest, config: &Value) -> String {
        let mut bytes = module.0.to_vec();
        marks::canonical(config, &mut bytes);
        Digest::of(bytes).short()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_id_of_a_revision_is_the_same_in_every_release() {
        assert_eq!(
            Revision::id(
                Digest::of("module"),
                &serde_json::json!({"registry": "mirror"})
            ),
            "91c12ab422e6"
        );
    }
}
