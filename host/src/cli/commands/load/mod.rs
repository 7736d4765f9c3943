//! `oarlock load` installs a plugin, or swaps it for another version.

mod consent;
mod dry_run;
mod parts;
mod team;
mod watch;

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, ensure};
use oarlock_core::{
    api::{ParentSpec, check_config_size},
    guest::{Guest, PluginType},
};
use oarlock_engine::Revision;
use oarlock_manifests::{
    files,
    install::{Access, AccessRequest, Draft, Dropped, Install, raise_limits, set_aggregate},
};

use self::parts::Dependencies;
use crate::{
    cli::{
        CommandResult, Global,
        context::Opened,
        flags::{endpoint, policy, source, take_over},
        install::{
            access, child_crds, crd, crd::CrdPlan, endpoints, grant::PluginGrant, kind_names,
            placement::Placement, prerequisites,
        },
        target::{Target, with_hint_for_teams},
    },
    output,
    output::Output,
};

/// Install or update a plugin with your credentials, and wait for its rollout
///
/// The command applies the parent's CRD, a service account, minimal RBAC, the module, and the WasmController or
/// WasmPolicy. The command keeps an administrator's edits to the WasmController or WasmPolicy.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock load webapp.wasm
  oarlock load oci://registry.example/team/webapp:1.2.0 --config prod.yaml --yes
  oarlock load helm.wasm --files oci://registry.example/charts/podinfo --version 6.x
  oarlock load --name podinfo
  oarlock load webapp.wasm --delegate payments
  oarlock load webapp.wasm -n payments
  oarlock load queue.wasm --endpoint broker=https://rabbit.example/api,basic=rabbit-admin
  oarlock load rules.wasm --mode warn --applies-to admission,audit
  oarlock load webapp.wasm --take-over manager=metacontroller
  oarlock load webapp.wasm --dry-run > gitops/webapp.yaml
  oarlock load webapp.wasm --dry-run --base gitops/webapp.yaml > next.yaml
  oarlock load target/wasm32-unknown-unknown/release/webapp.wasm --watch")]
