//! Finds the WasmController or WasmPolicy that a command names, and changes it.

use std::{fmt, ops::Deref};

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    delegation::ROLLOUT_KIND,
    guest::PluginType,
    model::{Managed, Object, ObjectKey, marks, nulls, text},
};
use oarlock_kube::{Api, Patch, Resource};
use oarlock_live::managed;
use oarlock_manifests::install::{Draft, ResourceName};
use serde_json::{Value, json};

pub const MANAGER: &str = marks::COMMAND_MANAGER;

/// The WasmController or WasmPolicy that a command acts on. It need not exist.
pub struct Target {
    resource: ResourceName,
    /// If set, the command acts on the controller's WasmRollout in this namespace.
    pub team: Option<String>,
}

impl Deref for Target {
    type Target = ResourceName;

    fn deref(&self) -> &ResourceName {
        &self.resource
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.resource.fmt(f)
    }
}

impl Target {
    pub fn new(plugin_type: PluginType, name: &str) -> Result<Self> {
        Ok(Self {
            resource: ResourceName::new(plugin_type, name)?,
            team: None,
        })
    }

    /// The WasmRollout of the controller that a NAME argument names.
    pub fn of_team(argument: &str, namespace: &str) -> Result<Self> {
        let name = match argument.split_once('/') {
            None => argument,
            Some(("controller" | "wasmcontroller" | "wasmrollout", name)) => name,
            Some(_) => bail!(
                "{argument} is not controller/NAME or NAME; only a controller can be delegated"
            ),
        };
        ensure!(
            text::is_label(namespace),
            "{namespace:?} is not the name of a namespace"
        );
        Ok(Self {
            team: Some(namespace.into()),
            ..Self::new(PluginType::Reconciler, name)?
        })
    }

    /// Like [`Self::find`], for a resource that must exist. With a `team`, it is the WasmRollout in that namespace.
    pub async fn find_loaded(
        api: &Api,
        argument: &str,
        team: Option<&str>,
    ) -> Result<(Self, Managed)> {
        let Some(namespace) = team else {
            let (target, found) = Self::find(api, argument).await?;
            let found = found.with_context(|| format!("{target} is not loaded"))?;
            return Ok((target, found));
        };
        let target = Self::of_team(argument, namespace)?;
        match target
            .get(api)
            .await?
            .filter(|it| it.controller().is_some())
        {
            Some(found) => Ok((target, found)),
            None => bail!("{}", not_delegated(&target.name, namespace)),
        }
    }

    /// Resolves a NAME argument, and fetches the object. A missing object is an error for a bare
    /// name, and `None` for `controller/x` or `policy/x`.
    pub async fn find(api: &Api, argument: &str) -> Result<(Self, Option<Managed>)> {
        let (plugin_types, name) = match argument.split_once('/') {
            None => (vec![PluginType::Reconciler, PluginType::Policy], argument),
            Some(("controller" | "wasmcontroller", name)) => (vec![PluginType::Reconciler], name),
            Some(("policy" | "wasmpolicy", name)) => (vec![PluginType::Policy], name),
            Some(_) => bail!("{argument} is not controller/NAME, policy/NAME or NAME"),
        };
        let (mut found, mut refusal) = (Vec::new(), None);
        for plugin_type in &plugin_types {
            let target = Self::new(*plugin_type, name)?;
            let object = match target.get(api).await {
                // The right to read one of the two kinds will do.
                Err(error) if is_forbidden(&error) => {
                    refusal.get_or_insert(error);
                    continue;
                }
                object => object?,
            };
            if object.is_some() || plugin_types.len() == 1 {
                found.push((target, object));
            }
        }
        ensure!(
            found.len() < 2,
            "both a controller and a policy are named {name}; say controller/{name} or policy/{name}"
        );
        match (found.pop(), refusal) {
            (Some(found), _) => Ok(found),
            (None, Some(refusal)) => Err(with_hint_for_teams(refusal)),
            (None, None) => {
                bail!("no controller or policy is named {name}; `oarlock status` lists them")
            }
        }
    }

    pub fn address(&self) -> (Resource, ObjectKey) {
        let resource = match self.team {
            Some(_) => Resource::of_teams(ROLLOUT_KIND),
            None => Resource::own(self.plugin_type),
        };
        let key = resource.key(self.team.as_deref().unwrap_or_default(), &self.name);
        (resource, key)
    }

