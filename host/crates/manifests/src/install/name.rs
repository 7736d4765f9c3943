//! The name of a WasmController or a WasmPolicy, and the names that follow from it.

use std::fmt;

use anyhow::{Result, ensure};
use oarlock_core::{guest::PluginType, model::text};

/// Identifies a WasmController or a WasmPolicy by its type and its name.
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
        self.plugin_type.kind()
    }

    fn short_kind(&self) -> &'static str {
        if self.plugin_type == PluginType::Policy {
            "policy"
        } else {
            "controller"
        }
    }

    /// The name of the service account that `load` creates by default.
    pub fn account(&self) -> String {
        format!("{}-{}", self.short_kind(), self.name)
    }

    /// The key of the label that `load` puts on the objects that it creates for this resource.
    pub fn label(&self) -> String {
        format!("oarlock.dev/for-{}", self.short_kind())
    }
}

impl fmt::Display for ResourceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.short_kind(), self.name)
    }
}
