//! What a plugin needs in a cluster: a spec, a service account, RBAC and a place for its module.
//! Nothing here does I/O.

mod access;
mod name;
mod rbac;
mod request;

pub use access::{Access, access};
use anyhow::Result;
use base64::prelude::*;
use oarlock_core::{
    api::{API_VERSION, ConfigMapSource},
    model::{Digest, View},
};
use serde_json::{Value, json};

use crate::module;
pub use name::ResourceName;
pub use request::{Dropped, Request};

/// The API server's limit on a ConfigMap's data.
const LARGEST_CONFIG_MAP: usize = 1 << 20;

/// The kinds that `load` labels as a target's, in the order in which `unload` removes them.
pub const PARTS: [(&str, &str, bool); 6] = [
    (rbac::API_VERSION, "ClusterRoleBinding", false),
    (rbac::API_VERSION, "RoleBinding", true),
    (rbac::API_VERSION, "ClusterRole", false),
    (rbac::API_VERSION, "Role", true),
    ("v1", "ServiceAccount", true),
    ("v1", "ConfigMap", true),
];

pub struct Install<'a> {
    pub target: &'a ResourceName,
    pub host_namespace: &'a str,
}

impl Install<'_> {
    fn metadata(&self, name: &str, namespace: Option<&str>) -> Value {
        let mut metadata = json!({"name": name, "labels": {self.target.label(): self.target.name}});
        namespace.inspect(|namespace| metadata["namespace"] = (*namespace).into());
        metadata
    }

    /// A WasmController or WasmPolicy with nothing in it yet.
    pub fn blank(&self) -> Value {
        json!({"apiVersion": API_VERSION, "kind": self.target.kind(), "metadata": {"name": self.target.name}, "spec": {}})
    }

    /// Named by its content, so that a new module never overwrites one that still serves. The error
    /// is the size of a module that does not fit.
    pub fn config_map(&self, digest: Digest, bytes: &[u8]) -> Result<Result<Value, usize>> {
        let zipped = module::zip(bytes)?;
        if zipped.len() > LARGEST_CONFIG_MAP {
            return Ok(Err(zipped.len()));
        }
        let metadata = self.metadata(
            &format!("{}-{}", self.target.account(), digest.short()),
            Some(self.host_namespace),
        );
        let data = json!({ConfigMapSource::default_key(): BASE64_STANDARD.encode(zipped)});
        Ok(Ok(
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "binaryData": data}),
        ))
    }

    /// The service account and its rights, for the resource as it is to be stored.
    pub fn rights(
        &self,
        resource: &Value,
        finalizes: bool,
        kinds: &dyn View,
    ) -> Result<Vec<Value>> {
        let default = self.target.account();
        let account = resource["spec"]["serviceAccountName"]
            .as_str()
            .unwrap_or(&default);
        let name = format!("oarlock:{}", self.target.to_string().replace('/', ":"));
        // One that an administrator has named is theirs to make and to remove.
        let own = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": self.metadata(account, Some(self.host_namespace)), "automountServiceAccountToken": false});
        let mut objects = Vec::from_iter((account == default).then_some(own));
        for (namespace, rules) in rbac::rules(resource, self.host_namespace, finalizes, kinds)? {
            let (metadata, kind) = (
                self.metadata(&name, namespace.as_deref()),
                if namespace.is_some() {
                    "Role"
                } else {
                    "ClusterRole"
                },
            );
            objects.push(
                json!({"apiVersion": rbac::API_VERSION, "kind": kind, "metadata": metadata, "rules": rules}),
            );
            objects.push(json!({
                "apiVersion": rbac::API_VERSION, "kind": format!("{kind}Binding"), "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": self.host_namespace}],
            }));
        }
        Ok(objects)
    }
}
