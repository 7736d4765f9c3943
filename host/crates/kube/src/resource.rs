//! API discovery: finds the path under which a kind is served.
//!
//! Each group version is requested separately, so one that is down does not hide the others.

use std::{collections::HashMap, sync::Arc};

use http::Method;
use oarlock_core::{
    guest::PluginType,
    model::{GroupKind, ObjectKey, fields::items},
};
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::{Api, ApiError, served::ServedResource};

/// The characters that are percent-encoded in a path or a query.
const UNSAFE: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

/// A kind as the API server serves it in one version.
#[derive(Clone, Debug, PartialEq)]
pub struct Resource {
    pub api_version: String,
    pub kind: GroupKind,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
    /// It has the scale subresource, through which an autoscaler sets its replicas.
    pub has_scale: bool,
    /// Requests for an object go to its status subresource.
    pub is_status: bool,
}

impl Resource {
    /// Describes a kind without discovery. Use it only for kinds that are served wherever Oarlock
    /// can run.
    pub fn known(api_version: &str, kind: &str, namespaced: bool) -> Self {
        let kind = GroupKind::new(api_version, kind);
        Self {
            api_version: api_version.into(),
            plural: kind.usual_plural(),
            kind,
            namespaced,
            has_status: true,
            has_scale: false,
            is_status: false,
        }
    }

    pub fn crds() -> Self {
        Self::known("apiextensions.k8s.io/v1", "CustomResourceDefinition", false)
    }

    /// Describes WasmController or WasmPolicy.
    pub fn own(plugin_type: PluginType) -> Self {
        Self::known(oarlock_core::api::API_VERSION, plugin_type.kind(), false)
    }

    /// Describes WasmRollout or WasmPreview.
    pub fn of_teams(kind: &str) -> Self {
        Self::known(oarlock_core::api::API_VERSION, kind, true)
    }

    pub fn status(&self) -> Self {
        Self {
            is_status: true,
            ..self.clone()
        }
    }

    pub fn key(&self, namespace: &str, name: &str) -> ObjectKey {
        ObjectKey::new(
            self.kind.clone(),
            if self.namespaced { namespace } else { "" },
            name,
        )
    }

    /// Returns the path of the collection. An empty namespace means all namespaces.
    pub(super) fn collection(&self, namespace: &str) -> String {
        let root = root(&self.api_version);
        match self.namespaced && !namespace.is_empty() {
            true => format!("{root}/namespaces/{}/{}", encode(namespace), self.plural),
            false => format!("{root}/{}", self.plural),
        }
    }

    pub(super) fn path(&self, key: &ObjectKey) -> String {
        let subresource = if self.is_status { "/status" } else { "" };
        format!(
            "{}/{}{subresource}",
            self.collection(&key.namespace),
            encode(&key.name)
        )
    }
}

pub fn encode(text: &str) -> impl std::fmt::Display {
    utf8_percent_encode(text, UNSAFE)
}

fn root(api_version: &str) -> String {
    match api_version.split_once('/') {
        Some((group, version)) => format!("/apis/{}/{}", encode(group), encode(version)),
        None => format!("/api/{}", encode(api_version)),
    }
}

/// The resources that have been discovered, by apiVersion.
#[derive(Default)]
pub(super) struct Discovery(Mutex<HashMap<String, Vec<Arc<Resource>>>>);

impl Api {
    /// Like [`Self::discover`], but makes no request if the kind has been found before.
    pub async fn find(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        let known = self
            .discovery
            .0
            .lock()
            .get(api_version)
            .and_then(|all| pick(all, kind));
        if known.is_some() {
            Ok(known)
        } else {
            self.discover(api_version, kind).await
        }
    }

    /// Asks the API server for a kind, and remembers the answer. Returns `None` if it is not
    /// served.
    pub async fn discover(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        let entries = self.entries(api_version).await?;
        let all: Vec<_> = entries
            .iter()
            .filter_map(|entry| parse_entry(api_version, entry, &entries))
            .collect();

        let found = pick(&all, kind);
        match all.is_empty() {
            true => self.discovery.0.lock().remove(api_version),
            false => self.discovery.0.lock().insert(api_version.into(), all),
        };
        Ok(found)
    }

    /// Finds a kind in the given version if it is served there, and otherwise in any other version
    /// of its group.
    pub async fn discover_in_group(
        &self,
        api_version: &str,
        kind: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        let found = self.discover(api_version, kind).await?;
        // Stop if the kind was found, or if it is of the core group, which has only one version.
        let Some((group, _)) = api_version.split_once('/').filter(|_| found.is_none()) else {
            return Ok(found);
        };

        let group = match self
            .send::<Value>(Method::GET, &format!("/apis/{}", encode(group)), None)
            .await
        {
            Err(error) if error.is_not_found() => return Ok(None),
            group => group?,
        };

        let versions = || items(&group["versions"]).filter_map(|it| it["groupVersion"].as_str());
        for version in versions() {
            if let Some(found) = self.discover(version, kind).await? {
                return Ok(Some(found));
            }
        }

        // An aggregated API that is starting, or is behind a broken proxy, may answer 404 for everything. So if
        // the group lists this version but no resource was found in it, check whether it is down before saying
        // that the kind is not served.
        let is_empty = |version: &str| !self.discovery.0.lock().contains_key(version);
        if versions().any(|version| version == api_version && is_empty(version)) {
            let served = self.served_versions().await?;
            if served
                .iter()
                .any(|it| it.api_version == api_version && it.is_down)
            {
                return Err(ApiError::new(503, format!("the API {api_version} is down")));
            }
        }
        Ok(None)
    }

