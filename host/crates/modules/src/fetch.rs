//! Fetches a module from a file, a ConfigMap or a registry, and packs it with the files that its source names.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use oarlock_core::{
    api::{ConfigMapSource, FilesSource, OciSource, PluginSource, RevisionRecord},
    model::{Digest, quick_hash},
};
use oarlock_disk::DiskCache;
use oarlock_kube::{Api, Cache, Resource};
use oarlock_manifests::{module, pack};
use serde_json::{Value, json};

use super::{
    copies,
    oci::{Registries, Repository, is_sha256_hex},
    origin::{Artifact, Origin, Pick, Picks},
    parts::config_maps,
    pull::Pulled,
};

/// A module as it was read from its source, packed with the source's files.
pub struct Fetched {
    pub module: Vec<u8>,
    pub origin: Origin,
}

/// Everything that is needed to fetch a module from any kind of source.
#[derive(Clone)]
pub struct Sources {
    pub api: Api,
    pub namespace: String,
    /// The client for a source in a team's namespace, if that is not `api`.
    pub team_api: Option<Api>,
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

/// Packs a module with the `archive` that was pulled for `source`, and with its inline files. The same inputs give the
/// same bytes as in `oarlock pack`.
pub async fn with_files(
    module: Vec<u8>,
    source: &FilesSource,
    archive: Option<Vec<u8>>,
) -> Result<Vec<u8>> {
    ensure!(
        source.inline_size() <= FilesSource::MOST_INLINE_BYTES,
        "its inline files are larger than 16 KiB in all; publish them as an artifact, or use `oarlock pack`"
    );
    let inline = source.inline.clone();
    let pack = move || {
        let (code, carried) = pack::split(&module);
        let mut files = pack::Files::parse(carried)?;
        if let Some(archive) = archive {
            files.add_archive(&archive[..]).context("its files")?;
        }
        for (path, text) in inline {
            let added = files.replace(&path, text.into());
            added.context("its inline files")?;
        }
        ensure!(!files.is_empty(), "there is no file to pack");
        let packed = files.pack(code);
        module::check_size(packed.len() as u64)?;
        Ok(packed)
    };
    tokio::task::spawn_blocking(pack).await?
}

impl Sources {
    /// Fetches the module, packs it with the source's files, and checks it against the source's `sha256`, if that is
    /// set. `before_module` is awaited once the files have been pulled, and before the module is read.
    pub async fn fetch(
        &self,
        source: &PluginSource,
        picks: &Picks,
        before_module: impl Future<Output = ()>,
    ) -> Result<Fetched> {
        self.refuse_again(source, picks).await?;
        // A team's source must hold the module itself. With the cache, a digest would do to get another team's.
        let cache = source.namespace.is_none().then_some(&self.cache);

        let mut origin = Origin::default();
        let mut archive = None;
        if let Some(Pulled { bytes, artifact }) = self.pull_files(source, &picks.files).await? {
            (archive, origin.files) = (Some(bytes), Some(artifact));
        }

        before_module.await;
        let mut module = match (&source.oci, &source.config_map, &source.file) {
            (Some(oci), _, _) => {
                let repository = self.open(source, oci).await?;
                let pulled = repository.pull(&picks.module, cache).await?;
                origin.module = Some(pulled.artifact);
                pulled.bytes
            }
            (_, Some(map), _) => self.read_config_map(source, map).await?,
            (_, _, Some(file)) => {
                let path = self.locate(&file.path)?;
                tokio::task::spawn_blocking(move || module::read(&path)).await??
            }
            _ => bail!("it names no source"),
        };
        if let Some(files) = &source.files {
            module = with_files(module, files, archive).await?;
        }

        let digest = Digest::of(&module).to_string();
        let checked = check_pin(source, &digest);
        // Remember the mismatch, so that the next fetch from these artifacts can skip the download.
        if checked.is_err() && source.oci.is_some() {
            let mut refused = self.registries.refused.lock();
            refused.insert(json!(source).to_string(), (origin.clone(), digest));
        }
        checked.map(|()| Fetched { module, origin })
    }

