//! Finds the WasmController or WasmPolicy that a command names, and changes it.

use std::{fmt, ops::Deref};

use anyhow::{Result, bail, ensure};
use oarlock_core::{
    guest::PluginType,
    model::{Managed, Object, ObjectKey, marks, nulls},
};
use oarlock_kube::{Api, Patch, Resource};
use oarlock_live::managed;
use oarlock_manifests::install::{Draft, ResourceName};
use serde_json::{Value, json};

pub const MANAGER: &str = marks::COMMAND_MANAGER;

/// The WasmController or WasmPolicy that a command acts on. It need not exist.
pub struct Target(ResourceName);

impl Deref for Target {
    type Target = ResourceName;

    fn deref(&self) -> &ResourceName {
        &self.0
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl Target {
    pub fn new(plugin_type: PluginType, name: &str) -> Result<Self> {
        ResourceName::new(plugin_type, name).map(Self)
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
        let mut found = Vec::new();
        for plugin_type in &plugin_types {
            let target = Self::new(*plugin_type, name)?;
            let object = target.get(api).await?;
            if object.is_some() || plugin_types.len() == 1 {
                found.push((target, object));
            }
        }
        ensure!(
            found.len() < 2,
            "both a controller and a policy are named {name}; say controller/{name} or policy/{name}"
        );
        found.pop().ok_or_else(|| {
            anyhow::anyhow!("no controller or policy is named {name}; `oarlock status` lists them")
        })
    }

    pub fn address(&self) -> (Resource, ObjectKey) {
        let resource = Resource::own(self.plugin_type);
        let key = resource.key("", &self.name);
        (resource, key)
    }

    pub fn lost_race(&self) -> anyhow::Error {
        anyhow::anyhow!(
            "someone else has just changed {self}, so this command has changed nothing; try again"
        )
    }

    pub async fn get(&self, api: &Api) -> Result<Option<Managed>> {
        managed::get(api, self.plugin_type, &self.name).await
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
