//! Decides where `load` puts a module, and puts it there.

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{ConfigMapSource, FileSource, OciSource, PluginSource},
    model::Digest,
};
use oarlock_kube::Api;
use oarlock_manifests::{
    install::{DraftSpec, Install},
    pack,
};
use oarlock_modules::copies;
use serde_json::Value;

use crate::cli::{
    context::{Given, Opened},
    install::apply::{address, apply_all},
};

/// Where the host will find a module that `load` installs.
pub enum Placement {
    /// The host pulls the module itself, or has it already.
    Nowhere,
    /// A file in the host's --plugin-dir.
    File(PathBuf),
    /// One ConfigMap, which belongs to the controller or policy.
    ConfigMap(Value),
    /// The ConfigMaps of a copy, which others may share.
    Parts(Vec<Value>),
}

impl Placement {
    /// Chooses the place, and sets `spec.plugin` to it. A team's module is always stored as a copy, and `install` then has
    /// the team's namespace.
    pub fn choose(
        install: &Install<'_>,
        opened: &Opened,
        plugin_dir: Option<&Path>,
        spec: &mut DraftSpec,
        is_for_team: bool,
    ) -> Result<Self> {
        let Given::Argument { image, files } = &opened.given else {
            return Ok(Self::Nowhere);
        };
        let old = spec.plugin.take().unwrap_or_default();
        let mut source = PluginSource {
            files: files.as_deref().cloned(),
            ..PluginSource::default()
        };
        if let Some(oci) = source.files.as_mut().and_then(|it| it.oci.as_mut()) {
            *oci = with_settings_of(old.files_oci(), oci);
        }

        let digest = Digest::of(&opened.module);
        let placement = if let Some((oci, manifest)) = image {
            ensure!(
                plugin_dir.is_none(),
                "--plugin-dir is for a file; the host pulls an image itself"
            );
            let mut oci = with_settings_of(old.oci.as_ref(), oci);
            // While only the files are followed there is no `sha256`, so the reference must pin the module.
            if source.is_polled() && oci.polled_every().is_none() && !oci.image.contains('@') {
                oci.image += &format!("@{manifest}");
            }
            source.oci = Some(oci);
            Self::Nowhere
        } else if let Some(folder) = plugin_dir {
            let name = format!("{}-{}.wasm", install.target.account(), digest.short());
            source.file = Some(FileSource { path: name.clone() });
            Self::File(folder.join(name))
        } else if !is_for_team
            && let Some(map) = Self::own_config_map(install, digest, &opened.module)?
        {
            let key = ConfigMapSource::default_key();
            let name = address(&map)?.1.name.to_string();
            source.config_map = Some(ConfigMapSource { name, key });
            Self::ConfigMap(map)
        } else {
            let mut parts = copies::parts(install.host_namespace, &opened.module)?.context(
                "the module is above 32 MiB gzipped, too big for ConfigMaps. Publish it with \
                 `oarlock push` and load it from the registry or, for a host that runs here as \
                 `oarlock run --plugin-dir DIR`, load it with --plugin-dir DIR",
            )?;
            parts.iter_mut().for_each(copies::mark_uploaded);
            source.config_map = Some(copies::as_source(&digest.to_string()));
            Self::Parts(parts)
        };
        // A source that follows a registry must not be pinned to one digest.
        source.sha256 = (!source.is_polled()).then(|| opened.plugin.digest.to_string());
        spec.plugin = Some(source);
        Ok(placement)
    }

    /// Returns a ConfigMap that holds the whole module, if that fits. A pack gets none, since as a copy
    /// it shares its code with other packs.
    fn own_config_map(
        install: &Install<'_>,
        digest: Digest,
        module: &[u8],
    ) -> Result<Option<Value>> {
        let (_, files) = pack::split(module);
        if !files.is_empty() {
            return Ok(None);
        }
        install.config_map(digest, module)
    }

    pub fn config_maps(&self) -> &[Value] {
        match self {
            Self::Nowhere | Self::File(_) => &[],
            Self::ConfigMap(map) => std::slice::from_ref(map),
            Self::Parts(parts) => parts,
        }
    }

    pub async fn store(&self, api: &Api, module: &[u8]) -> Result<()> {
        match self {
            Self::Nowhere => Ok(()),
            Self::File(path) => write_atomically(path, module)
                .with_context(|| format!("--plugin-dir: {} cannot be written", path.display())),
            Self::ConfigMap(map) => apply_all(api, [map]).await,
            Self::Parts(parts) => copies::store(api, parts)
                .await
                .context("the module cannot be stored"),
        }
    }
}

/// The `given` reference and range, with the pull secret, the keys and the interval that an administrator has set.
fn with_settings_of(old: Option<&OciSource>, given: &OciSource) -> OciSource {
    OciSource {
        image: given.image.clone(),
        semver: given.semver.clone(),
        ..old.cloned().unwrap_or_default()
    }
}

/// Writes to a temporary file and renames it, so that nobody sees a half-written module.
pub fn write_atomically(path: &Path, module: &[u8]) -> Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))
        .tempfile_in(path.parent().context("it is not a file")?)?;
    file.write_all(module)?;
    file.persist(path)?;
    Ok(())
}
