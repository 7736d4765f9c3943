//! Keeps compiled code in the cluster, so that a new Pod need not compile what another has.
//!
//! The code is in ConfigMaps, which anyone who loads plugins can write. So a host runs it only if the Secret
//! [`SECRET`] has its digest. That Secret has one entry for each module and build of the compiler.

use std::{
    collections::{BTreeMap, HashSet},
    fmt::Display,
};

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use oarlock_core::model::{Digest, Managed, Object};
use oarlock_kube::{Patch, Resource, clock};
use oarlock_manifests::module;
use serde_json::{Map, Value, json};

use super::{
    Sources,
    oci::is_sha256_hex,
    parts,
    parts::{LARGEST, Parts, config_maps, is_recent},
};

const SECRET: &str = "oarlock-code";
const PARTS: Parts = Parts {
    prefix: "code-",
    label: "oarlock.dev/code-parts",
    remedy: "",
};
/// For how many builds of the compiler a module's code is kept: that before an upgrade, and that after it.
const KEPT_BUILDS: usize = 2;

/// The Secret's entries, by `MODULE.BUILD`, or by `MODULE.BUILD.MEMORY_LIMIT` for code that is not optimised.
/// Each has the `sha256` of the code, and the `time` when it was stored.
type Entries = BTreeMap<String, Value>;

/// Uploads the code that this host has compiled, and downloads what other hosts have.
pub struct SharedCode {
    sources: Sources,
    /// Identifies all that compiled code must match, except the processor's features.
    build: u64,
    /// The container's memory limit, in bytes. Code that is not optimised is shared only between hosts with the
    /// same limit, since a host with more memory may be able to optimise it.
    memory_limit: u64,
    /// Held during a transfer, so that packs with the same code make only one.
    transfer: tokio::sync::Mutex<()>,
}

fn secrets() -> Resource {
    Resource::known("v1", "Secret", true)
}

impl SharedCode {
    pub fn new(sources: Sources, build: u64, memory_limit: u64) -> Self {
        Self {
            sources,
            build,
            memory_limit,
            transfer: Default::default(),
        }
    }

    fn entry_name(&self, module: impl Display, is_optimized: bool) -> String {
        match is_optimized {
            true => format!("{module}.{:016x}", self.build),
            false => format!("{module}.{:016x}.{}", self.build, self.memory_limit),
        }
    }

    /// Puts a module's code into the disk cache as `cache_entry`, unless it is there or no host has shared it.
    pub async fn fetch(&self, module: Digest, cache_entry: &str) -> Result<()> {
        let Sources {
            api,
            namespace,
            cache,
            ..
        } = &self.sources;
        if cache.checksum(cache_entry).await.is_some() {
            return Ok(());
        }
        let entries = self.entries().await?;
        let entry = [true, false]
            .iter()
            .find_map(|is_optimized| entries.get(&self.entry_name(module, *is_optimized)));
        let Some(sha256) = entry
            .and_then(|it| it["sha256"].as_str())
            .filter(|it| is_sha256_hex(it))
        else {
            return Ok(());
        };
        // Check again under the lock, since another task may have fetched the code meanwhile.
        let _turn = self.transfer.lock().await;
        if cache.checksum(cache_entry).await.is_some() {
            return Ok(());
        }

        let (zipped, _) = PARTS.read(api, namespace, sha256).await?;
        let expected = sha256.to_owned();
        let unzip = move || {
            module::unzip(zipped)
                .ok()
                .filter(|code| Digest::of(code).to_string() == expected)
        };
        let Some(code) = tokio::task::spawn_blocking(unzip).await? else {
            // The parts are immutable, so they have to go before the right ones can be stored.
            self.delete_parts(|it| it == sha256).await?;
            anyhow::bail!(
                "the ConfigMaps {}-N do not match the Secret {SECRET}",
                PARTS.name(sha256, 0).trim_end_matches("-0")
            );
        };
        cache.put(cache_entry, code).await;
        Ok(())
    }

