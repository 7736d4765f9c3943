//! Warns when kubectl would take a plugin's parent kind for another kind. No command renames a kind, since the next
//! version of the plugin must have the same one.

use anyhow::Result;
use oarlock_core::api::{Description, Role};
use oarlock_kube::Api;
use oarlock_live::managed::controllers;
use oarlock_manifests::crd::{
    self,
    names::{KindNames, built_in_kinds, kinds_used_by},
};

use crate::output::warn;

const RENAME: &str = "to avoid that, give the plugin another kind before its first load; for a chart, pack it with an \
                      oarlock.yaml that has `parent: {kind: NAME}`";
const QUALIFY: &str = "write the name with its group";

/// Compares the plugin's parent kind with the built-in kinds, and with those that the plugin defines or uses.
pub fn warn_of_known_clashes(description: &Description) -> Result<()> {
    let mut others = kinds_used_by(description)?;
    others.extend(built_in_kinds());
    warn_of_parent(description, &others, RENAME)
}

/// Compares the plugin's parent kind with the cluster's kinds too, and the kinds that the plugin defines or uses with
/// other controllers' parent kinds. `is_first` says that the plugin is not loaded yet.
pub async fn warn_of_clashes(api: &Api, description: &Description, is_first: bool) -> Result<()> {
    let used = kinds_used_by(description)?;
    // This is only advice, so it must not fail a user who may not list the controllers.
    for controller in controllers(api).await.unwrap_or_default() {
        let parent = &controller.spec.parent;
        let is_other = description
            .parent
            .as_ref()
            .is_none_or(|it| it.group_kind() != parent.group_kind());
        if is_other
            && parent.role == Role::Own
            && let Some(clash) = KindNames::usual(&parent.group_kind()).clash_with(&used)
        {
            warn(format!("{clash}; {QUALIFY}"));
        }
    }

    let mut others = used;
    others.extend(built_in_kinds());
    for (resource, short_names) in api.served_kinds().await.unwrap_or_default() {
        let mut names = KindNames::usual(&resource.kind);
        names.plural = resource.plural;
        names.others.extend(short_names);
        others.push(names);
    }
    warn_of_parent(
        description,
        &others,
        if is_first { RENAME } else { QUALIFY },
    )
}

fn warn_of_parent(description: &Description, others: &[KindNames], remedy: &str) -> Result<()> {
    if let Some(own) = crd::of_parent(description)?
        && let Some(clash) = KindNames::of_crd(&own).clash_with(others)
    {
        warn(format!("{clash}; {remedy}"));
    }
    Ok(())
}
