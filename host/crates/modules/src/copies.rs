//! The copies of modules in the cluster. A copy is the gzipped module, cut into parts that each fit a
//! ConfigMap in the host's namespace. It is named by the module's digest, so controllers share it.
//!
//! The copy of a pack holds only its files, and names the copy of its code, which packs share.
//!
//! The host makes copies so that it can load a module while its source is unavailable. `load` stores a
//! pack or a large module as a copy, and names that as the source.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use oarlock_core::{
    api::ConfigMapSource,
    guest::PluginType,
    model::{Digest, Managed, Object},
};
use oarlock_kube::{Api, ApiError, Resource};
use oarlock_manifests::{module, module::PARTS_LABEL, pack};
use serde_json::Value;

use super::parts::{KEY, LARGEST, Parts, config_maps, is_recent};
pub use super::parts::{MOST_PARTS, store};

/// The annotation on each part of a pack's copy. Its value is the digest of the pack's code.
const CODE: &str = "oarlock.dev/module-code";
/// The annotation on each part that `load` has made. The host leaves such a part alone for a while, since the
/// resource that needs it is stored later.
const UPLOADED: &str = "oarlock.dev/module-uploaded";
const PARTS: Parts = Parts {
    prefix: "module-",
    label: PARTS_LABEL,
    remedy: "; load the module again",
};

/// The digest of the module that this ConfigMap is a part of, if it is a part of a copy.
fn module_of(config_map: &Object) -> Option<&str> {
    PARTS.digest_of(config_map)
}

/// The `spec.plugin.configMap` that refers to the copy of this module.
pub fn as_source(sha256: &str) -> ConfigMapSource {
    ConfigMapSource {
        name: PARTS.name(sha256, 0),
        key: KEY.into(),
    }
}

/// Whether these ConfigMaps include every part of the module's copy and, for a pack, of its code's.
pub fn is_among(sha256: &str, config_maps: &[Object]) -> bool {
    PARTS.complete(sha256, config_maps).is_some_and(|part| {
        part.annotation(CODE)
            .is_none_or(|code| PARTS.complete(&code, config_maps).is_some())
    })
}

/// Returns the ConfigMaps of a module's copy, or `None` if the module is too large for one. The one
/// that a source names comes last, so that it appears only when all the others are there. This
/// blocks the thread.
pub fn parts(namespace: &str, module: &[u8]) -> Result<Option<Vec<Value>>> {
    let (code, files) = pack::split(module);
    let code_digest = Digest::of(code).to_string();
    let zipped_code = module::zip(code)?;
    let zipped_files = module::zip(files)?;
    if zipped_code.len() + zipped_files.len() > LARGEST {
        return Ok(None);
    }

    let mut all = PARTS.split(namespace, &code_digest, &zipped_code);
    if !files.is_empty() {
        for mut part in PARTS.split(namespace, &Digest::of(module).to_string(), &zipped_files) {
            part["metadata"]["annotations"][CODE] = code_digest.as_str().into();
            all.push(part);
        }
    }
    Ok(Some(all))
}

/// Marks a part as one that `load` has made.
pub fn mark_uploaded(part: &mut Value) {
    part["metadata"]["annotations"][UPLOADED] = "true".into();
}

/// Whether `load` may still be about to store a resource that needs this part.
pub fn is_being_uploaded(part: &Object, now: Timestamp) -> bool {
    part.annotation(UPLOADED).is_some()
        && is_recent(&part.field("/metadata/creationTimestamp"), now)
}

/// Reads a module from its copy, joins a pack's files to their code, and checks the digest.
pub(crate) async fn read(api: &Api, namespace: &str, sha256: &str) -> Result<Vec<u8>> {
    let (mut zipped, annotations) = PARTS.read(api, namespace, sha256).await?;
    // Two gzip streams, one after the other, unzip to the two contents joined.
    if let Some(code) = annotations[CODE].as_str() {
        let (zipped_code, _) = PARTS.read(api, namespace, code).await?;
        zipped = [zipped_code, zipped].concat();
    }
    let module = tokio::task::spawn_blocking(|| module::unzip(zipped)).await??;
    ensure!(
        Digest::of(&module).to_string() == sha256,
        "the copy is damaged"
    );
    Ok(module)
}

