//! The host's own copies of modules. A copy is the gzipped module, cut into parts that each fit a
//! ConfigMap in the host's namespace. It is named by the module's digest, so controllers share it.

use std::collections::HashSet;

use anyhow::{Context, Result, ensure};
use base64::prelude::*;
use oarlock_core::model::{Digest, Object, fields::items};
use oarlock_manifests::module;
use serde_json::{Value, json};

use crate::{Api, ApiError, Resource};

/// The label on each part. Its value is the number of parts.
const LABEL: &str = "oarlock.dev/module-parts";
const KEY: &str = "part";
const PART_SIZE: usize = 1 << 20;
/// A module that needs more parts than this gets no copy.
pub const MOST_PARTS: usize = 32;

fn config_maps() -> Resource {
    Resource::known("v1", "ConfigMap", true)
}

fn part_name(sha256: &str, index: usize) -> String {
    format!("module-{sha256}-{index}")
}

/// The digest of the module that this ConfigMap is a part of, if it is a part of a copy.
fn module_of(config_map: &Object) -> Option<&str> {
    config_map.label(LABEL)?;
    let (sha256, _index) = config_map
        .key
        .name
        .strip_prefix("module-")?
        .split_once('-')?;
    Some(sha256)
}

/// The records of the revisions that the status of a WasmController or WasmPolicy names.
pub fn records_in(status: &Value) -> impl Iterator<Item = &Value> {
    let named = [
        &status["current"],
        &status["candidate"],
        &status["previous"],
        &status["crd"]["converter"],
    ];
    named
        .into_iter()
        .chain(items(&status["history"]))
        .filter(|record| record.is_object())
}

/// Whether these ConfigMaps include every part of the module's copy.
pub fn is_among(sha256: &str, config_maps: &[Object]) -> bool {
    let parts: Vec<_> = config_maps
        .iter()
        .filter(|it| module_of(it) == Some(sha256))
        .collect();
    let expected = parts.first().and_then(|part| part.label(LABEL));
    expected == Some(&parts.len().to_string())
}

/// Creates the parts that are missing. Returns false if the module is too large for a copy.
pub async fn store(api: &Api, namespace: &str, sha256: &str, module: Vec<u8>) -> Result<bool> {
    let zipped = tokio::task::spawn_blocking(move || module::zip(&module)).await??;
    let count = zipped.len().div_ceil(PART_SIZE);
    if count > MOST_PARTS {
        return Ok(false);
    }
    for (index, part) in zipped.chunks(PART_SIZE).enumerate() {
        let config_map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "namespace": namespace,
                "name": part_name(sha256, index),
                "labels": {LABEL: count.to_string()},
            },
            "immutable": true,
            "binaryData": {KEY: BASE64_STANDARD.encode(part)},
        });
        match api.create(&config_maps(), &config_map, false).await {
            Err(error) if error.code != 409 => return Err(error.into()),
            _ => {}
        }
    }
    Ok(true)
}

pub(super) async fn read(api: &Api, namespace: &str, sha256: &str) -> Result<Vec<u8>> {
    let resource = config_maps();
    let mut zipped = Vec::new();
    for index in 0..MOST_PARTS {
        let key = resource.key(namespace, &part_name(sha256, index));
        let part = api
            .get(&resource, &key)
            .await?
            .context("a part is missing")?;
        let encoded = part["binaryData"][KEY].as_str().unwrap_or_default();
        BASE64_STANDARD.decode_vec(encoded, &mut zipped)?;
        let parts_read = (index + 1).to_string();
        if part["metadata"]["labels"][LABEL] == parts_read {
            break;
        }
    }
    let module = tokio::task::spawn_blocking(|| module::unzip(zipped)).await??;
    ensure!(
        Digest::of(&module).to_string() == sha256,
        "the copy is damaged"
    );
    Ok(module)
}

/// Deletes those of the ConfigMaps that are parts of a module that none of the `resources`, which
/// are all the WasmControllers and WasmPolicies, names in its status or pins in its spec.
pub async fn prune(api: &Api, candidates: &[Object], resources: &[Value]) -> Result<(), ApiError> {
    let mut needed = HashSet::new();
    for resource in resources {
        let sources = records_in(&resource["status"]).chain([&resource["spec"]["plugin"]]);
        needed.extend(sources.filter_map(|source| source["sha256"].as_str()));
    }
    for part in candidates {
        if module_of(part).is_some_and(|sha256| !needed.contains(sha256)) {
            api.delete(&config_maps(), &part.key, None).await?;
        }
    }
    Ok(())
}

/// Like [`prune`], for a caller that has no caches.
pub async fn list_and_prune(api: &Api, namespace: &str) -> Result<(), ApiError> {
    let parts = api.list(&config_maps(), namespace, LABEL).await?;
    let mut resources = Vec::new();
    for kind in ["WasmController", "WasmPolicy"] {
        let listed = api.list(&Resource::own(kind), "", "").await?;
        resources.extend(listed.iter().map(|object| object.value()));
    }
    prune(api, &parts, &resources).await
}
