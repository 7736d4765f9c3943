//! What a delegated controller needs: the host's rights in the team's namespace, and a check of the team's modules.

use anyhow::{Result, ensure};
use k8s_openapi::api::{
    core::v1::ServiceAccount,
    rbac::v1::{PolicyRule, Subject},
};
use oarlock_core::{
    api::{Delegate, Description, GROUP},
    guest::PluginType,
    model::Snapshot,
};
use serde_json::Value;

use super::{AccessRequest, Draft, Install, access, raise_limits, rbac};

impl Install<'_> {
    /// The service account as which the host reads the team's namespace, with its role and its binding. It is not the
    /// controller's own account, so that no plugin's RBAC covers the team's Secrets.
    pub(super) fn team_rights(&self, team: &Delegate) -> Result<Vec<Value>> {
        ensure!(
            team.namespace != self.host_namespace,
            "a controller cannot be delegated to the host's own namespace"
        );
        let name = &self.target.name;
        let account = Delegate::account(name);
        let strings = |words: &[&str]| Vec::from_iter(words.iter().map(ToString::to_string));
        let rule = |group: &str, resources: &[&str], verbs: &[&str]| PolicyRule {
            api_groups: Some(vec![group.into()]),
            resources: Some(strings(resources)),
            verbs: strings(verbs),
            ..PolicyRule::default()
        };
        let rules = vec![
            rule(
                GROUP,
                &["wasmrollouts"],
                &["get", "list", "watch", "create"],
            ),
            rule(
                GROUP,
                &["wasmpreviews"],
                &["get", "list", "watch", "delete"],
            ),
            rule(
                GROUP,
                &["wasmrollouts/status", "wasmpreviews/status"],
                &["patch"],
            ),
            rule("", &["configmaps", "secrets"], &["get"]),
        ];
        let subject = Subject {
            kind: "ServiceAccount".into(),
            name: account.clone(),
            namespace: Some(self.host_namespace.into()),
            api_group: None,
        };
        let mut objects = vec![serde_json::to_value(ServiceAccount {
            metadata: self.metadata(&account, Some(self.host_namespace)),
            automount_service_account_token: Some(false),
            ..ServiceAccount::default()
        })?];
        let metadata = self.metadata(&format!("oarlock:delegate:{name}"), Some(&team.namespace));
        objects.extend(rbac::role_and_binding(metadata, rules, subject)?);
        Ok(objects)
    }
}

/// The access and the limits that a plugin asks for, and that an administrator has yet to grant to this controller.
pub fn beyond_grant(plugin: &Description, controller: &Draft) -> Vec<String> {
    let request = AccessRequest::of(plugin, PluginType::Reconciler);
    let mut beyond = Vec::new();
    if request.exceeds(controller) {
        let kinds = Snapshot::default();
        let granted = access(&AccessRequest::granted_by(controller), &kinds);
        let asked = access(&request, &kinds).into_iter();
        beyond.extend(asked.filter(|it| !granted.contains(it)).map(|it| it.access));
        if beyond.is_empty() {
            beyond.push("have other rules than the grant's".into());
        }
    }
    beyond.extend(raise_limits(&mut controller.spec.clone(), plugin).map(|it| it.access));
    beyond
}
