//! Changes the RBAC of a controller or policy so that commands that run at the same time do each other no harm.
//! Until a command has stored the resource, it only adds rules.

use anyhow::{Context, Result};
use oarlock_core::model::{Object, fields::items};
use oarlock_kube::{Api, Patch};
use serde_json::{Value, json};

use crate::cli::{
    install::apply::{address, apply_all},
    target::MANAGER,
};

/// What [`widen`] has added, so that it can be taken back.
#[derive(Default)]
pub struct Added {
    created: Vec<Value>,
    /// Roles that were there, each with only the rules that are new in it.
    extended: Vec<Value>,
}

/// Makes sure that these accounts, roles and bindings exist, and that each role has at least these rules.
pub async fn widen(api: &Api, rights: &[Value]) -> Result<Added> {
    let mut added = Added::default();
    for wanted in rights {
        let (resource, key) = address(wanted)?;
        if api.get(&resource, &key).await?.is_none() {
            match api.create_as(&resource, wanted, MANAGER).await {
                Ok(_) => {
                    added.created.push(wanted.clone());
                    continue;
                }
                Err(error) if error.code == 409 => {}
                Err(error) => {
                    return Err(error).with_context(|| format!("{key} cannot be created"));
                }
            }
        }
        if !wanted["rules"].is_array() {
            apply_all(api, [wanted]).await?;
            continue;
        }
        let mut new_rules = Vec::new();
        edit_rules(api, wanted, |rules| {
            new_rules = items(&wanted["rules"])
                .filter(|it| !rules.contains(it))
                .cloned()
                .collect();
            rules.extend(new_rules.clone());
        })
        .await?;
        let mut role = wanted.clone();
        role["rules"] = new_rules.into();
        added.extended.push(role);
    }
    Ok(added)
}

/// The `wanted` rights without the rules of the `former` ones, and without the accounts and bindings that exist.
pub async fn beyond(api: &Api, wanted: Vec<Value>, former: &[Value]) -> Result<Vec<Value>> {
    let mut further = Vec::new();
    for mut object in wanted {
        let (resource, key) = address(&object)?;
        if let Some(Value::Array(rules)) = object.get_mut("rules") {
            let has_same_key = |it: &&Value| address(it).is_ok_and(|(_, other)| other == key);
            let old = former.iter().find(has_same_key).unwrap_or(&Value::Null);
            rules.retain(|rule| items(&old["rules"]).all(|it| it != rule));
        } else if api.get(&resource, &key).await?.is_some() {
            continue;
        }
        further.push(object);
    }
    Ok(further)
}

/// Removes the `former` rights, as far as they are not among the `needed` ones.
pub async fn narrow(api: &Api, former: Vec<Value>, needed: &[Value]) -> Result<()> {
    let added = Added {
        created: former,
        extended: Vec::new(),
    };
    added.take_back(api, needed).await
}

impl Added {
    /// Removes what was added, as far as it is not among the `needed` rights.
    pub async fn take_back(self, api: &Api, needed: &[Value]) -> Result<()> {
        for object in self.created.iter().chain(&self.extended) {
            let (resource, key) = address(object)?;
            let has_same_key = |it: &&Value| address(it).is_ok_and(|(_, other)| other == key);
            let kept = needed.iter().find(has_same_key);
            if kept.is_none() && self.created.contains(object) {
                api.delete(&resource, &key, None).await?;
            } else if object["rules"].is_array() {
                let is_in = |role: &Value, rule: &Value| items(&role["rules"]).any(|it| it == rule);
                // A rule stays if this command did not add it, or if it is needed.
                let stays =
                    |rule: &Value| !is_in(object, rule) || kept.is_some_and(|it| is_in(it, rule));
                edit_rules(api, object, |rules| rules.retain(stays)).await?;
            }
        }
        Ok(())
    }
}

/// Edits the rules of the live `role`, and starts over if someone else changes it meanwhile.
async fn edit_rules(api: &Api, role: &Value, mut edit: impl FnMut(&mut Vec<Value>)) -> Result<()> {
    let (resource, key) = address(role)?;
    while let Some(live) = api.get(&resource, &key).await? {
        let before: Vec<_> = items(&live["rules"]).cloned().collect();
        let mut rules = before.clone();
        edit(&mut rules);
        if rules == before {
            break;
        }
        let version = Object::parse(live)?.version.to_string();
        let patch = json!({"metadata": {"resourceVersion": version}, "rules": rules});
        match api
            .patch(&resource, &key, MANAGER, Patch::Merge(&patch))
            .await
        {
            Err(error) if error.code == 409 => {}
            patched => {
                return patched
                    .map(drop)
                    .with_context(|| format!("{key} cannot be changed"));
            }
        }
    }
    Ok(())
}
