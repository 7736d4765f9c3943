//! What any plugin may ask of the host.

use std::{
    rc::Rc,
    time::{Duration, SystemTime},
};

use serde::de::DeserializeOwned;

use crate::{Plugin, Reads, Result, declare::Known, error::parse};

/// Names one object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Target {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: String,
}

/// The real host, or a test's stand-in.
pub(crate) trait Host {
    fn config(&self) -> String;
    fn get(&self, target: Target) -> Result<Option<String>>;
    fn select(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<String>>;
    fn now(&self) -> u64;
    fn random_bytes(&self, length: u32) -> Vec<u8>;
}

/// Config, reads, time and randomness. A [`Request`](crate::Request) and a [`Review`](crate::Review)
/// have all of these methods.
pub struct Context<P: Plugin> {
    host: Rc<dyn Host>,
    config: P::Config,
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

    /// The same throughout one call. Time passing does not cause another; ask for that with
    /// [`requeue_after`](crate::Response::requeue_after).
    pub fn now(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.host.now())
    }

    /// Fit for keys, and new on every call, so they belong in create-only children.
    pub fn random_bytes(&self, length: u32) -> Vec<u8> {
        self.host.random_bytes(length)
    }

    /// Reads an object in the parent's namespace, or a cluster-scoped one. The plugin is called again
    /// when the object changes, appears or goes.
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
            namespace: given(namespace).map(Into::into),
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

    /// Like [`select`](Self::select), in another namespace. `"*"` is every one that is granted.
    pub fn select_in<K: DeserializeOwned>(&self, namespace: &str, selector: &str) -> Result<Vec<K>>
    where
        P: Reads<K>,
    {
        let Known { api_version, kind } = <P as Reads<K>>::known();
        let found = self
            .host
            .select(&api_version, &kind, given(namespace), selector)?;
        found
            .iter()
            .map(|json| parse(json, "PluginFailed", &kind))
            .collect()
    }
}

fn given(namespace: &str) -> Option<&str> {
    Some(namespace).filter(|namespace| !namespace.is_empty())
}

/// How much a log line matters.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Writes to the host's log, which `oarlock why`, `render` and `test` also show.
pub fn log(level: Level, message: impl std::fmt::Display) {
    #[cfg(target_family = "wasm")]
    crate::bindings::log(level, &message.to_string());
    #[cfg(not(target_family = "wasm"))]
    eprintln!("{level:?}: {message}");
}
