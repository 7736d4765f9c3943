//! `oarlock load` installs a plugin, or swaps it for another version.

use std::{
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use oarlock_core::{
    api::ConfigMapSource,
    guest::{Guest, PluginType},
    model::{Snapshot, View},
};
use oarlock_engine::Revision;
use oarlock_manifests::{
    files,
    install::{Access, Dropped, Install, PackedModule, Request, access},
};
use serde_json::{Value, json};

use super::{
    Global, Outcome,
    apply::apply_all,
    context::Opened,
    crd,
    output::{self, Output},
    supply,
    target::Target,
};

/// Install a plugin or swap it, with your credentials, and wait until it serves
///
/// It applies the parent's CRD, a service account, the least RBAC, the module, and the WasmController
/// or WasmPolicy. Settings that an administrator has made there stay.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock load webapp.wasm
  oarlock load oci://registry.example/team/webapp:1.2.0 --config prod.yaml --yes
  oarlock load webapp.wasm --dry-run > gitops/webapp.yaml
  oarlock load target/wasm32-unknown-unknown/release/webapp.wasm --watch")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    /// The name of the WasmController or WasmPolicy [default: the plugin's]
    #[arg(long)]
    name: Option<String>,
    /// The plugin's config [default: the one that it has]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Grant the access that the plugin asks for, without a question
    #[arg(short, long)]
    yes: bool,
    /// Print what a first load would apply; needs no cluster
    #[arg(long)]
    dry_run: bool,
    /// Load again whenever the file or the config changes
    #[arg(long, conflicts_with = "dry_run")]
    watch: bool,
    /// Copy the module into this folder, the host's --plugin-dir, in place of a ConfigMap
    #[arg(long, value_name = "DIR", conflicts_with = "dry_run")]
    plugin_dir: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        ensure!(
            self.dry_run || self.output.output.is_none(),
            "--output goes with --dry-run"
        );
        if self.watch {
            self.watch(global).await
        } else {
            self.load(global).await
        }
    }

    /// Loads the plugin whenever its files change, abandoning any load that is still under way.
    async fn watch(&self, global: &Global) -> Outcome {
        ensure!(
            !self.plugin.starts_with("oci://"),
            "--watch follows a file; to follow a tag, set spec.plugin.oci.pollInterval"
        );
        loop {
            let loaded = self.file_stamps();
            let load = async {
                if let Err(error) = self.load(global).await {
                    output::error(&error);
                }
                note!("watching {}", self.plugin);
                std::future::pending::<()>().await;
            };
            tokio::select! {
                () = self.wait_for_change(&loaded) => {}
                () = load => {}
            }
        }
    }

    /// The stamps of the module and then, if there is one, of the config file.
    fn file_stamps(&self) -> Vec<Option<FileStamp>> {
        let mut stamps = vec![file_stamp(Path::new(&self.plugin))];
        if let Some(config) = &self.config {
            stamps.push(file_stamp(config));
        }
        stamps
    }

    /// Waits until the files differ from `loaded` and have stopped changing, so that a build has
    /// finished writing them.
    async fn wait_for_change(&self, loaded: &[Option<FileStamp>]) {
        let mut previous = loaded.to_vec();
        loop {
            let current = self.file_stamps();
            let module_exists = current[0].is_some();
            if current == previous && current != loaded && module_exists {
                return;
            }
            previous = current;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    async fn load(&self, global: &Global) -> Outcome {
        let opened = global.open(&self.plugin, None).await?;
        let plugin = &opened.plugin;
        let description = &plugin.description;
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| description.name.replace('_', "-"));
        let target =
            Target::new(plugin.plugin_type(), &name).context("choose another with --name")?;
        let install = Install {
            target: &target,
            host_namespace: &global.host_namespace,
        };
        let request = Request::of(description, target.plugin_type);
        let crd = oarlock_manifests::crd::of_parent(description)?;

        if self.dry_run {
            let (resource, module) = self.compose(&install, &opened, &request, install.blank())?;
            let kinds = Snapshot::for_plugin(description);
            let rights = install.rights(&resource, plugin.finalizes(), &kinds)?;
            let objects: Vec<_> = crd
                .into_iter()
                .chain(rights)
                .chain(module)
                .chain([resource])
                .collect();
            self.output.objects(&objects);
            return Ok(true);
        }

        // Work out and check everything before the first write.
        let api = global.connect().await?;
        let old = target.get(&api).await?;
        ensure!(
            old.as_ref()
                .is_none_or(|old| old["metadata"]["deletionTimestamp"].is_null()),
            "{target} is being deleted; finish that with `oarlock unload {target}`"
        );
        let base = old.clone().unwrap_or_else(|| install.blank());
        let (resource, module) = self.compose(&install, &opened, &request, base)?;
        if let Some(crd) = &crd {
            crd::check(&api, crd).await?;
        }
        let kinds = supply::discover_kinds(&api, description, &resource).await?;
        let rights = install.rights(&resource, plugin.finalizes(), &kinds)?;
        supply::check_namespaces(&api, &rights, &global.host_namespace).await?;

        // Ask the user about any access that is not granted yet.
        let mut asked = new_access(old.as_ref(), &resource, &kinds);
        if let Some(crd) = &crd
            && crd::takes_over(&api, crd).await?
        {
            asked.push(Access {
                access: format!("change the CRD {}", crd["metadata"]["name"]),
                dangers: vec!["someone else has installed it"],
            });
        }
        self.confirm(&target, old.is_none(), &asked)?;
        if old.as_ref().is_some_and(|old| request.reselects(old)) {
            note!(
                "this version selects other parents; spec.parent.selector and watchNamespaces stay as they are until you edit them"
            );
        }

        // Write what the WasmController or WasmPolicy depends on, and then the resource itself.
        supply::prepare(&api, &global.host_namespace).await?;
        if let Some(folder) = &self.plugin_dir
            && let Some(path) = resource["spec"]["plugin"]["file"]["path"].as_str()
        {
            copy_into(folder, path, &opened.module)
                .with_context(|| format!("--plugin-dir {}", folder.display()))?;
        }
        if let Some(crd) = &crd {
            crd::apply(&api, crd).await?;
        }
        apply_all(&api, rights.iter().chain(&module)).await?;
        let stored = match &old {
            Some(old) => target.store(&api, old, &resource).await,
            None => api
                .create(&target.address().0, &resource, false)
                .await
                .map(drop)
                .map_err(Into::into),
        };
        stored.with_context(|| format!("{target} cannot be stored"))?;

        // Wait until the host serves this module.
        let digest = plugin.digest.to_string();
        target.wait_for_poll(&api, &digest).await?;
        let Some(serving) = target.follow(&api, &global.host_namespace).await? else {
            return Ok(false);
        };
        if serving["status"]["current"]["sha256"] != digest {
            say!("that is not the module that was given, sha256:{digest}");
            return Ok(false);
        }

        // Remove the access that the plugin has stopped asking for. This had to wait until the old
        // revision, which may have needed it, stopped serving.
        let mut narrowed = serving.clone();
        request.merge_into(&mut narrowed, Dropped::Removed)?;
        target.store(&api, &serving, &narrowed).await?;
        let needed = install.rights(&narrowed, plugin.finalizes(), &kinds)?;
        let changed = needed.iter().filter(|object| !rights.contains(object));
        apply_all(&api, changed).await?;
        supply::remove_parts(&api, &target, &global.host_namespace, &needed, &narrowed).await?;
        Ok(true)
    }

    /// Puts the request, the config and the module's source into `resource`. Returns it, and the
    /// ConfigMap that holds the module if one is needed.
    fn compose(
        &self,
        install: &Install<'_>,
        opened: &Opened,
        request: &Request,
        mut resource: Value,
    ) -> Result<(Value, Option<Value>)> {
        let plugin = &opened.plugin;
        let target = install.target;
        request.merge_into(&mut resource, Dropped::Kept)?;
        let spec = &mut resource["spec"];
        let (needed, field) = if target.plugin_type == PluginType::Policy {
            ("the objects that it judges", "match")
        } else {
            ("its parent kind", "parent")
        };
        ensure!(
            !spec[field].is_null(),
            "the plugin does not name {needed}; add `{field}` to what it describes, or write its {} yourself",
            target.kind()
        );

        if let Some(path) = &self.config {
            spec["config"] = files::settings(path)?.into();
        }
        // This checks the config against the plugin's schema.
        Revision::new(
            plugin.clone(),
            &spec["config"].as_object().cloned().unwrap_or_default(),
        )
        .map_err(|error| anyhow!("{error}; set it with --config"))?;

        let mut source = json!({"sha256": plugin.digest.to_string()});
        let mut module = None;
        if let Some(image) = &opened.image {
            ensure!(
                self.plugin_dir.is_none(),
                "--plugin-dir is for a file; the host pulls an image itself"
            );
            let mut oci = spec["plugin"]["oci"].take();
            oci["image"] = image.as_str().into();
            // A source that polls a tag must not be pinned to one digest.
            if !oci["pollInterval"].is_null() {
                source = json!({});
            }
            source["oci"] = oci;
        } else if self.plugin_dir.is_some() {
            source["file"] =
                json!({"path": format!("{}-{}.wasm", target.account(), plugin.digest.short())});
        } else {
            let map = match install.config_map(plugin.digest, &opened.module)? {
                PackedModule::ConfigMap(map) => map,
                PackedModule::TooBig { gzipped_size } => {
                    return Err(too_big(&self.plugin, gzipped_size));
                }
            };
            let key = ConfigMapSource::default_key();
            source["configMap"] = json!({"name": map["metadata"]["name"], "key": key});
            module = Some(map);
        }
        spec["plugin"] = source;

        Ok((resource, module))
    }

    /// Prints the access that is asked for, and fails unless the user grants it.
    fn confirm(&self, target: &Target, is_first: bool, asked: &[Access]) -> Result<()> {
        if asked.is_empty() {
            return Ok(());
        }
        note!("{target} asks{} to:", if is_first { "" } else { " also" });
        for access in asked {
            note!("{}", output::access_lines(access));
        }
        if self.yes {
            return Ok(());
        }

        ensure!(
            std::io::stdin().is_terminal(),
            "this access is not granted yet; pass --yes to grant it"
        );
        anstream::stderr().write_all(b"Grant this? [y/N] ")?;
        let answer = std::io::stdin()
            .lines()
            .next()
            .transpose()?
            .unwrap_or_default();
        ensure!(
            ["y", "yes"].contains(&&*answer.trim().to_lowercase()),
            "nothing was changed"
        );
        Ok(())
    }
}