pub struct Args {
    /// A .wasm file, or oci://REFERENCE [default: the plugin that --name already asks for, to grant it its access]
    #[arg(required_unless_present = "name")]
    plugin: Option<String>,
    #[command(flatten)]
    source: source::Flags,
    /// The name of the WasmController or WasmPolicy [default: the plugin's name]
    #[arg(long)]
    name: Option<String>,
    /// Let the team in this namespace ship the controller's later versions; --delegate="" ends that [default: the existing
    /// setting]
    #[arg(long, value_name = "NAMESPACE")]
    delegate: Option<String>,
    /// Ship a controller that is delegated to this namespace, with rights there alone; grants nothing
    #[arg(short, long, value_name = "NAME", conflicts_with_all = [
        "delegate", "policy-flags", "take_over", "endpoint", "aggregate", "leave_crd", "dry_run", "plugin_dir",
    ])]
    namespace: Option<String>,
    /// A file with the plugin's config; `{}` removes the config [default: the existing config]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    policy: policy::Flags,
    #[command(flatten)]
    take_over: take_over::Flags,
    #[command(flatten)]
    endpoint: endpoint::Flags,
    /// Let the built-in roles admin, edit and view use the parent kind; --aggregate=false revokes that [default:
    /// the existing setting]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    aggregate: Option<bool>,
    /// Never let the host upgrade this CRD, which the plugin brings for its children; may be repeated
    #[arg(long, value_name = "NAME")]
    leave_crd: Vec<String>,
    /// Grant the access that the plugin requests, without asking for confirmation
    #[arg(short, long)]
    yes: bool,
    /// Print the manifests instead of applying them; needs no cluster. For an update, also pass --base
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run: the previous output. The new output keeps that file's settings, and what the old revision needs
    /// during the rollout
    #[arg(long, value_name = "FILE", requires = "dry_run")]
    base: Option<PathBuf>,
    /// Load again whenever the file or the config changes
    #[arg(long, conflicts_with = "dry_run", requires = "plugin")]
    watch: bool,
    /// Copy the module into this folder instead of a ConfigMap; the folder must be the host's --plugin-dir
    #[arg(
        long,
        value_name = "DIR",
        conflicts_with = "dry_run",
        requires = "plugin"
    )]
    plugin_dir: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        ensure!(
            self.dry_run || self.output.output.is_none(),
            "--output goes with --dry-run"
        );
        match &self.plugin {
            Some(plugin) if self.watch => self.watch(global, plugin).await,
            _ => self.load(global).await,
        }
    }

    /// Opens PLUGIN, or else the plugin that the resource --name asks for, in the cluster or in --base. Also returns
    /// the name that the user has given.
    async fn open(&self, global: &Global) -> Result<(Opened, Option<String>)> {
        if let Some(plugin) = &self.plugin {
            return Ok((self.source.open(global, plugin).await?, self.name.clone()));
        }
        let name = self.name.as_deref().unwrap_or_default();
        if self.dry_run {
            let source = self.source_in_base(name)?;
            return Ok((global.open_published(&source).await?, self.name.clone()));
        }
        let api = global.connect().await?;
        let (target, stored) = Target::find(&api, name).await?;
        let stored = stored.with_context(|| format!("there is no {target}"))?;
        let opened = global.open_stored(&api, &stored).await?;
        opened.plugin.require(target.plugin_type)?;
        Ok((opened, Some(target.name.clone())))
    }

    async fn load(&self, global: &Global) -> CommandResult {
        if let Some(namespace) = &self.namespace {
            return self.ship(global, namespace).await;
        }
        let (opened, name) = self.open(global).await?;
        let plugin = &opened.plugin;
        let description = &plugin.description;
        let name = name.unwrap_or_else(|| description.name.replace('_', "-"));
        let target =
            Target::new(plugin.plugin_type(), &name).context("choose another with --name")?;
        let install = Install {
            target: &target,
            host_namespace: &global.host_namespace,
        };
        let request = AccessRequest::of(description, target.plugin_type);
        let crd = oarlock_manifests::crd::of_parent(description)?
            .filter(|_| target.plugin_type == PluginType::Reconciler);

        if self.dry_run {
            kind_names::warn_of_known_clashes(description)?;
            self.print_manifests(&install, &opened, &request, crd)?;
            return Ok(true);
        }

        // Work out and check everything before the first write.
        let api = global.connect().await?;
        let stored = target.get(&api).await.map_err(with_hint_for_teams)?;
        ensure!(
            stored.as_ref().is_none_or(|it| !it.object().deleting),
            "{target} is being deleted; finish that with `oarlock unload {target}`"
        );
        let old = stored.as_ref().map(Draft::to_load_into).transpose()?;
        let mut base = old.clone().unwrap_or_else(|| Draft::blank(&target));
        let child_crds = child_crds::plan(&api, description, &mut base, &self.leave_crd).await?;
        let (mut resource, placement) = self.compose(&install, &opened, &request, base)?;
        let higher_limits = raise_limits(&mut resource.spec, description);
        let crd_plan = match &crd {
            Some(crd) => crd::plan(&api, crd, &**plugin, &mut resource).await?,
            None => CrdPlan::default(),
        };
        let kinds = prerequisites::discover_kinds(&api, description, &resource).await?;
        let rights = install.rights(&resource, plugin.finalizes(), &kinds)?;
        prerequisites::check_namespaces(&api, &rights, &global.host_namespace).await?;
        endpoints::check(global, &api, old.as_ref(), &resource).await?;

        let take_over = &resource.spec.take_over;
        let changes_take_over =
            |old: &Draft| take_over.is_some() && old.spec.take_over != *take_over;
        match target.plugin_type {
            PluginType::Policy if resource.is_changed() => {
                consent::preview_denials(&global.reader(&api)?, &resource, plugin.clone()).await
            }
            PluginType::Reconciler if old.as_ref().is_none_or(changes_take_over) => {
                consent::preview_changes(&global.reader(&api)?, &resource, plugin.clone()).await
            }
            _ => {}
        }

        kind_names::warn_of_clashes(&api, description, old.is_none()).await?;

        // Ask the user about any access that is not granted yet.
        let mut asked = access::new_access(old.as_ref(), &resource, &kinds);
        asked.extend(higher_limits);
        asked.extend(child_crds.asked);
        if let Some(crd) = &crd
            && crd_plan.takes_over
        {
            asked.push(Access {
                access: format!("change the CRD {}", crd["metadata"]["name"]),
                dangers: vec!["someone else has installed it"],
            });
        }
        let manages_crd = |it: &Draft| it.spec.parent.as_ref().is_some_and(ParentSpec::manages_crd);
        if old.is_none() && manages_crd(&resource) {
            asked.push(Access {
                access: "update the CRD of its parent with each rollout".into(),
                dangers: Vec::new(),
            });
        }
        consent::confirm(&target, old.is_none(), &asked, self.yes)?;
        // For a controller that is already loaded, the user is told that the host now manages the CRD, and is not
        // asked. The host will make the same changes to the CRD that `load` would otherwise make without asking.
        if old.as_ref().is_some_and(|old| !manages_crd(old)) && manages_crd(&resource) {
            note!(
                "from now on the host updates the CRD with each rollout; spec.parent.manageCrd: false turns that off"
            );
        }
        if old.as_ref().is_some_and(|old| request.reselects(old)) {
            note!(
                "this version selects other parents; spec.parent.selector, annotationSelector and watchNamespaces stay as they are until you edit them"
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
        let grant = PluginGrant {
            api: &api,
            target: &target,
            host_namespace: &global.host_namespace,
            plugin: plugin.clone(),
        };
        let parts = Dependencies {
            grant: &grant,
            placement: &placement,
            module: &opened.module,
            rights: &rights,
        };
        let crds: Vec<_> = crd_plan
            .to_apply
            .iter()
            .chain(&child_crds.missing)
            .collect();
        let hand_over = self.hand_over(stored.as_ref(), &resource)?;
        hand_over.before_storing(&api, &target).await?;
        parts.store(stored.as_ref(), &resource, &crds).await?;
        hand_over.after_storing(&api, &target).await?;

        // Wait until the host serves this module.
        let digest = plugin.digest.to_string();
        target.wait_for_poll(&api, &digest).await?;
        let Some(serving) = parts.follow(&resource).await? else {
            return Ok(false);
        };
        if !target.confirm_serves(&resource, &serving)? {
            return Ok(false);
        }
        if serving.current().is_none_or(|it| it.sha256 != digest) {
            say!("that is not the module that was given, sha256:{digest}");
            return Ok(false);
        }

        // Remove the access that the plugin has stopped asking for. This had to wait until the old
        // revision, which may have needed it, stopped serving.
        let narrowed = grant.narrowed(&serving)?;
        grant.store_narrowed(&serving, &narrowed, &kinds).await?;
        if manages_crd(&narrowed)
            && let Some(crd) = crd
        {
            crd::update_names(&api, &crd).await?;
        }
        Ok(true)
    }

    /// Puts the request, the config and the module's source into `resource`. Returns it, and the
    /// place where the module must be put.
    fn compose(
        &self,
        install: &Install<'_>,
        opened: &Opened,
        request: &AccessRequest,
        mut resource: Draft,
    ) -> Result<(Draft, Placement)> {
        let plugin = &opened.plugin;
        let target = install.target;
        request.merge_into(&mut resource, Dropped::Kept)?;
        let spec = &mut resource.spec;
        let (is_named, needed, field) = if target.plugin_type == PluginType::Policy {
            (
                spec.matches.is_some(),
                "the objects that it judges",
                "match",
            )
        } else {
            (spec.parent.is_some(), "its parent kind", "parent")
        };
        ensure!(
            is_named,
            "the plugin does not name {needed}; add `{field}` to what it describes, or write its {} yourself",
            target.kind()
        );

        self.policy.set_in(spec, target.plugin_type)?;
        self.take_over.set_in(spec, target.plugin_type)?;
        self.endpoint.set_in(spec)?;
        if let Some(path) = &self.config {
            let config = files::config(path)?;
            check_config_size(&config, [&spec.config].into_iter())?;
            spec.config = config;
        }
        // This checks the config against the plugin's schema.
        let checked = Revision::new(plugin.clone(), &spec.config);
        // A team's module comes with the team's config, which the host checks.
        if self.plugin.is_some() || self.config.is_some() || spec.delegate.is_none() {
            checked.map_err(|error| anyhow!("{error}; set it with --config"))?;
        }

        let placement =
            Placement::choose(install, opened, self.plugin_dir.as_deref(), spec, false)?;
        self.set_delegate(&mut resource)?;
        self.forget_followed_tag(&mut resource);
        if let Some(is_on) = self.aggregate {
            set_aggregate(&mut resource, is_on)?;
        }
        if target.plugin_type == PluginType::Policy {
            policy::check(&resource, &plugin.description)?;
        }
        Ok((resource, placement))
    }
}
