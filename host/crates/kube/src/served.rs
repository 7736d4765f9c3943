//! Every API version that the cluster serves, with its resources.
//!
//! The API server lists an aggregated API that is down with no resources. They are then unknown, and not
//! absent. So the resources that were last seen are used. The leader keeps those in a ConfigMap, for the
//! next host and for the commands.

use std::collections::BTreeMap;

use http::Method;
use oarlock_core::model::{GroupKind, fields::items};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Api, ApiError, Patch, Resource, api::collect};

/// Asks for all groups with their resources in one reply.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const CONFIG_MAP: &str = "oarlock-apis";
const KEY: &str = "apis.json";

/// One API version that the cluster serves, such as `apps/v1`.
pub(crate) struct ServedVersion {
    pub api_version: String,
    pub is_down: bool,
    /// `None` if it is down, and was never seen up.
    pub resources: Option<Vec<ServedResource>>,
}

/// Hosts store this, so every later release must be able to read it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ServedResource {
    pub plural: String,
    pub kind: String,
    pub is_namespaced: bool,
    /// Its objects can be both listed and created.
    pub is_stored: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub short_names: Vec<String>,
    /// The kinds of its subresources, where they differ from its own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_kinds: Vec<String>,
}

/// The resources of each API version.
type Record = BTreeMap<String, Vec<ServedResource>>;

/// What all clients of a process remember.
pub(crate) struct ServedApis {
    host_namespace: String,
    last_seen: Mutex<Record>,
    /// What this process has last stored.
    stored: Mutex<Record>,
}

impl ServedApis {
    pub fn new(host_namespace: &str) -> Self {
        Self {
            host_namespace: host_namespace.into(),
            last_seen: Mutex::default(),
            stored: Mutex::default(),
        }
    }
}

impl ServedResource {
    /// `entry` is an APIResourceDiscovery.
    fn parse(entry: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let allows = |verb: &str| items(&entry["verbs"]).any(|known| known == verb);
        let kind = text(&entry["responseKind"]["kind"]);
        let other_kinds = items(&entry["subresources"]).map(|it| text(&it["responseKind"]["kind"]));
        Self {
            plural: text(&entry["resource"]),
            is_namespaced: entry["scope"] == "Namespaced",
            is_stored: allows("list") && allows("create"),
            short_names: items(&entry["shortNames"]).map(text).collect(),
            other_kinds: other_kinds.filter(|other| *other != kind).collect(),
            kind,
        }
    }
}

impl Api {
    /// Returns every API version, with the preferred one first within each group. A version that is down gets
    /// the resources that were last seen for it. Also updates this process's memory of those resources.
    pub(crate) async fn served_versions(&self) -> Result<Vec<ServedVersion>, ApiError> {
        let mut all = self.discover_all().await?;
        let is_down_and_unseen = |it: &ServedVersion| {
            it.is_down && !self.served.last_seen.lock().contains_key(&it.api_version)
        };
        let mut record = Record::new();
        if all.iter().any(is_down_and_unseen) {
            record = self.read_record().await?;
        }

        let mut last_seen = self.served.last_seen.lock();
        for version in all.iter_mut().filter(|it| it.is_down) {
            let name = &version.api_version;
            let remembered = last_seen.remove(name).or_else(|| record.remove(name));
            // If nothing is remembered, use what the API server listed. An empty list then means unknown.
            version.resources = remembered.or(version.resources.take().filter(|it| !it.is_empty()));
        }
        // Only groups that are not built in are remembered.
        let extensions = all
            .iter()
            .filter(|it| !GroupKind::new(&it.api_version, "").is_built_in());
        let known =
            extensions.filter_map(|it| Some((it.api_version.clone(), it.resources.clone()?)));
        *last_seen = known.collect();
        Ok(all)
    }

    async fn discover_all(&self) -> Result<Vec<ServedVersion>, ApiError> {
        let mut all = Vec::new();
        for path in ["/api", "/apis"] {
            let reply = collect(self.open(Method::GET, path, AGGREGATED, None).await?).await?;
            let groups: Value = serde_json::from_slice(&reply).map_err(ApiError::no_reply)?;
            for group in items(&groups["items"]) {
                for version in items(&group["versions"]) {
                    let name = version["version"].as_str().unwrap_or_default();
                    let resources = items(&version["resources"]).map(ServedResource::parse);
                    all.push(ServedVersion {
                        api_version: match group["metadata"]["name"].as_str() {
                            Some(group) => format!("{group}/{name}"),
                            None => name.to_owned(),
                        },
                        is_down: version["freshness"] == "Stale",
                        resources: Some(resources.collect()),
                    });
                }
            }
        }
        Ok(all)
    }

    /// A user who may not read the record gets an empty one, in which every API that is down is unknown.
    async fn read_record(&self) -> Result<Record, ApiError> {
        let maps = Resource::known("v1", "ConfigMap", true);
        let key = maps.key(&self.served.host_namespace, CONFIG_MAP);
        let map = match self.unimpersonated().get(&maps, &key).await {
            Err(error) if error.code == 403 => None,
            map => map?,
        };
        let json = map.as_ref().and_then(|map| map["data"][KEY].as_str());
        Ok(json
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default())
    }

    /// Stores what was last seen, if this host leads and that has changed.
    pub(crate) async fn store_served_versions(&self) {
        let record = self.served.last_seen.lock().clone();
        if !self.leads() || record == *self.served.stored.lock() {
            return;
        }
        let maps = Resource::known("v1", "ConfigMap", true);
        let key = maps.key(&self.served.host_namespace, CONFIG_MAP);
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"namespace": *key.namespace, "name": CONFIG_MAP},
            "data": {KEY: json!(record).to_string()},
        });
        match self
            .unimpersonated()
            .patch(&maps, &key, "oarlock", Patch::Apply(&map))
            .await
        {
            Ok(_) => *self.served.stored.lock() = record,
            Err(error) => tracing::warn!("{key} cannot be stored: {error}"),
        }
    }
}
