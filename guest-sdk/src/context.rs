//! The services that the host offers to both reconcilers and policies.

use std::{
    rc::Rc,
    time::{Duration, SystemTime},
};

use serde::de::DeserializeOwned;

use crate::{
    declare::{Known, Plugin, Reads},
    error::{Result, parse},
    files,
    host::{Host, Target},
};

/// Gives a plugin its config, other objects in the cluster, the time and random bytes.
/// [`Request`](crate::Request) and [`Review`](crate::Review) dereference to this type, so they have
/// all of its methods.
pub struct Context<P: Plugin> {
    host: Rc<dyn Host>,
    config: P::Config,
}

/// What a cluster serves.
#[derive(Clone, Debug, Default, PartialEq, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ClusterInfo {
    /// The version of Kubernetes, such as `v1.34.3`.
    pub version: String,
    /// Each API version, such as `apps/v1`, and each with its kinds, such as `apps/v1/Deployment`.
    pub api_versions: Vec<String>,
    /// The API versions that are down, and were never seen up. Their kinds are unknown.
    #[serde(default)]
    pub unavailable: Vec<String>,
}

impl<P: Plugin> Context<P> {
    pub(crate) fn new(host: Rc<dyn Host>) -> Result<Self> {
        Ok(Self {
            config: parse(&host.config(), "InvalidConfig", "the config")?,
            host,
        })
    }

    /// The `spec.config` that the plugin was loaded with.
    pub fn config(&self) -> &P::Config {
        &self.config
    }

    /// The current time, which stays the same throughout one call. The host does not call the
    /// plugin again merely because time passes; ask for that with
    /// [`requeue_after`](crate::Response::requeue_after).
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.host.now())
    }

    /// Random bytes that are secure enough for keys. They differ on every call, so put them only in
    /// a [`create_only`](crate::Child::create_only) child, or the child will change on every
    /// reconcile.
    pub fn random_bytes(&self, length: u32) -> Vec<u8> {
        self.host.random_bytes(length)
    }

    /// The sorted paths of the files that `oarlock pack` has put in the module.
    pub fn file_paths(&self) -> Vec<String> {
        files::file_paths()
    }

    /// The content of one of those files.
    pub fn read_file(&self, path: &str) -> Option<Vec<u8>> {
        files::read_file(path)
    }

    /// The cluster's version and API versions, or `None` if there is no cluster. The plugin is called
    /// again when they change.
    pub fn cluster(&self) -> Result<Option<ClusterInfo>> {
        let info = self.host.cluster();
        info.map(|json| parse(&json, "PluginFailed", "the ClusterInfo"))
            .transpose()
    }

    /// Reads an object in the parent's namespace, or a cluster-scoped one. The plugin is called
    /// again when the object is created, changed or deleted.
    pub fn get<K: DeserializeOwned>(&self, name: &str) -> Result<Option<K>>
    where
        P: Reads<K>,
    {
        self.get_in("", name)
    }

    /// Like [`get`](Self::get), in another namespace.
    pub fn get_in<K: DeserializeOwned>(&self, namespace: &str, name: &str) -> Result<Option<K>>
    where
        P: Reads<K>,
    {
        let Known { api_version, kind } = <P as Reads<K>>::known();
        let what = format!("{kind} {name}");
        let found = self.host.get(Target {
            api_version,
            kind,
            namespace: non_empty(namespace).map(Into::into),
            name: name.into(),
        })?;
        found
            .map(|json| parse(&json, "PluginFailed", &what))
            .transpose()
    }

    /// Reads the objects in the parent's namespace that match a label selector, such as
    /// `tier=web,!canary`. The empty selector matches all. They are sorted by name.
    pub fn select<K: DeserializeOwned>(&self, selector: &str) -> Result<Vec<K>>
    where
        P: Reads<K>,
    {
        self.select_in("", selector)
    }

    /// Like [`select`](Self::select), in another namespace. `"*"` means every namespace that the
    /// plugin is allowed to read.
    pub fn select_in<K: DeserializeOwned>(&self, namespace: &str, selector: &str) -> Result<Vec<K>>
    where
        P: Reads<K>,
    {
        let Known { api_version, kind } = <P as Reads<K>>::known();
        let found = self
            .host
            .select(&api_version, &kind, non_empty(namespace), selector)?;
        found
            .iter()
            .map(|json| parse(json, "PluginFailed", &kind))
            .collect()
    }
}

/// The public methods take an empty namespace to mean the default one; the host expects `None`.
pub(crate) fn non_empty(namespace: &str) -> Option<&str> {
    Some(namespace).filter(|namespace| !namespace.is_empty())
}