    /// Fails, without another download, if an earlier fetch from this source has failed the `sha256` check, and
    /// the registries show that nothing has moved since.
    async fn refuse_again(&self, source: &PluginSource, picks: &Picks) -> Result<()> {
        let key = json!(source).to_string();
        let Some((origin, digest)) = self.registries.refused.lock().get(&key).cloned() else {
            return Ok(());
        };
        for (oci, pick, refused) in [
            (source.oci.as_ref(), &picks.module, origin.module),
            (source.files_oci(), &picks.files, origin.files),
        ] {
            let wanted = match (oci, pick) {
                (None, _) => continue,
                (_, Pick::Exactly(artifact)) => artifact.clone(),
                (Some(oci), Pick::Newest { floor }) => {
                    self.resolve(source, oci, floor.as_deref()).await?
                }
            };
            if Some(wanted) != refused {
                return Ok(());
            }
        }
        check_pin(source, &digest)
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
        self.fetch_again(record).await
    }

    /// Like [`Self::recall`], but always from the revision's source.
    pub async fn fetch_again(&self, record: &RevisionRecord) -> Result<Vec<u8>> {
        let source = PluginSource {
            sha256: None,
            ..record.plugin.clone()
        };
        let picks = Picks::exactly(Origin::of(record));
        let module = self.fetch(&source, &picks, async {}).await?.module;
        ensure!(
            Digest::of(&module).to_string() == record.sha256,
            "it holds another module now"
        );
        Ok(module)
    }

    /// Returns a number that changes whenever a file or ConfigMap source does. It makes no request,
    /// so it is cheap to poll.
    pub fn stamp(&self, source: &PluginSource) -> Option<u64> {
        if source.namespace.is_some() {
            return None;
        }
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

    /// Asks the registry what the image's reference or range points to. It fails if a range would go below the tag
    /// `floor`.
    pub async fn resolve(
        &self,
        source: &PluginSource,
        oci: &OciSource,
        floor: Option<&str>,
    ) -> Result<Artifact> {
        self.open(source, oci).await?.resolve(floor).await
    }

    /// `oci` is one of the source's artifacts.
    async fn open(&self, source: &PluginSource, oci: &OciSource) -> Result<Repository> {
        self.registries
            .open(oci, self.pull_secret(source, oci).await?)
    }

    /// Pulls the source's archive of files, if it names one.
    pub async fn pull_files(&self, source: &PluginSource, pick: &Pick) -> Result<Option<Pulled>> {
        let Some(oci) = source.files_oci() else {
            return Ok(None);
        };
        let pull = async { self.open(source, oci).await?.pull_files(pick).await };
        pull.await.map(Some).context("its files")
    }

    /// The client and the namespace for the source's ConfigMap and pull secrets.
    fn home_of<'a>(&'a self, source: &'a PluginSource) -> (&'a Api, &'a str) {
        match &source.namespace {
            Some(team) => (self.team_api.as_ref().unwrap_or(&self.api), team),
            None => (&self.api, &self.namespace),
        }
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

    async fn read_config_map(
        &self,
        source: &PluginSource,
        named: &ConfigMapSource,
    ) -> Result<Vec<u8>> {
        match (named.copied_module(), &source.namespace) {
            (Some(sha256), None) => return self.cached_or_copied(sha256).await,
            (Some(sha256), Some(team)) => {
                return copies::read(self.home_of(source).0, team, sha256).await;
            }
            (None, _) => {}
        }
        let map = self.get(source, &config_maps(), &named.name).await?;
        let encoded = map["binaryData"][&named.key]
            .as_str()
            .with_context(|| format!("it has no binaryData with the key {}", named.key))?;
        let bytes = BASE64_STANDARD.decode(encoded)?;
        tokio::task::spawn_blocking(|| module::unzip(bytes)).await?
    }

    async fn pull_secret(&self, source: &PluginSource, oci: &OciSource) -> Result<Option<Vec<u8>>> {
        let Some(name) = oci.pull_secret_ref.as_ref().map(|secret| &secret.name) else {
            return Ok(None);
        };
        let read = async {
            let secret = self
                .get(source, &Resource::known("v1", "Secret", true), name)
                .await?;
            let encoded = secret["data"][".dockerconfigjson"]
                .as_str()
                .context("it has no .dockerconfigjson")?;
            anyhow::Ok(Some(BASE64_STANDARD.decode(encoded)?))
        };
        read.await
            .with_context(|| format!("its pull secret {name}"))
    }

    async fn get(&self, source: &PluginSource, resource: &Resource, name: &str) -> Result<Value> {
        let (api, namespace) = self.home_of(source);
        let found = api.get(resource, &resource.key(namespace, name)).await?;
        found.with_context(|| format!("it is not in the namespace {namespace}"))
    }
}
