//! `oarlock load` installs a plugin, or swaps it for another version.

use std::{
    io::{IsTerminal, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, anyhow, ensure};
use oarlock_core::{
    api::{Denied, PolicySpec},
    guest::{Guest, PluginType},
    model::View,
};
use oarlock_engine::{Revision, policy_rehearsal::Change};
use oarlock_kube::Api;
use oarlock_manifests::{
    description::{child_crds, own_kinds},
    files,
    install::{
        Access, Dropped, Install, Request, access,
        gitops::{self, Base},
        raise_limits,
    },
};
use serde_json::{Value, json};

use super::{
    Global, Outcome,
    apply::apply_all,
    context::Opened,
    crd::{self, CrdPlan},
    grant::PluginGrant,
    output::{self, Output},
    placement::Placement,
    policy, supply,
    target::{MANAGER, Target},
};

use crate::operator::live::Extent;

/// Install a plugin or swap it, with your credentials, and wait until it serves
///
/// It applies the parent's CRD, a service account, the least RBAC, the module, and the WasmController
/// or WasmPolicy. Settings that an administrator has made there stay.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock load webapp.wasm
  oarlock load oci://registry.example/team/webapp:1.2.0 --config prod.yaml --yes
  oarlock load rules.wasm --mode warn --applies-to admission,audit
  oarlock load webapp.wasm --dry-run > gitops/webapp.yaml
  oarlock load webapp.wasm --dry-run --base gitops/webapp.yaml > next.yaml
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
    #[command(flatten)]
    policy: policy::Flags,
    /// Grant the access that the plugin asks for, without a question
    #[arg(short, long)]
    yes: bool,
    /// Print what a first load would apply; needs no cluster
    #[arg(long)]
    dry_run: bool,
    /// The last output of --dry-run, from which to print the next one that is safe to commit
    #[arg(long, value_name = "FILE", requires = "dry_run")]
    base: Option<PathBuf>,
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
        let crd = oarlock_manifests::crd::of_parent(description)?
            .filter(|_| target.plugin_type == PluginType::Reconciler);

        if self.dry_run {
            self.output
                .objects(&self.manifests(&install, &opened, &request, crd)?);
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
        let (mut resource, placement) = self.compose(&install, &opened, &request, base)?;
        let higher_limits = raise_limits(&mut resource, description);
        let missing_crds = crd::missing(&api, child_crds(description)?).await?;
        let crd_plan = match &crd {
            Some(crd) => crd::plan(&api, crd, plugin.converts(), &mut resource).await?,
            None => CrdPlan::default(),
        };
        let kinds = supply::discover_kinds(&api, description, &resource).await?;
        let rights = install.rights(&resource, plugin.finalizes(), &kinds)?;
        supply::check_namespaces(&api, &rights, &global.host_namespace).await?;

        if target.plugin_type == PluginType::Policy && old.as_ref() != Some(&resource) {
            foretell(global, &api, &resource, plugin.clone()).await;
        }

        // Ask the user about any access that is not granted yet.
        let mut asked = new_access(old.as_ref(), &resource, &kinds);
        asked.extend(higher_limits);
        asked.extend(crd::creation_of(&missing_crds));
        if let Some(crd) = &crd
            && crd_plan.takes_over
        {
            asked.push(Access {
                access: format!("change the CRD {}", crd["metadata"]["name"]),
                dangers: vec!["someone else has installed it"],
            });
        }
        let manages_crd = |it: &Value| it["spec"]["parent"]["manageCrd"] == true;
        if old.is_none() && manages_crd(&resource) {
            asked.push(Access {
                access: "update the CRD of its parent with each rollout".into(),
                dangers: Vec::new(),
            });
        }
        self.confirm(&target, old.is_none(), &asked)?;
        // This is no question, since `load` has always changed a loaded plugin's CRD without one.
        if old.as_ref().is_some_and(|old| !manages_crd(old)) && manages_crd(&resource) {
            note!(
                "from now on the host updates the CRD with each rollout; spec.parent.manageCrd: false turns that off"
            );
        }
        if old.as_ref().is_some_and(|old| request.reselects(old)) {
            note!(
                "this version selects other parents; spec.parent.selector and watchNamespaces stay as they are until you edit them"
            );
        }

        if old
            .as_ref()
            .is_some_and(|old| request.has_overridden_rules(old))
        {
            output::warn(
                "this version judges other objects; spec.match.rules stay as they were edited, and `oarlock inspect` shows the plugin's",
            );
        }

        // Write what the WasmController or WasmPolicy depends on, and then the resource itself.
        supply::prepare(&api, &global.host_namespace).await?;
        placement.store(&api, &opened.module).await?;
        for crd in crd_plan.to_apply.iter().chain(&missing_crds) {
            crd::apply(&api, crd).await?;
        }
        apply_all(&api, &rights).await?;
        let stored = match &old {
            Some(old) => target.store(&api, old, &resource).await,
            None => api
                .create_as(&target.address().0, &resource, MANAGER)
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
        let grant = PluginGrant {
            api: &api,
            target: &target,
            host_namespace: &global.host_namespace,
            plugin: plugin.clone(),
        };
        grant
            .store_narrowed(&serving, &grant.narrowed(&serving)?, &kinds)
            .await?;
        if let Some(crd) = crd.filter(|_| manages_crd(&serving)) {
            crd::update_names(&api, &crd).await?;
        }
        Ok(true)
    }

    /// The objects that --dry-run prints. With a base that has another revision, they keep all that the
    /// base's revision needs. With one that has this revision, its rollout is taken to be over.
    fn manifests(
        &self,
        install: &Install<'_>,
        opened: &Opened,
        request: &Request,
        crd: Option<Value>,
    ) -> Result<Vec<Value>> {
        let plugin = &opened.plugin;
        let base = self
            .base
            .as_ref()
            .map(|path| Base::read(path, install.target))
            .transpose()?;
        let before = base
            .as_ref()
            .map_or_else(|| install.blank(), |base| base.resource.clone());
        let (mut resource, placement) = self.compose(install, opened, request, before.clone())?;
        raise_limits(&mut resource, &plugin.description);
        let is_pending = ["plugin", "config"]
            .iter()
            .any(|it| resource["spec"][it] != before["spec"][it]);
        if !is_pending {
            request.narrow(&mut resource)?;
            if resource["spec"] != before["spec"] && before["spec"]["rollout"]["allowPins"] == true
            {
                output::warn(
                    "this narrows the grant, which parents that are pinned to earlier revisions may still need",
                );
            }
        }

        let mut objects = Vec::new();
        if let Some(own) = crd {
            let parent = &mut resource["spec"]["parent"];
            let is_managed = parent["manageCrd"]
                .as_bool()
                .unwrap_or(parent["role"] != "Decorate");
            if is_managed {
                parent["manageCrd"] = true.into();
            }
            let base_crd = base.as_ref().and_then(|base| base.counterpart(&own));
            let mut crd = gitops::crd_to_print(&own, base_crd, plugin.converts(), is_pending)?;
            gitops::protect(&mut crd, is_managed);
            objects.push(crd);
        }

        for mut crd in child_crds(&plugin.description)? {
            gitops::protect(&mut crd, true);
            objects.push(
                base.as_ref()
                    .and_then(|base| base.counterpart(&crd))
                    .cloned()
                    .unwrap_or(crd),
            );
        }

        // The host may still have to prune children of the kinds that have just left the grant.
        let mut as_stored = resource.clone();
        if before["spec"]["children"].is_array() {
            as_stored["status"] = json!({"childKinds": before["spec"]["children"]});
        }
        let kinds = own_kinds(&plugin.description)?;
        objects.extend(install.rights(&as_stored, plugin.finalizes(), &kinds)?);

        let config_maps = placement.config_maps();
        if let Some(base) = base.as_ref().filter(|_| is_pending) {
            let is_other = |old: &&Value| {
                let name = &old["metadata"]["name"];
                config_maps
                    .iter()
                    .all(|new| new["metadata"]["name"] != *name)
            };
            objects.extend(base.modules(install.target).filter(is_other).cloned());
        }
        objects.extend(config_maps);
        objects.push(resource);
        Ok(objects)
    }

    /// Puts the request, the config and the module's source into `resource`. Returns it, and the
    /// place where the module must be put.
    fn compose(
        &self,
        install: &Install<'_>,
        opened: &Opened,
        request: &Request,
        mut resource: Value,
    ) -> Result<(Value, Placement)> {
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

        self.policy.set_in(spec, target.plugin_type)?;
        if let Some(path) = &self.config {
            spec["config"] = files::settings(path)?.into();
        }
        // This checks the config against the plugin's schema.
        Revision::new(
            plugin.clone(),
            &spec["config"].as_object().cloned().unwrap_or_default(),
        )
        .map_err(|error| anyhow!("{error}; set it with --config"))?;

        let placement = Placement::choose(install, opened, self.plugin_dir.as_deref(), spec)?;
        Ok((resource, placement))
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

/// Says how much a policy would deny that passes today. It is only advice, so it cannot fail.
async fn foretell(global: &Global, api: &Api, resource: &Value, plugin: Arc<dyn Guest>) {
    let mut denied = Denied::default();
    let count = |change: Change| change.add_to(&mut denied);
    match policy::rehearse(global, api, resource, plugin, Extent::Denials, count).await {
        Ok(()) if denied == Denied::default() => note!("it would deny nothing that passes today"),
        Ok(()) => output::warn(format!("{}; `oarlock diff` names them", denied.describe())),
        Err(error) => output::warn(format!("what it would deny is not known: {error:#}")),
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
    let mut before = old.map(Request::granted_by).unwrap_or_default();
    let after = Request::granted_by(new);
    // Another version of the parent kind holds the same objects.
    if let Some((before, after)) = before.parent.as_mut().zip(after.parent.as_ref()) {
        before.api_version = after.api_version.clone();
    }
    let granted = access(&before, kinds);
    let mut asked = access(&after, kinds);
    asked.retain(|access| !granted.contains(access));

    let lists = |resource: &Value| {
        let spec = serde_json::from_value::<PolicySpec>(resource["spec"].clone());
        spec.is_ok_and(|spec| spec.lists_objects())
    };
    if lists(new) && !old.is_some_and(lists) {
        asked.push(Access {
            access: "list the objects that it judges, cluster-wide".into(),
            dangers: Vec::new(),
        });
    }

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
