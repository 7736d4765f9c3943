//! Fetches a module from a file, a ConfigMap or a registry.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use oarlock_core::{
    api::{ConfigMapSource, OciSource, PluginSource, RevisionRecord},
    model::{Digest, quick_hash},
};
use oarlock_disk::DiskCache;
use oarlock_kube::{Api, Cache, Resource};
use oarlock_manifests::{module, pack};
use serde_json::Value;

use super::{
    copies,
    oci::{Registries, is_sha256_hex},
    parts::config_maps,
    pull::Fetched,
};

/// Everything that is needed to fetch a module from any kind of source.
#[derive(Clone)]
pub struct Sources {
    pub api: Api,
    pub namespace: String,
    pub plugin_dir: Option<PathBuf>,
    pub registries: Registries,
    pub cache: DiskCache,
    /// A cache of the metadata of the ConfigMaps in `namespace`, if this process watches them.
    pub config_maps: Option<Arc<Cache>>,
}

fn check_pin(source: &PluginSource, digest: &str) -> Result<()> {
    match &source.sha256 {
        Some(pinned) if pinned != digest => {
            bail!("its sha256 is {digest}, and spec.plugin.sha256 demands {pinned}")
        }
        _ => Ok(()),
    }
}

impl Sources {
    /// Fetches the module and checks it against the source's `sha256`, if that is set. If
    /// `manifest` is given, that digest is pulled in place of the image's tag.
    pub async fn fetch(&self, source: &PluginSource, manifest: Option<&str>) -> Result<Fetched> {
        let fetched = match (&source.oci, &source.config_map, &source.file) {
            (Some(oci), _, _) => {
                let repository = self.registries.open(oci, self.pull_secret(oci).await?)?;
                // An earlier pull of this image may have failed the `sha256` check. If that module would fail
                // it again, and a HEAD shows that the tag has not moved, fail without another download.
                let refused = self.registries.refused.lock().get(&oci.image).cloned();
                if let Some((refused_manifest, digest)) = refused.filter(|_| manifest.is_none())
                    && let Err(mismatch) = check_pin(source, &digest)
                    && repository.resolve().await? == refused_manifest
                {
                    return Err(mismatch);
                }
                repository.pull(manifest, &self.cache).await?
            }
            (_, Some(map), _) => Fetched {
                module: self.read_config_map(map).await?,
                manifest: None,
            },
            (_, _, Some(file)) => {
                let path = self.locate(&file.path)?;
                Fetched {
                    module: tokio::task::spawn_blocking(move || module::read(&path)).await??,
                    manifest: None,
                }
            }
            _ => bail!("it names no source"),
        };

        let digest = Digest::of(&fetched.module).to_string();
        let checked = check_pin(source, &digest);
        // Remember the mismatch, so that the next fetch of this image can skip the download.
        if checked.is_err()
            && let Some((oci, manifest)) = source.oci.as_ref().zip(fetched.manifest.clone())
        {
            self.registries
                .refused
                .lock()
                .insert(oci.image.clone(), (manifest, digest));
        }
        checked.map(|()| fetched)
    }

    /// Stores a module that has loaded in the disk cache, where [`Self::recall`] can find it. A pack's
    /// code is stored as `DIGEST.wasm`, like a plain module. The pack's own entry, `DIGEST.pack`, holds
    /// the digest of that code followed by the files.
    pub async fn keep(&self, digest: Digest, mut module: Vec<u8>) {
        let (code, files) = pack::split(&module);
        let mut code_digest = digest;
        if !files.is_empty() {
            code_digest = Digest::of(code);
            let content = [&code_digest.0, files].concat();
            self.cache.put(&format!("{digest}.pack"), content).await;
            module.truncate(code.len());
        }
        let entry = format!("{code_digest}.wasm");
        if !self.cache.has(&entry).await {
            self.cache.put(&entry, module).await;
        }
    }

    async fn cached(&self, sha256: &str) -> Option<Vec<u8>> {
        let Some(entry) = self.cache.get(&format!("{sha256}.pack")).await else {
            return self.cache.get(&format!("{sha256}.wasm")).await;
        };
        let (code_digest, files) = entry.split_first_chunk()?;
        let mut module = self
            .cache
            .get(&format!("{}.wasm", Digest(*code_digest)))
            .await?;
        module.extend(files);
        Some(module)
    }