    /// Uploads a module's code from the disk cache and records its digest in the Secret, unless both have been
    /// done. An entry with another digest is replaced. That happens when this processor could not run the
    /// shared code, and the host has compiled the module again.
    pub async fn publish(
        &self,
        module: Digest,
        cache_entry: &str,
        is_optimized: bool,
    ) -> Result<()> {
        let Sources {
            api,
            namespace,
            cache,
            ..
        } = &self.sources;
        let Some(sha256) = cache
            .checksum(cache_entry)
            .await
            .map(|it| Digest(it).to_string())
        else {
            return Ok(());
        };
        if PARTS.complete(&sha256, &self.list_parts().await?).is_none() {
            // Check again under the lock, since another task may have uploaded the code meanwhile.
            let _turn = self.transfer.lock().await;
            if PARTS.complete(&sha256, &self.list_parts().await?).is_none() {
                let code = cache
                    .get(cache_entry)
                    .await
                    .context("it has left the cache")?;
                let zipped = tokio::task::spawn_blocking(move || module::zip(&code)).await??;
                ensure!(
                    zipped.len() <= LARGEST,
                    "it is above {} MiB gzipped",
                    LARGEST >> 20
                );
                parts::store(api, &PARTS.split(namespace, &sha256, &zipped)).await?;
            }
        }

        let name = self.entry_name(module, is_optimized);
        if self
            .entries()
            .await?
            .get(&name)
            .is_none_or(|it| it["sha256"] != *sha256)
        {
            let entry = json!({"sha256": sha256, "time": format!("{:.0}", clock::now())});
            let entry = BASE64_STANDARD.encode(entry.to_string());
            self.change_entries(Map::from_iter([(name, entry.into())]))
                .await?;
        }
        Ok(())
    }

    /// Deletes the code that no host needs for these WasmControllers and WasmPolicies, which must be all of them.
    pub async fn prune(&self, resources: &[Managed]) -> Result<()> {
        let now = clock::now();
        let in_use: HashSet<_> = resources
            .iter()
            .flat_map(Managed::records_in_use)
            .map(|record| &*record.sha256)
            .collect();
        let entries = self.entries().await?;
        let module_of = |name: &str| {
            name.split('.')
                .next()
                .map(str::to_owned)
                .unwrap_or_default()
        };
        // An entry stays if it is recent. It also stays if its module is in use, and it is either among the
        // module's `KEPT_BUILDS` newest entries or for this host's build.
        let is_needed = |(name, entry): &(&String, &Value)| {
            let module = module_of(name);
            let of_module = entries
                .range(module.clone()..)
                .take_while(|(name, _)| module_of(name) == module);
            let later =
                of_module.filter(|(_, other)| other["time"].as_str() > entry["time"].as_str());
            // The name of an optimised entry is also the start of the names of that build's other entries.
            let is_newest_or_own_build =
                later.count() < KEPT_BUILDS || name.starts_with(&self.entry_name(&module, true));
            is_recent(&entry["time"], now) || (in_use.contains(&*module) && is_newest_or_own_build)
        };
        let (kept, dropped): (Vec<_>, Vec<_>) = entries.iter().partition(is_needed);
        if !dropped.is_empty() {
            let removals = dropped
                .into_iter()
                .map(|(name, _)| (name.clone(), Value::Null));
            self.change_entries(removals.collect()).await?;
        }

        let parts = self.list_parts().await?;
        let new = parts
            .iter()
            .filter(|it| is_recent(&it.field("/metadata/creationTimestamp"), now));
        let named = kept
            .iter()
            .filter_map(|(_, entry)| entry["sha256"].as_str());
        let needed: HashSet<_> = new
            .filter_map(|it| PARTS.digest_of(it))
            .chain(named)
            .collect();
        self.delete_parts(|sha256| !needed.contains(sha256)).await
    }

    /// The metadata of all parts.
    async fn list_parts(&self) -> Result<Vec<Object>> {
        let Sources { api, namespace, .. } = &self.sources;
        let mut parts = Vec::new();
        api.list_metadata(&config_maps(), namespace, PARTS.label, |part| {
            parts.push(part)
        })
        .await?;
        Ok(parts)
    }

    async fn delete_parts(&self, is_unwanted: impl Fn(&str) -> bool) -> Result<()> {
        for part in self.list_parts().await? {
            if PARTS.digest_of(&part).is_some_and(&is_unwanted) {
                self.sources
                    .api
                    .delete(&config_maps(), &part.key, None)
                    .await?;
            }
        }
        Ok(())
    }

    async fn entries(&self) -> Result<Entries> {
        let Sources { api, namespace, .. } = &self.sources;
        let secret = api
            .get(&secrets(), &secrets().key(namespace, SECRET))
            .await?
            .unwrap_or_default();
        let parse = |value: &Value| {
            serde_json::from_slice(&BASE64_STANDARD.decode(value.as_str()?).ok()?).ok()
        };
        let data = secret["data"].as_object().into_iter().flatten();
        Ok(data
            .map(|(name, value)| (name.clone(), parse(value).unwrap_or_default()))
            .collect())
    }

    /// Sets these entries, and removes those that are null. Other hosts may be changing others.
    async fn change_entries(&self, data: Map<String, Value>) -> Result<()> {
        let Sources { api, namespace, .. } = &self.sources;
        let key = secrets().key(namespace, SECRET);
        let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}});
        // The apply creates the Secret if it is missing. The merge then touches only the given entries.
        for patch in [Patch::Apply(&empty), Patch::Merge(&json!({"data": data}))] {
            api.patch(&secrets(), &key, "oarlock", patch).await?;
        }
        Ok(())
    }
}