/// A file's size and modification time.
type FileStamp = (u64, Option<SystemTime>);

fn file_stamp(path: &Path) -> Option<FileStamp> {
    let metadata = std::fs::metadata(path).ok()?;
    Some((metadata.len(), metadata.modified().ok()))
}

/// What storing `new` would allow that `old` does not.
fn new_access(old: Option<&Value>, new: &Value, kinds: &dyn View) -> Vec<Access> {
    let granted = old
        .map(|old| access(&Request::granted_by(old), kinds))
        .unwrap_or_default();
    let mut asked = access(&Request::granted_by(new), kinds);
    asked.retain(|access| !granted.contains(access));

    let required_signature =
        old.is_some_and(|old| old["spec"]["plugin"]["oci"]["publicKeys"].is_array());
    if required_signature && new["spec"]["plugin"]["oci"].is_null() {
        asked.push(Access {
            access: "run an unsigned module".into(),
            dangers: vec!["spec.plugin.oci.publicKeys is dropped"],
        });
    }
    asked
}

fn too_big(plugin: &str, size: usize) -> anyhow::Error {
    anyhow!(
        "the module is {:.1} MiB gzipped, too big for a ConfigMap (1 MiB). Publish it to a registry:\n  \
         oarlock push {plugin} REGISTRY/NAME:TAG && oarlock load oci://REGISTRY/NAME:TAG\n\
         or, for a host that runs here as `oarlock run --plugin-dir DIR`:\n  oarlock load {plugin} --plugin-dir DIR",
        size as f64 / f64::from(1 << 20)
    )
}

/// Writes to a temporary file and renames it, so that the host never sees a half-written module.
fn copy_into(folder: &Path, name: &str, module: &[u8]) -> Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))
        .tempfile_in(folder)?;
    file.write_all(module)?;
    file.persist(folder.join(name))?;
    Ok(())
}