/// Deletes those of the ConfigMaps that are parts of a module that nothing needs. A module is needed
/// if one of the `resources`, which are all the WasmControllers and WasmPolicies, names it in its
/// status or pins it in its spec, or if `is_spared` accepts one of its parts. The code of a needed
/// pack is needed too.
pub async fn prune(
    api: &Api,
    candidates: &[Object],
    resources: &[Managed],
    is_spared: impl Fn(&Object) -> bool,
) -> Result<(), ApiError> {
    let mut needed: HashSet<_> = resources.iter().flat_map(modules_of).collect();
    needed.extend(
        candidates
            .iter()
            .filter(|it| is_spared(it))
            .filter_map(module_of)
            .map(str::to_owned),
    );
    let is_needed = |part: &&Object| module_of(part).is_some_and(|it| needed.contains(it));
    let needed_parts = candidates.iter().filter(is_needed);
    let needed_code: HashSet<_> = needed_parts.filter_map(|it| it.annotation(CODE)).collect();

    for part in candidates {
        let is_unused = |sha256| !needed.contains(sha256) && !needed_code.contains(sha256);
        if module_of(part).is_some_and(is_unused) {
            api.delete(&config_maps(), &part.key, None).await?;
        }
    }
    Ok(())
}

/// Like [`prune`], but lists the parts and the resources itself. `unloaded` is the WasmController or WasmPolicy
/// that the caller has just deleted, if any. Parts that a `load` may still be uploading are spared, unless they
/// belong to a module of `unloaded`.
pub async fn list_and_prune(api: &Api, namespace: &str, unloaded: Option<&Managed>) -> Result<()> {
    let parts = api.list(&config_maps(), namespace, PARTS_LABEL).await?;
    let mut resources = Vec::new();
    for plugin_type in PluginType::ALL {
        for object in api.list(&Resource::own(plugin_type), "", "").await? {
            resources.push(Managed::parse(&object)?);
        }
    }
    Ok(prune_sparing_uploads(api, &parts, &resources, unloaded).await?)
}

async fn prune_sparing_uploads(
    api: &Api,
    parts: &[Object],
    resources: &[Managed],
    unloaded: Option<&Managed>,
) -> Result<(), ApiError> {
    // `own` collects the digests of the unloaded resource's modules and, for packs, of their code.
    let mut own: HashSet<_> = unloaded.into_iter().flat_map(modules_of).collect();
    let is_part_of_any =
        |own: &HashSet<String>, part: &Object| module_of(part).is_some_and(|it| own.contains(it));
    let code: Vec<_> = parts
        .iter()
        .filter(|it| is_part_of_any(&own, it))
        .filter_map(|it| it.annotation(CODE))
        .collect();
    own.extend(code);
    let now = oarlock_kube::clock::now();
    let is_spared = |part: &Object| is_being_uploaded(part, now) && !is_part_of_any(&own, part);
    prune(api, parts, resources, is_spared).await
}

/// Like [`list_and_prune`], for the parts in a team's namespace and its `rollouts`.
pub async fn prune_team(
    api: &Api,
    namespace: &str,
    rollouts: &[Managed],
    unloaded: Option<&Managed>,
) -> Result<(), ApiError> {
    let parts = api.list(&config_maps(), namespace, PARTS_LABEL).await?;
    prune_sparing_uploads(api, &parts, rollouts, unloaded).await
}

/// The digests of the modules that a WasmController or WasmPolicy names in its status or pins in its spec, and of the
/// copies that are its sources. A source's copy is another module if the host packs it with files.
fn modules_of(resource: &Managed) -> Vec<String> {
    let (records, sources) = (resource.records(), resource.sources());
    let copies = sources
        .iter()
        .filter_map(|it| it.config_map.as_ref()?.copied_module());
    let recorded = records.iter().map(|record| record.sha256.as_str());
    let pinned = sources.iter().filter_map(|it| it.sha256.as_deref());
    let all = recorded.chain(pinned).chain(copies);
    all.map(str::to_owned).collect()
}
