//! What `load` does about the CRDs that a plugin brings for its children. It creates those that are missing, and
//! leaves their upgrades to the host.

use anyhow::Result;
use oarlock_core::{
    api::{Description, WasmController},
    model::fields::{holds, items},
};
use oarlock_kube::{Api, Resource};
use oarlock_live::managed::controllers;
use oarlock_manifests::{
    crd::child::{ChildCrds, is_installed_by_others},
    install::{Access, Draft, grant_child_crds},
};
use serde_json::Value;

use crate::output::warn;

/// What a load adds for a plugin's child CRDs.
#[derive(Default)]
pub struct ChildCrdPlan {
    /// The CRDs that the cluster lacks.
    pub missing: Vec<Value>,
    /// What the user must agree to.
    pub asked: Vec<Access>,
}

/// Grants the plugin's child CRDs in `resource`, except for those that are `left`.
pub async fn plan(
    api: &Api,
    description: &Description,
    resource: &mut Draft,
    left: &[String],
) -> Result<ChildCrdPlan> {
    let crds = ChildCrds::of(description, resource.name())?;
    let granted = grant_child_crds(resource, description, &crds, left)?;

    let mut plan = ChildCrdPlan::default();
    let mut upgraded = Vec::new();
    for (name, own) in crds
        .names()
        .filter_map(|it| Some((it, crds.to_create(it)?)))
    {
        let key = Resource::crds().key("", name);
        let is_granted_now = granted.iter().any(|it| it == name);
        let Some(live) = api.get(&Resource::crds(), &key).await? else {
            plan.asked.push(creation_of(name));
            plan.missing.push(own);
            upgraded.extend(is_granted_now.then_some(name));
            continue;
        };
        let is_managed = resource.spec.manage_child_crds.get(name) == Some(&true);
        if !is_managed && !has_versions_of(&live, &own) {
            warn(format!(
                "{key} differs from the plugin's, and stays as it is"
            ));
        }
        if is_granted_now && is_foreign(api, &live).await? {
            plan.asked.push(take_over_of(name));
        } else if is_granted_now {
            upgraded.push(name);
        }
    }
    if !upgraded.is_empty() {
        plan.asked.push(upgrade_of(&upgraded));
    }
    Ok(plan)
}

fn has_versions_of(live: &Value, crd: &Value) -> bool {
    let is_there = |version| items(&live["spec"]["versions"]).any(|it| holds(it, version));
    items(&crd["spec"]["versions"]).all(is_there)
}

/// All that a first load would ask for these CRDs, in a cluster that has none of them.
pub fn access_for(description: &Description, is_upgraded: bool) -> Result<Vec<Access>> {
    let crds = ChildCrds::of(description, &description.name)?;
    let names = Vec::from_iter(crds.names());
    let upgrade = (is_upgraded && !names.is_empty()).then(|| upgrade_of(&names));
    Ok(crds.names().map(creation_of).chain(upgrade).collect())
}

fn creation_of(name: &str) -> Access {
    Access {
        access: format!("have the CRD {name:?} installed, for good"),
        dangers: Vec::new(),
    }
}

/// What it would allow to let the host upgrade these CRDs, as the cluster has them.
pub async fn upgrade_access(api: &Api, names: &[&str]) -> Result<Vec<Access>> {
    let crds = Resource::crds();
    let mut asked = Vec::new();
    for name in names {
        match api.get(&crds, &crds.key("", name)).await? {
            None => asked.extend([creation_of(name), upgrade_of(&[name])]),
            Some(live) if is_foreign(api, &live).await? => asked.push(take_over_of(name)),
            Some(_) => asked.push(upgrade_of(&[name])),
        }
    }
    Ok(asked)
}

/// Whether another tool has installed the CRD, or it is that of a controller's parents.
async fn is_foreign(api: &Api, live: &Value) -> Result<bool> {
    let spec = &live["spec"];
    let is_for = |controller: &WasmController| {
        let parents = controller.spec.parent.group_kind();
        spec["group"] == *parents.group && spec["names"]["kind"] == *parents.kind
    };
    Ok(is_installed_by_others(live) || controllers(api).await?.iter().any(is_for))
}

fn take_over_of(name: &str) -> Access {
    Access {
        dangers: vec![
            "someone else has installed it; after `oarlock load --leave-crd NAME` it stays as it is",
        ],
        ..upgrade_of(&[name])
    }
}

pub fn upgrade_of(names: &[&str]) -> Access {
    let noun = if names.len() == 1 { "CRD" } else { "CRDs" };
    Access {
        access: format!("upgrade the {noun} {} with each rollout", names.join(", ")),
        dangers: Vec::new(),
    }
}