    async fn cached_or_copied(&self, sha256: &str) -> Result<Vec<u8>> {
        match self.cached(sha256).await {
            Some(module) => Ok(module),
            None => copies::read(&self.api, &self.namespace, sha256).await,
        }
    }

    /// Returns the module with this digest from the disk cache, or else from its copy in the cluster.
    pub async fn kept(&self, sha256: &str) -> Option<Vec<u8>> {
        if !is_sha256_hex(sha256) {
            return None;
        }
        self.cached_or_copied(sha256).await.ok()
    }

    /// Returns the exact module of a revision that was loaded before, from where it is kept or else
    /// from its source. Fails if the source holds a different module.
    pub async fn recall(&self, record: &RevisionRecord) -> Result<Vec<u8>> {
        if let Some(module) = self.kept(&record.sha256).await {
            return Ok(module);
        }

        let source = PluginSource {
            sha256: None,
            ..record.plugin.clone()
        };
        let module = self
            .fetch(&source, record.manifest.as_deref())
            .await?
            .module;
        ensure!(
            Digest::of(&module).to_string() == record.sha256,
            "it holds another module now"
        );
        Ok(module)
    }

    /// Returns a number that changes whenever a file or ConfigMap source does. It makes no request,
    /// so it is cheap to poll.
    pub fn stamp(&self, source: &PluginSource) -> Option<u64> {
        if let Some((map, cache)) = source.config_map.as_ref().zip(self.config_maps.as_ref()) {
            return cache
                .get(&config_maps().key(&self.namespace, &map.name))
                .map(|map| map.version);
        }

        let path = self.plugin_dir.as_ref()?.join(&source.file.as_ref()?.path);
        let file = std::fs::metadata(path).ok()?;
        Some(quick_hash((
            file.ino(),
            file.len(),
            file.ctime(),
            file.ctime_nsec(),
        )))
    }

    /// Asks the registry for the digest of the manifest that the image's reference points to.
    pub async fn resolve(&self, oci: &OciSource) -> Result<String> {
        self.registries
            .open(oci, self.pull_secret(oci).await?)?
            .resolve()
            .await
    }

    /// Resolves `path` below `--plugin-dir`. Refuses a path that leaves that folder, whether by
    /// `..` or by a symbolic link.
    fn locate(&self, path: &str) -> Result<PathBuf> {
        let folder = self
            .plugin_dir
            .as_ref()
            .context("the host has no --plugin-dir")?;
        let folder = folder
            .canonicalize()
            .with_context(|| format!("--plugin-dir {}", folder.display()))?;

        let outside = "it is not below --plugin-dir";
        ensure!(
            Path::new(path).components().all(|part| matches!(
                part,
                std::path::Component::Normal(_) | std::path::Component::CurDir
            )),
            outside
        );

        let path = folder
            .join(path)
            .canonicalize()
            .context("it is not in --plugin-dir")?;
        ensure!(path.starts_with(&folder), outside);
        Ok(path)
    }

    async fn read_config_map(&self, source: &ConfigMapSource) -> Result<Vec<u8>> {
        if let Some(sha256) = copies::named_by(source) {
            return self.cached_or_copied(sha256).await;
        }
        let map = self.get(&config_maps(), &source.name).await?;
        let encoded = map["binaryData"][&source.key]
            .as_str()
            .with_context(|| format!("it has no binaryData with the key {}", source.key))?;
        let bytes = BASE64_STANDARD.decode(encoded)?;
        tokio::task::spawn_blocking(|| module::unzip(bytes)).await?
    }

    async fn pull_secret(&self, oci: &OciSource) -> Result<Option<Vec<u8>>> {
        let Some(name) = oci.pull_secret_ref.as_ref().map(|secret| &secret.name) else {
            return Ok(None);
        };
        let read = async {
            let secret = self
                .get(&Resource::known("v1", "Secret", true), name)
                .await?;
            let encoded = secret["data"][".dockerconfigjson"]
                .as_str()
                .context("it has no .dockerconfigjson")?;
            anyhow::Ok(Some(BASE64_STANDARD.decode(encoded)?))
        };
        read.await
            .with_context(|| format!("its pull secret {name}"))
    }

    async fn get(&self, resource: &Resource, name: &str) -> Result<Value> {
        let found = self
            .api
            .get(resource, &resource.key(&self.namespace, name))
            .await?;
        found.with_context(|| format!("it is not in the namespace {}", self.namespace))
    }
}
