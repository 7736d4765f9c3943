//! `oarlock load`.

use std::{
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use oarlock_core::{
    guest::{Guest, PluginType},
    model::{Snapshot, View},
};
use oarlock_engine::Revision;
use oarlock_manifests::{
    files,
    install::{Access, Dropped, Install, Request, access},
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
        if !self.watch {
            return self.load(global).await;
        }
        ensure!(
            !self.plugin.starts_with("oci://"),
            "--watch follows a file; to follow a tag, set spec.plugin.oci.pollInterval"
        );
        let stamp = || {
            let files = [Path::new(&self.plugin)]
                .into_iter()
                .chain(self.config.as_deref());
            files
                .map(|file| {
                    std::fs::metadata(file)
                        .ok()
                        .map(|it| (it.len(), it.modified().ok()))
                })
                .collect::<Vec<_>>()
        };
        loop {
            let loaded = stamp();
            let changed = async {
                // Until it has changed and then stood still, so that a build has finished writing.
                let mut last = loaded.clone();
                while std::mem::replace(&mut last, stamp()) != last
                    || last == loaded
                    || last[0].is_none()
                {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            };
            let load = async {
                self.load(global).await.inspect_err(output::error).ok();
                note!("watching {}", self.plugin);
                std::future::pending::<()>().await;
            };
            tokio::select! { () = changed => {}, () = load => {} }
        }
    }

    async fn load(&self, global: &Global) -> Outcome {
        let opened = global.open(&self.plugin, None).await?;
        let (plugin, description) = (&opened.plugin, &opened.plugin.description);
        let name = self
            .name
            .clone()
            .unwrap_or_else(|| description.name.replace('_', "-"));
        let target =
            Target::new(plugin.plugin_type(), &name).context("choose another with --name")?;
        let (install, request) = (
            Install {
                target: &target,
                host_namespace: &global.host_namespace,
            },
            Request::of(description, target.plugin_type),
        );
        let crd = oarlock_manifests::crd::of_parent(description)?;

        if self.dry_run {
            let (resource, module) = self.compose(&install, &opened, &request, install.blank())?;
            let rights = install.rights(
                &resource,
                plugin.finalizes(),
                &Snapshot::knowing(description),
            )?;
            self.output.objects(
                &crd.into_iter()
                    .chain(rights)
                    .chain(module)
                    .chain([resource])
                    .collect::<Vec<_>>(),
            );
            return Ok(true);
        }

        let api = global.connect().await?;
        let old = target.get(&api).await?;
        ensure!(
            old.as_ref()
                .is_none_or(|old| old["metadata"]["deletionTimestamp"].is_null()),
            "{target} is being deleted; finish that with `oarlock unload {target}`"
        );
        let (resource, module) = self.compose(
            &install,
            &opened,
            &request,
            old.clone().unwrap_or_else(|| install.blank()),
        )?;
        if let Some(crd) = &crd {
            crd::check(&api, crd).await?;
        }
        let kinds = supply::discover_kinds(&api, description, &resource).await?;
        let rights = install.rights(&resource, plugin.finalizes(), &kinds)?;
        supply::check_namespaces(&api, &rights, &global.host_namespace).await?;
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

        supply::prepare(&api, &global.host_namespace).await?;
        if let Some((folder, path)) = self
            .plugin_dir
            .as_ref()
            .zip(resource["spec"]["plugin"]["file"]["path"].as_str())
        {
            copy_into(folder, path, &opened.module)
                .with_context(|| format!("--plugin-dir {}", folder.display()))?;
        }
        if let Some(crd) = &crd {
            crd::apply(&api, crd).await?;
        }
        apply_all(&api, rights.iter().chain(&module)).await?;
        match &old {
            Some(old) => target.store(&api, old, &resource).await,
            None => api
                .create(&target.address().0, &resource, false)
                .await
                .map(drop)
                .map_err(Into::into),
        }
        .with_context(|| format!("{target} cannot be stored"))?;
        let digest = plugin.digest.to_string();
        target.wait_for_poll(&api, &digest).await?;
        let Some(serving) = target.follow(&api, &global.host_namespace).await? else {
            return Ok(false);
        };
        if serving["status"]["current"]["sha256"] != digest {
            say!("that is not the module that was given, sha256:{digest}");
            return Ok(false);
        }

        // Only now does no revision need what the plugin has stopped asking for.
        let mut narrowed = serving.clone();
        request.merge_into(&mut narrowed, Dropped::Removed)?;
        target.store(&api, &serving, &narrowed).await?;
        let needed = install.rights(&narrowed, plugin.finalizes(), &kinds)?;
        apply_all(
            &api,
            needed.iter().filter(|object| !rights.contains(object)),
        )
        .await?;
        supply::remove_parts(&api, &target, &global.host_namespace, &needed, &narrowed).await?;
        Ok(true)
    }

    /// The resource as it is to be stored, and the ConfigMap of its module if it has one.
    fn compose(
        &self,
        install: &Install<'_>,
        opened: &Opened,
        request: &Request,
        mut resource: Value,
    ) -> Result<(Value, Option<Value>)> {
        let (plugin, target) = (&opened.plugin, install.target);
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
        Revision::new(
            plugin.clone(),
            &spec["config"].as_object().cloned().unwrap_or_default(),
        )
        .map_err(|error| anyhow!("{error}; set it with --config"))?;

        let (mut source, mut module) = (json!({"sha256": plugin.digest.to_string()}), None);
        if let Some(image) = &opened.image {
            ensure!(
                self.plugin_dir.is_none(),
                "--plugin-dir is for a file; the host pulls an image itself"
            );
            let mut oci = spec["plugin"]["oci"].take();
            oci["image"] = image.as_str().into();
            // A pinned module could not follow its tag.
            source = if oci["pollInterval"].is_null() {
                source
            } else {
                json!({})
            };
            source["oci"] = oci;
        } else if self.plugin_dir.is_some() {
            source["file"] =
                json!({"path": format!("{}-{}.wasm", target.account(), plugin.digest.short())});
        } else {
            let map = install
                .config_map(plugin.digest, &opened.module)?
                .map_err(|size| too_big(&self.plugin, size))?;
            source["configMap"] = json!({"name": map["metadata"]["name"], "key": oarlock_core::api::ConfigMapSource::default_key()});
            module = Some(map);
        }
        spec["plugin"] = source;

        Ok((resource, module))
    }

    fn confirm(&self, target: &Target, is_first: bool, asked: &[Access]) -> Result<()> {
        if asked.is_empty() {
            return Ok(());
        }
        note!("{target} asks{} to:", if is_first { "" } else { " also" });
        asked
            .iter()
            .for_each(|access| note!("{}", output::access_lines(access)));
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

/// What storing `new` would allow that `old` does not.
fn new_access(old: Option<&Value>, new: &Value, kinds: &dyn View) -> Vec<Access> {
    let granted = old
        .map(|old| access(&Request::granted_by(old), kinds))
        .unwrap_or_default();
    let mut asked = access(&Request::granted_by(new), kinds);
    asked.retain(|access| !granted.contains(access));
    if old.is_some_and(|old| old["spec"]["plugin"]["oci"]["publicKeys"].is_array())
        && new["spec"]["plugin"]["oci"].is_null()
    {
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

/// The host never sees it half-written.
fn copy_into(folder: &Path, name: &str, module: &[u8]) -> Result<()> {
    let mut file = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o644))
        .tempfile_in(folder)?;
    file.write_all(module)?;
    file.persist(folder.join(name))?;
    Ok(())
}
