//! Works out what a plugin needs in a cluster: its WasmController or WasmPolicy, a service account,
//! RBAC and a ConfigMap for its module. Nothing here talks to a cluster.

mod access;
mod aggregate;
mod child_crds;
mod draft;
mod endpoints;
pub mod gitops;
mod granted;
mod limits;
mod name;
mod rbac;
mod request;
mod team;
mod withdrawal;

pub use access::{Access, access, take_over_access};
pub use aggregate::{aggregates, set_aggregate};
use anyhow::Result;
use base64::prelude::*;
pub use child_crds::{grant_child_crds, withdraw_child_crds};
pub use draft::{Draft, DraftSpec};
pub use granted::Granted;
use k8s_openapi::{
    api::{core::v1::ServiceAccount, rbac::v1::Subject},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
pub use limits::raise_limits;
pub use name::ResourceName;
use oarlock_core::{
    api::ConfigMapSource,
    model::{Digest, View},
};
pub use request::{AccessRequest, Dropped};
use serde_json::{Value, json};
pub use team::beyond_grant;

use crate::module;

/// The API server's limit on a ConfigMap's data.
const LARGEST_CONFIG_MAP: usize = 1 << 20;

/// The kinds of object that `load` creates and labels for a controller or policy, in the order in
/// which `unload` removes them. Each entry is an API version, a kind, and whether it is namespaced.
pub const INSTALLED_KINDS: [(&str, &str, bool); 6] = [
    (rbac::API_VERSION, "ClusterRoleBinding", false),
    (rbac::API_VERSION, "RoleBinding", true),
    (rbac::API_VERSION, "ClusterRole", false),
    (rbac::API_VERSION, "Role", true),
    ("v1", "ServiceAccount", true),
    ("v1", "ConfigMap", true),
];

/// Builds the objects that `load` applies for one controller or policy.
pub struct Install<'a> {
    pub target: &'a ResourceName,
    pub host_namespace: &'a str,
}

impl Install<'_> {
    fn metadata(&self, name: &str, namespace: Option<&str>) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            namespace: namespace.map(str::to_owned),
            labels: Some([(self.target.label(), self.target.name.clone())].into()),
            ..ObjectMeta::default()
        }
    }

    /// Returns a ConfigMap that holds the gzipped module, if that fits. Its name includes the digest,
    /// so that a new module never overwrites one that still serves.
    pub fn config_map(&self, digest: Digest, bytes: &[u8]) -> Result<Option<Value>> {
        let Some(zipped) = module::zip_to_fit(bytes, LARGEST_CONFIG_MAP)? else {
            return Ok(None);
        };
        let metadata = self.metadata(
            &format!("{}-{}", self.target.account(), digest.short()),
            Some(self.host_namespace),
        );
        let data = json!({ConfigMapSource::default_key(): BASE64_STANDARD.encode(zipped)});
        Ok(Some(json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": metadata,
            "binaryData": data,
        })))
    }

    /// Returns the service account, roles and bindings that `resource` needs. `resource` is the
    /// WasmController or WasmPolicy as it will be stored.
    /// `finalizes` says whether its plugin exports `finalizer`.
    pub fn rights(
        &self,
        resource: &Draft,
        finalizes: bool,
        kinds: &dyn View,
    ) -> Result<Vec<Value>> {
        let default_account = self.target.account();
        let account = resource
            .spec
            .service_account_name
            .as_deref()
            .unwrap_or(&default_account);

        let mut objects = Vec::new();
        // An administrator who names another service account also creates and removes it.
        if account == default_account {
            objects.push(serde_json::to_value(ServiceAccount {
                metadata: self.metadata(account, Some(self.host_namespace)),
                automount_service_account_token: Some(false),
                ..ServiceAccount::default()
            })?);
        }

        let role_name = format!("oarlock:{}", self.target.to_string().replace('/', ":"));
        let subject = Subject {
            kind: "ServiceAccount".into(),
            name: account.into(),
            namespace: Some(self.host_namespace.into()),
            api_group: None,
        };
        for (namespace, rules) in rbac::rules(resource, self.host_namespace, finalizes, kinds)? {
            let metadata = self.metadata(&role_name, namespace.as_deref());
            objects.extend(rbac::role_and_binding(metadata, rules, subject.clone())?);
        }
        objects.extend(self.aggregated_roles(resource, &role_name, kinds)?);
        if let Some(team) = &resource.spec.delegate {
            objects.extend(self.team_rights(team)?);
        }
        Ok(objects)
    }
}