    pub fn lost_race(&self) -> anyhow::Error {
        anyhow::anyhow!(
            "someone else has just changed {self}, so this command has changed nothing; try again"
        )
    }

    pub async fn get(&self, api: &Api) -> Result<Option<Managed>> {
        match &self.team {
            Some(namespace) => managed::get_rollout(api, namespace, &self.name).await,
            None => managed::get(api, self.plugin_type, &self.name).await,
        }
    }

    /// Creates the resource, unless someone else has come first. Returns it as it is stored.
    pub async fn create(&self, api: &Api, resource: &Draft) -> Result<Managed> {
        match api
            .create_as(&self.address().0, &resource.to_json(), MANAGER)
            .await
        {
            Err(error) if error.code == 409 => Err(self.lost_race()),
            created => Ok(Managed::parse(&Object::parse(created?)?)?),
        }
    }

    /// Stores the changes in a draft of `old`, unless someone else has changed the spec meanwhile. Returns the
    /// resource as it is stored.
    pub async fn store(&self, api: &Api, old: &Managed, new: &Draft) -> Result<Managed> {
        if !new.is_changed() {
            return Ok(old.clone());
        }
        let (resource, key) = self.address();
        let mut latest = old.object().clone();
        loop {
            let merge = new.to_patch(latest.version);
            let exact = keeping_nulls(&latest, &merge, new);
            let patch = exact.as_ref().map_or(Patch::Merge(&merge), Patch::Json);
            match api.patch_object(&resource, &key, MANAGER, patch).await {
                // The conflict is usually with a status write by the host, so read and try again.
                Err(error) if error.code == 409 => {}
                stored => return Ok(Managed::parse(&stored?)?),
            }
            let live = self.get(api).await?;
            self.check_unchanged(Some(old), live.as_ref())?;
            latest = live.map_or(latest, |it| it.object().clone());
        }
    }

    /// Fails unless `live` is the same object as `old` with the same spec, or neither exists.
    pub fn check_unchanged(&self, old: Option<&Managed>, live: Option<&Managed>) -> Result<()> {
        let identity = |it: &Managed| (it.object().uid.clone(), it.object().deleting);
        let has_same_spec = old
            .zip(live)
            .is_none_or(|(old, live)| old.has_spec_of(live));
        ensure!(
            old.map(identity) == live.map(identity) && has_same_spec,
            self.lost_race()
        );
        Ok(())
    }
}

pub fn not_delegated(name: &str, namespace: &str) -> String {
    format!(
        "no controller {name} is delegated to {namespace}, or no host is running; an administrator delegates one with `oarlock \
         load PLUGIN --name {name} --delegate {namespace}`"
    )
}

/// Whether RBAC has refused the user something. A cache reports that only in words.
pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error
        .chain()
        .any(|it| it.to_string().contains("is forbidden: User "))
}

/// Adds the way in for a team, if the user may not read what is cluster-wide.
pub fn with_hint_for_teams(error: anyhow::Error) -> anyhow::Error {
    match is_forbidden(&error) {
        true => anyhow::anyhow!(
            "{error:#}; for a controller that is delegated to your namespace, pass -n NAMESPACE"
        ),
        false => error,
    }
}

/// The `merge` patch as a JSON Patch, if the new config has a null. A merge patch would drop that, and the host would then
/// run another config than the one that was previewed.
fn keeping_nulls(stored: &Object, merge: &Value, new: &Draft) -> Option<Value> {
    let config = Some(Value::from(new.spec.config.clone())).filter(nulls::has_any)?;
    let mut wanted = stored.value();
    json_patch::merge(&mut wanted, merge);
    let mut operations = vec![
        json!({"op": "replace", "path": "/metadata/resourceVersion", "value": merge["metadata"]["resourceVersion"]}),
    ];
    // The config is set as a whole, below.
    let mut before = stored.value();
    before["spec"]["config"] = wanted["spec"]["config"].clone();
    operations.extend(
        json_patch::diff(&before, &wanted)
            .iter()
            .map(|it| json!(it)),
    );
    operations.push(json!({"op": "add", "path": "/spec/config", "value": config}));
    Some(operations.into())
}
