//! The *records*: the objects in which the host keeps what it must know about an external or a patch. They are in the
//! host's namespace, where a parent's owner cannot change them. A record has the marks of a child, and the planner
//! treats it as one. Records outlive an upgrade, so every later release must be able to read them.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::controller::is_default;
use crate::model::{HttpRequest, IdLookup};

/// What the host knows about the external.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "oarlock.dev",
    version = "v1alpha1",
    kind = "External",
    root = "ExternalRecord",
    namespaced,
    doc = "The host's record of something outside the cluster that a parent owns. Deleting the record makes the host forget the thing, and leaves the thing as it is.",
    printcolumn = r#"{"name":"Endpoint","type":"string","jsonPath":".spec.endpoint"}"#,
    printcolumn = r#"{"name":"External","type":"string","jsonPath":".spec.name"}"#,
    printcolumn = r#"{"name":"Parent","type":"string","jsonPath":".metadata.annotations.oarlock\\.dev/parent"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ExternalSpec {
    /// The endpoint's name.
    pub endpoint: String,
    /// The name that the plugin gives the external.
    pub name: String,
    /// The endpoint's URL, or its sameAs, when the record was made.
    #[serde(default)]
    pub url: String,
    /// The request that deletes the external.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delete: Option<HttpRequest>,
    /// The same with its headers and its body, if it has any. They may hold a secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub whole_delete: Option<Private>,
    /// How to find the value for {id} in the delete's path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lookup: Option<IdLookup>,
    /// The last write, until the plugin asks for no more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconfirmed: Option<UnconfirmedWrite>,
    /// The reply to the last write, if that succeeded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reply: Option<Private>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct UnconfirmedWrite {
    /// A digest of the request.
    pub digest: String,
    /// When the host decided to send the request.
    pub time: String,
    /// The generation of the parent at that time.
    pub generation: i64,
    /// How many writes have succeeded for that generation.
    pub successes: u32,
    /// Whether the external has been created, and the plugin has not been content with it since.
    #[serde(skip_serializing_if = "is_default")]
    pub is_new: bool,
}

/// What the host knows about the patch.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "oarlock.dev",
    version = "v1alpha1",
    kind = "Patch",
    root = "PatchRecord",
    namespaced,
    doc = "The host's record of the fields that a parent sets on someone else's object. Deleting the record makes the host forget what the fields held before.",
    printcolumn = r#"{"name":"Kind","type":"string","jsonPath":".spec.kind"}"#,
    printcolumn = r#"{"name":"Target","type":"string","jsonPath":".spec.name"}"#,
    printcolumn = r#"{"name":"Parent","type":"string","jsonPath":".metadata.annotations.oarlock\\.dev/parent"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct PatchSpec {
    /// The group and version of the patched object.
    pub api_version: String,
    /// The patched object's kind.
    pub kind: String,
    /// The patched object's namespace.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The patched object's name.
    pub name: String,
    /// The patched object's UID.
    pub uid: String,
    /// Each field, with its value and what it held before.
    pub fields: Private,
}

/// JSON that may hold a secret.
#[derive(Clone, Debug, Default, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Private {
    /// The JSON, if it is known to hold no secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plain: Option<String>,
    /// The JSON, encrypted with the key in the Secret oarlock-records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sealed: Option<String>,
}

impl Private {
    pub fn plain(json: String) -> Self {
        Self {
            plain: Some(json),
            sealed: None,
        }
    }

    pub fn sealed(text: String) -> Self {
        Self {
            plain: None,
            sealed: Some(text),
        }
    }
}
