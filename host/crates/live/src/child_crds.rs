//! Tries and makes the upgrade of a plugin's child CRDs on a cluster. The host and `diff` both use it.

use std::{collections::BTreeMap, sync::Arc};

use oarlock_core::{guest::Guest, model::marks};
use oarlock_kube::{Api, ApiError, Patch, Resource};
use oarlock_manifests::crd::child::{self, ChildCrds, CrdUpgrade, OneCrdUpgrade, Treatment};
use serde_json::Value;

/// The plugins that have a part in one rollout, as in [`CrdUpgrade`].
#[derive(Clone)]
pub struct Plugins {
    pub own: Arc<dyn Guest>,
    pub replaced: Option<Arc<dyn Guest>>,
    pub pinned: Vec<Arc<dyn Guest>>,
}

impl Plugins {
    async fn parsed(&self, controller: &str) -> anyhow::Result<CrdUpgrade> {
        let (plugins, name) = (self.clone(), controller.to_owned());
        let parse = move || {
            let of = |plugin: &Arc<dyn Guest>| ChildCrds::of(plugin.description(), &name);
            Ok(CrdUpgrade {
                own: of(&plugins.own)?,
                replaced: plugins.replaced.as_ref().and_then(|it| of(it).ok()),
                pinned: plugins.pinned.iter().filter_map(|it| of(it).ok()).collect(),
            })
        };
        tokio::task::spawn_blocking(parse).await?
    }

    /// The CRDs that the rollout changes, the parent's among them, each by its name and as JSON.
    /// `managed` is `spec.manageChildCrds`.
    pub async fn changing_crds(
        &self,
        controller: &str,
        managed: &BTreeMap<String, bool>,
    ) -> BTreeMap<String, String> {
        let own = self.own.description();
        let replaced = self.replaced.as_ref().map(|it| it.description());
        let mut changing = BTreeMap::new();
        if own.crd.as_ref() != replaced.and_then(|it| it.crd.as_ref())
            && let Ok(Some(crd)) = oarlock_manifests::crd::of_parent(own)
        {
            changing.extend(
                crd["metadata"]["name"]
                    .as_str()
                    .map(|name| (name.into(), crd.to_string())),
            );
        }
        if own.child_crds != replaced.map(|it| &it.child_crds[..]).unwrap_or_default()
            && let Ok(crds) = self.parsed(controller).await
        {
            let is_changed = |name: &&str| managed.get(*name) == Some(&true) && crds.changes(name);
            let entry = |name: &str| Some((name.into(), crds.own.get(name)?.to_string()));
            changing.extend(crds.own.names().filter(is_changed).filter_map(entry));
        }
        changing
    }
}

/// Why a CRD has not been upgraded.
pub enum UpgradeError {
    /// The plugin's CRD cannot be merged with the live one, or the API server refuses the result.
    Unfit(String),
    /// A request has failed, and says nothing about the CRD.
    Request(ApiError),
}

impl From<anyhow::Error> for UpgradeError {
    fn from(error: anyhow::Error) -> Self {
        Self::Unfit(format!("{error:#}"))
    }
}

impl From<ApiError> for UpgradeError {
    fn from(error: ApiError) -> Self {
        if error.code != 403 && !error.is_conflict() && error.is_permanent() {
            Self::Unfit(format!("the API server refuses it: {error}"))
        } else {
            Self::Request(error)
        }
    }
}

/// What a whole rollout would make of a CRD that exists.
pub struct Forecast {
    pub treatment: Treatment,
    pub live: Value,
    /// The CRD during the steps.
    pub extended: Value,
    /// The CRD at the end.
    pub settled: Value,
}

/// One controller's client for its child CRDs.
pub struct Upgrader {
    api: Api,
    manager: String,
    pub crds: CrdUpgrade,
}

impl Upgrader {
    pub async fn new(api: &Api, controller: &str, plugins: Plugins) -> anyhow::Result<Self> {
        Ok(Self {
            api: api.clone(),
            manager: marks::field_manager(controller),
            crds: plugins.parsed(controller).await?,
        })
    }

    pub async fn read(&self, name: &str) -> Result<Option<Value>, ApiError> {
        let crds = Resource::crds();
        self.api.get(&crds, &crds.key("", name)).await
    }

    /// Works out what would become of the CRD. `None` if it would be created.
    pub async fn forecast(&self, name: &str) -> Result<Option<Forecast>, UpgradeError> {
        let Some(live) = self.read(name).await? else {
            return Ok(None);
        };
        let upgrade = self.crds.of(name, &live)?;
        let extended = upgrade.extended(&live)?;
        Ok(Some(Forecast {
            treatment: upgrade.treatment,
            settled: upgrade.settled(&extended)?,
            extended,
            live,
        }))
    }

    /// Asks the API server whether it would accept what [`Self::forecast`] has returned.
    pub async fn dry_run(
        &self,
        name: &str,
        forecast: Option<&Forecast>,
    ) -> Result<(), UpgradeError> {
        let api = self.api.dry_run();
        let Some(forecast) = forecast else {
            return Ok(self.create(&api, name).await?);
        };
        for wanted in [&forecast.extended, &forecast.settled] {
            self.change(&api, name, &forecast.live, wanted).await?;
        }
        Ok(())
    }

    /// Makes the CRD what `stage` returns for the live one, or creates it. Returns whether it has written.
    pub async fn write(
        &self,
        name: &str,
        stage: impl Fn(&OneCrdUpgrade<'_>, &Value) -> anyhow::Result<Value>,
    ) -> Result<bool, UpgradeError> {
        let Some(live) = self.read(name).await? else {
            self.create(&self.api, name).await?;
            return Ok(true);
        };
        let wanted = stage(&self.crds.of(name, &live)?, &live)?;
        Ok(self.change(&self.api, name, &live, &wanted).await?)
    }

    async fn create(&self, api: &Api, name: &str) -> Result<(), ApiError> {
        // RBAC can limit a create to one name only if it is an apply. With this version it fails if the CRD exists.
        let mut crd = self.crds.own.to_create(name).unwrap_or_default();
        crd["metadata"]["resourceVersion"] = "1".into();
        self.send(api, name, Patch::Apply(&crd)).await
    }

    async fn change(
        &self,
        api: &Api,
        name: &str,
        live: &Value,
        wanted: &Value,
    ) -> Result<bool, ApiError> {
        let Some(patch) = child::patch(live, wanted) else {
            return Ok(false);
        };
        self.send(api, name, Patch::Merge(&patch)).await?;
        Ok(true)
    }

    async fn send(&self, api: &Api, name: &str, patch: Patch<'_>) -> Result<(), ApiError> {
        let crds = Resource::crds();
        let reply = api
            .patch(&crds, &crds.key("", name), &self.manager, patch)
            .await;
        reply.map(drop)
    }
}
