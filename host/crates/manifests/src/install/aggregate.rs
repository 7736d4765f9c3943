//! The ClusterRoles that let Kubernetes' built-in `admin`, `edit` and `view` roles use a parent kind.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use oarlock_core::{
    api::Role,
    model::{View, marks},
};
use serde_json::Value;

use super::{Draft, Install};

const VIEW: [&str; 3] = ["get", "list", "watch"];
const EDIT: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

/// Whether this WasmController gets the roles.
pub fn aggregates(resource: &Draft) -> bool {
    resource.annotation(marks::AGGREGATE) == Some("true")
}

/// Records the choice in the WasmController, so that later loads keep it.
pub fn set_aggregate(resource: &mut Draft, is_on: bool) -> Result<()> {
    if !is_on {
        if let Some(annotations) = &mut resource.metadata.annotations {
            annotations.remove(marks::AGGREGATE);
        }
        return Ok(());
    }
    let Some(parent) = &resource.spec.parent else {
        bail!("--aggregate goes with a controller, and this plugin is a policy");
    };
    let kind = parent.group_kind();
    ensure!(
        parent.role == Role::Own && !kind.is_built_in(),
        "--aggregate is for a kind of the controller's own, and {kind} is someone else's"
    );
    resource.annotate(marks::AGGREGATE, "true".into());
    Ok(())
}

impl Install<'_> {
    /// Returns one ClusterRole that extends `view` and one that extends `edit`, or none if the controller does
    /// not aggregate. `admin` needs no role of its own, since it includes `edit`.
    pub(super) fn aggregated_roles(
        &self,
        resource: &Draft,
        role_name: &str,
        kinds: &dyn View,
    ) -> Result<Vec<Value>> {
        let parent = resource.spec.parent.as_ref();
        let Some(parent) = parent.filter(|_| aggregates(resource)) else {
            return Ok(Vec::new());
        };
        let kind = parent.group_kind();
        let plural = kinds.plural(&kind);

        let mut roles = Vec::new();
        for (built_in, verbs, subresources) in [
            ("view", &VIEW[..], &["", "/scale", "/status"][..]),
            ("edit", &EDIT, &["", "/scale"]),
        ] {
            let mut metadata = self.metadata(&format!("{role_name}:{built_in}"), None);
            let label = format!("rbac.authorization.k8s.io/aggregate-to-{built_in}");
            metadata
                .labels
                .get_or_insert_default()
                .insert(label, "true".into());
            let rule = PolicyRule {
                api_groups: Some(vec![kind.group.to_string()]),
                resources: Some(
                    subresources
                        .iter()
                        .map(|it| format!("{plural}{it}"))
                        .collect(),
                ),
                verbs: verbs.iter().map(|verb| (*verb).to_owned()).collect(),
                ..PolicyRule::default()
            };
            roles.push(serde_json::to_value(ClusterRole {
                metadata,
                rules: Some(vec![rule]),
                aggregation_rule: None,
            })?);
        }
        Ok(roles)
    }
}
