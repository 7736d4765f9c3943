//! The parent kind, whose spec is a list of steps.

use std::collections::BTreeMap;

use oarlock_sdk::{Error, Value};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "conformance.test", version = "v1", kind = "Script")]
#[kube(namespaced, status = "ScriptStatus")]
pub struct ScriptSpec {
    /// What the finalizer answers.
    pub done: Option<bool>,
    #[serde(flatten)]
    pub fields: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-preserve-unknown-fields" = true))]
pub struct ScriptStatus {
    pub note: Option<String>,
}

pub mod v0 {
    use super::*;

    #[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
    #[kube(
        group = "conformance.test",
        version = "v0",
        kind = "Script",
        namespaced
    )]
    pub struct ScriptSpec {
        done: Option<bool>,
        #[serde(flatten)]
        fields: BTreeMap<String, Value>,
    }
}

/// One call, with the arguments of any call.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    pub call: String,
    pub name: String,
    pub namespace: String,
    pub selector: String,
    pub pointer: String,
    pub field: String,
    pub value: String,
    pub level: String,
    pub reason: String,
    pub message: String,
    pub length: u32,
    pub index: usize,
    pub milliseconds: u64,
    pub retry: bool,
    pub catch: bool,
    pub warning: bool,
    pub met: Option<bool>,
    pub manifest: Value,
    pub path: String,
    pub write: Value,
    pub delete: Value,
}

impl Step {
    pub fn unknown(&self) -> Error {
        Error::stalled("UnknownStep", &self.call)
    }
}
