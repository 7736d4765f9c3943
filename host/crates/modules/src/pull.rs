//! Pulls a module from a registry, and checks its signature before the module is downloaded.

use anyhow::{Context, Result, bail};
use oarlock_core::model::fields::items;
use oarlock_disk::DiskCache;
use oarlock_manifests::{module, pack};

use super::{
    cosign,
    oci::{LAYER, NOT_THERE, Repository, sha256_of},
};

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

/// A module as it was read from its source.
pub struct Fetched {
    pub module: Vec<u8>,
    /// The digest of the OCI manifest, if the module came from a registry.
    pub manifest: Option<String>,
}

impl Repository {
    /// Pulls the archive of a chart that `helm push` has published.
    pub async fn pull_chart(&self) -> Result<Vec<u8>> {
        let (manifest, _) = self
            .manifest(&self.image)
            .await?
            .with_context(|| format!("{NOT_THERE}; a chart's tag is its version"))?;
        let layer = items(&manifest["layers"]).find(|layer| layer["mediaType"] == CHART_LAYER);
        let layer = layer.with_context(|| {
            format!("it is not a Helm chart, which has a layer of the type {CHART_LAYER}")
        })?;
        self.blob(layer, pack::MOST_BYTES as u64).await
    }

    /// Pulls the module of the manifest with the `pinned` digest, or else of the image's own
    /// reference. The download is skipped if the module is in `cache`, but the signature check is
    /// not.
    pub async fn pull(&self, pinned: Option<&str>, cache: &DiskCache) -> Result<Fetched> {
        let image = match pinned {
            Some(digest) => self.image.clone_with_digest(digest.into()),
            None => self.image.clone(),
        };
        let (manifest, digest) = self.manifest(&image).await?.context(NOT_THERE)?;

        if !self.public_keys.is_empty() {
            cosign::verify(self, &digest, &self.public_keys).await?;
        }

        let layers: Vec<_> = items(&manifest["layers"])
            .filter(|layer| layer["mediaType"] == LAYER)
            .collect();
        let [layer] = layers[..] else {
            bail!(
                "it is not a Wasm artifact, which has one layer of the type {LAYER}; publish it with `oarlock push`"
            )
        };

        let module = match cache.get(&format!("{}.wasm", sha256_of(layer)?)).await {
            Some(module) => module,
            None => self.blob(layer, module::LARGEST).await?,
        };
        Ok(Fetched {
            module: tokio::task::spawn_blocking(|| module::unzip(module)).await??,
            manifest: Some(digest),
        })
    }
}
