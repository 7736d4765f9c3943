//! A module together with its config.

use std::sync::Arc;

use anyhow::Result;
use oarlock_core::guest::Guest;
use oarlock_core::model::{Digest, marks};
use serde_json::{Map, Value};

#[derive(Clone)]
pub struct Revision {
    pub id: Arc<str>,
    pub plugin: Arc<dyn Guest>,
    /// JSON.
    pub config: Arc<str>,
}

impl Revision {
    pub fn new(plugin: Arc<dyn Guest>, config: &Map<String, Value>) -> Result<Self> {
        plugin.description().check_config(config)?;
        let config = Value::Object(config.clone());
        Ok(Self {
            id: Self::id(plugin.digest(), &config).into(),
            config: config.to_string().into(),
            plugin,
        })
    }

    /// It is stored in status, so it must come out the same in every release.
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