    /// Finds the resource that kubectl would take `name` to mean: a kind, a plural or a short name,
    /// optionally followed by its group.
    pub async fn resolve(
        &self,
        name: &str,
        api_version: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        let (name, group) = name
            .split_once('.')
            .map_or((name, None), |(name, group)| (name, Some(group)));
        let entries = self.entries(api_version).await?;

        let is_named = |entry: &&Value| {
            let names = [&entry["name"], &entry["kind"]];
            is_among(name, names.into_iter().chain(items(&entry["shortNames"])))
        };
        let found = entries
            .iter()
            .filter(is_named)
            .find_map(|entry| parse_entry(api_version, entry, &entries));
        Ok(found.filter(|found| group.is_none_or(|group| *found.kind.group == *group)))
    }

    /// Like [`Self::resolve`], in all groups. As in kubectl, the first group that has the name wins.
    pub async fn resolve_in_any_group(
        &self,
        name: &str,
    ) -> Result<Option<Arc<Resource>>, ApiError> {
        let word = name.split('.').next().unwrap_or_default();
        for version in self.served_versions().await? {
            let is_named = |it: &ServedResource| {
                let mut names = [&it.plural, &it.kind].into_iter().chain(&it.short_names);
                names.any(|known| known.eq_ignore_ascii_case(word))
            };
            if version.resources.iter().flatten().any(is_named)
                && let Some(found) = self.resolve(name, &version.api_version).await?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Returns every resource whose objects can be both listed and created, in each of its versions. A
    /// group's preferred version comes first. Also returns the API versions whose resources are unknown.
    pub async fn stored_resources(&self) -> Result<(Vec<Resource>, Vec<String>), ApiError> {
        let mut all = Vec::new();
        let mut unknown = Vec::new();
        for version in self.served_versions().await? {
            let Some(resources) = version.resources else {
                unknown.push(version.api_version);
                continue;
            };
            for served in resources.into_iter().filter(|it| it.is_stored) {
                all.push(Resource {
                    plural: served.plural,
                    ..Resource::known(&version.api_version, &served.kind, served.is_namespaced)
                });
            }
        }
        Ok((all, unknown))
    }

    /// Returns every resource in each of its versions, with its short names.
    pub async fn served_kinds(&self) -> Result<Vec<(Resource, Vec<String>)>, ApiError> {
        let mut all = Vec::new();
        for version in self.served_versions().await? {
            for served in version.resources.into_iter().flatten() {
                let resource = Resource {
                    plural: served.plural,
                    ..Resource::known(&version.api_version, &served.kind, served.is_namespaced)
                };
                all.push((resource, served.short_names));
            }
        }
        Ok(all)
    }

    /// Returns the entries of the discovery document of one group version.
    async fn entries(&self, api_version: &str) -> Result<Vec<Value>, ApiError> {
        match self
            .send::<Value>(Method::GET, &root(api_version), None)
            .await
        {
            Ok(mut list) => Ok(list["resources"]
                .as_array_mut()
                .map(std::mem::take)
                .unwrap_or_default()),
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            Err(error) => Err(error),
        }
    }
}

/// Returns `None` for a subresource. `all` is searched for the subresources of `entry`.
fn parse_entry(api_version: &str, entry: &Value, all: &[Value]) -> Option<Arc<Resource>> {
    let plural = entry["name"].as_str().filter(|name| !name.contains('/'))?;
    let has_subresource = |name: &str| {
        all.iter()
            .any(|other| other["name"] == format!("{plural}/{name}"))
    };
    Some(Arc::new(Resource {
        api_version: api_version.into(),
        kind: GroupKind::new(api_version, entry["kind"].as_str()?),
        plural: plural.into(),
        namespaced: entry["namespaced"] == true,
        has_status: has_subresource("status"),
        has_scale: has_subresource("scale"),
        is_status: false,
    }))
}

fn is_among<'a>(name: &str, names: impl Iterator<Item = &'a Value>) -> bool {
    names
        .filter_map(Value::as_str)
        .any(|known| known.eq_ignore_ascii_case(name))
}

fn pick(all: &[Arc<Resource>], kind: &str) -> Option<Arc<Resource>> {
    all.iter()
        .find(|resource| *resource.kind.kind == *kind)
        .cloned()
}
