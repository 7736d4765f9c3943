//! Pulls a module or an archive of files from a registry, and checks its signature before it is downloaded.

use anyhow::{Context, Result, bail};
use oarlock_core::model::fields::items;
use oarlock_disk::DiskCache;
use oarlock_manifests::{module, pack};
use serde_json::Value;

use super::{
    cosign,
    oci::{LAYER, NOT_THERE, Repository, sha256_of},
    origin::{Artifact, Pick},
};

/// How the media type of a gzipped tar archive ends, in what Helm, Flux and oras push.
const ARCHIVE_LAYER: &str = "tar+gzip";

/// The content of an artifact's layer.
pub struct Pulled {
    pub bytes: Vec<u8>,
    pub artifact: Artifact,
}

impl Repository {
    /// Pulls a gzipped tar archive, such as a chart that `helm push` has published.
    pub async fn pull_files(&self, pick: &Pick) -> Result<Pulled> {
        let (manifest, artifact) = self.signed_manifest(pick).await?;
        let is_archive = |layer: &&Value| {
            let media_type = layer["mediaType"].as_str();
            media_type.is_some_and(|it| it.ends_with(ARCHIVE_LAYER))
        };
        let layers: Vec<_> = items(&manifest["layers"]).filter(is_archive).collect();
        let [layer] = layers[..] else {
            bail!(
                "it is not a Helm chart, nor another artifact with one layer whose type ends in {ARCHIVE_LAYER}"
            )
        };
        let bytes = self.blob(layer, pack::MOST_BYTES as u64).await?;
        Ok(Pulled { bytes, artifact })
    }

    /// Pulls a module. The download is skipped if the module is in `cache`, but the signature check is not.
    pub async fn pull(&self, pick: &Pick, cache: Option<&DiskCache>) -> Result<Pulled> {
        let (manifest, artifact) = self.signed_manifest(pick).await?;
        let layers: Vec<_> = items(&manifest["layers"])
            .filter(|layer| layer["mediaType"] == LAYER)
            .collect();
        let [layer] = layers[..] else {
            bail!(
                "it is not a Wasm artifact, which has one layer of the type {LAYER}; publish it with `oarlock push`"
            )
        };

        let cached = match cache {
            Some(cache) => cache.get(&format!("{}.wasm", sha256_of(layer)?)).await,
            None => None,
        };
        let module = match cached {
            Some(module) => module,
            None => self.blob(layer, module::LARGEST).await?,
        };
        let bytes = tokio::task::spawn_blocking(|| module::unzip(module)).await??;
        Ok(Pulled { bytes, artifact })
    }

    /// Returns the picked manifest. If there are public keys, one of them has signed it.
    async fn signed_manifest(&self, pick: &Pick) -> Result<(Value, Artifact)> {
        let (image, tag) = match pick {
            Pick::Newest { floor } => self.choose(floor.as_deref()).await?,
            Pick::Exactly(Artifact { manifest, tag }) => {
                (self.image.clone_with_digest(manifest.clone()), tag.clone())
            }
        };
        let (content, manifest) = self.manifest(&image).await?.context(NOT_THERE)?;
        if !self.public_keys.is_empty() {
            let verified = cosign::verify(self, &manifest, &self.public_keys).await;
            match &tag {
                Some(tag) => verified.with_context(|| format!("the tag {tag}"))?,
                None => verified?,
            }
        }
        Ok((content, Artifact { manifest, tag }))
    }
}
