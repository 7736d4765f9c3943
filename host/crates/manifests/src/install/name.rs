//! The name of a WasmController or a WasmPolicy, and the names that follow from it.

use std::fmt;

use anyhow::{Result, ensure};
use oarlock_core::{guest::PluginType, model::text};

#[derive(Clone)]
pub struct ResourceName {
    pub plugin_type: PluginType,
    pub name: String,
}

impl ResourceName {
    pub fn new(plugin_type: PluginType, name: &str) -> Result<Self> {
        ensure!(
            name.len() <= 63 && name.split('.').all(text::is_label),
            "{name:?} cannot be a name; use at most 63 lower-case letters, digits and dashes"
        );
        Ok(Self {
            plugin_type,
            name: name.into(),
        })
    }

    pub fn kind(&self) -> &'static str {
        if self.plugin_type == PluginType::Policy {
            "WasmPolicy"
        } else {
            "WasmController"
        }
    }

    fn word(&self) -> &'static str {
        if self.plugin_type == PluginType::Policy {
            "policy"
        } else {
            "controller"
        }
    }

    pub fn account(&self) -> String {
        format!("{}-{}", self.word(), self.name)
    }

    /// The key of the label on what `load` made for it.
    pub fn label(&self) -> String {
        format!("oarlock.dev/for-{}", self.word())
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.word(), self.name)
    }
}
