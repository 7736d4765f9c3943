//! `oarlock diff` rehearses a plugin on what is live, and prints what would change.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, bail, ensure};
use oarlock_core::{api::PreviewSpec, guest::PluginType};
use oarlock_kube::{Api, ApiError};
use oarlock_live::Extent;
use oarlock_manifests::{
    files,
    install::{Access, AccessRequest, Draft, Dropped, raise_limits},
};
use oarlock_sandbox::Plugin;

use crate::{
    cli::{
        CommandResult, Global,
        flags::{endpoint, policy, source, take_over},
        install::{access::new_access, child_crds, crd, prerequisites::look_up_kinds},
        server_preview::ServerPreview,
        target::Target,
    },
    preview,
    preview::{PageOutput, Preview, PreviewOptions, VerdictGroups},
};

/// Show what a plugin would change, and whether its rollout would be held; writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock diff webapp target/wasm32-unknown-unknown/release/webapp.wasm
  oarlock diff webapp oci://registry.example/team/webapp:next -o json
  oarlock diff webapp webapp.wasm -o markdown > comment.md
  oarlock diff webapp webapp.wasm --server -n payments
  oarlock diff certificates certificate.wasm --at 2030-01-01T00:00:00Z
  oarlock diff podinfo helm.wasm --files oci://registry.example/charts/podinfo --version 7.x
  oarlock diff controller/webapp webapp.wasm --take-over manager=metacontroller
  oarlock diff policy/rules rules.wasm --mode enforce --applies-to children,admission")]
pub struct Args {
    /// controller/NAME, policy/NAME or NAME
    name: String,
    /// A .wasm file, or oci://REFERENCE [default: the plugin that NAME already asks for, such as one that is held]
    plugin: Option<String>,
    #[command(flatten)]
    source: source::Flags,
    /// A file with the plugin's config; `{}` removes the config [default: the existing config]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    policy: policy::Flags,
    #[command(flatten)]
    take_over: take_over::Flags,
    #[command(flatten)]
    endpoint: endpoint::Flags,
    /// Leave out the upgrade of this CRD, as `load` would with the same flag; may be repeated
    #[arg(long, value_name = "NAME")]
    leave_crd: Vec<String>,
    /// For a controller: rehearse as if this were the time, such as 2026-01-01T00:00:00Z [default: the present]
    #[arg(long, value_name = "TIME")]
    at: Option<String>,
    /// Have the host rehearse it, for a delegated controller; needs only the rights to create and to get a WasmPreview
    #[arg(long, conflicts_with_all = ["policy-flags", "take_over", "endpoint", "leave_crd"])]
    server: bool,
    /// The namespace that the controller is delegated to; implies --server [default: the controller's, if you may read that,
    /// or else that of the kubeconfig context]
    #[arg(short, long, value_name = "NAME", conflicts_with_all = ["policy-flags", "take_over", "endpoint", "leave_crd"])]
    namespace: Option<String>,
    #[command(flatten)]
    output: PageOutput,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let at = self
            .at
            .as_deref()
            .map(oarlock_cases::parse_time)
            .transpose()?;
        if self.server || self.namespace.is_some() {
            return self.on_server(global).await;
        }
        let mut given = None;
        if let Some(plugin) = &self.plugin {
            given = Some(self.source.open(global, plugin).await?);
        }
        let api = global.connect().await?;
        let (target, stored) = Target::find(&api, &self.name).await?;
        let plugin = match (given, &stored) {
            (Some(opened), _) => opened.plugin,
            (None, Some(stored)) => global.open_stored(&api, stored).await?.plugin,
            (None, None) => bail!("there is no {target}, so name a PLUGIN"),
        };
        plugin.require(target.plugin_type).with_context(|| {
            let name = self.plugin.as_deref().unwrap_or("its plugin");
            format!("{name} cannot be loaded")
        })?;
        let mut resource = stored
            .as_ref()
            .map_or_else(|| Ok(unloaded(&target)), Draft::with_config_of)?;
        self.take_over
            .set_in(&mut resource.spec, target.plugin_type)?;
        if let Some(path) = &self.config {
            resource.spec.config = files::config(path)?;
        }
        if target.plugin_type == PluginType::Policy {
            ensure!(at.is_none(), "--at is for a controller");
            self.of_policy(global, &api, resource, plugin).await
        } else {
            self.policy.set_in(&mut resource.spec, target.plugin_type)?;
            self.of_controller(global, &api, resource, plugin, at).await
        }
    }

    async fn on_server(self, global: &Global) -> CommandResult {
        let (api, mut namespace) = global.connect_with_namespace().await?;
        if let Some(given) = &self.namespace {
            namespace = given.clone();
        } else if let Ok((target, Some(stored))) = Target::find(&api, &self.name).await {
            namespace = stored
                .team()
                .with_context(|| {
                    format!("--server is for a delegated controller, and {target} is none")
                })?
                .into();
        }
        let spec = PreviewSpec {
            controller: Target::of_team(&self.name, &namespace)?.name.clone(),
            config: self.config.as_deref().map(files::config).transpose()?,
            at: self.at,
            ..PreviewSpec::default()
        };
        let preview = ServerPreview {
            api: &api,
            namespace: &namespace,
            spec,
            output: &self.output,
        };
        let Some(plugin) = &self.plugin else {
            return preview.of_requested().await;
        };
        match self.source.sources(plugin)? {
            (Some(image), files) => preview.of_image(image, files).await,
            (None, files) => {
                preview
                    .of_file(&global.read_module(plugin).await?, files)
                    .await
            }
        }
    }

    async fn of_policy(
        self,
        global: &Global,
        api: &Api,
        mut resource: Draft,
        plugin: Arc<Plugin>,
    ) -> CommandResult {
        let before = resource.clone();
        AccessRequest::of(&plugin.description, PluginType::Policy)
            .merge_into(&mut resource, Dropped::Kept)?;
        let higher_limits = raise_limits(&mut resource.spec, &plugin.description);
        ensure!(
            resource.spec.matches.is_some(),
            "the plugin does not name the objects that it judges; add `match` to what it describes"
        );

        self.policy.set_in(&mut resource.spec, PluginType::Policy)?;
        policy::check(&resource, &plugin.description)?;

        let mut groups = VerdictGroups::default();
        groups.asked = asked_for(api, &plugin, &before, &resource, higher_limits).await?;
        let add = |change| groups.add(change);
        preview::rehearse_policy(&global.reader(api)?, &resource, plugin, Extent::All, add).await?;
        let (page, report) = groups.shown(&groups.outlook(&resource.policy()?.spec));
        self.output.print(&page, &report);
        Ok(groups.is_empty())
    }

    async fn of_controller(
        self,
        global: &Global,
        api: &Api,
        mut resource: Draft,
        plugin: Arc<Plugin>,
        at: Option<jiff::Timestamp>,
    ) -> CommandResult {
        // Rehearse under the grant that `oarlock load` would store.
        let before = resource.clone();
        let planned =
            child_crds::plan(api, &plugin.description, &mut resource, &self.leave_crd).await;
        let child_crds = match planned {
            // The preview names each CRD that this user may not read.
            Err(error)
                if error
                    .downcast_ref::<ApiError>()
                    .is_some_and(|it| it.code == 403) =>
            {
                Default::default()
            }
            planned => planned?,
        };
        AccessRequest::of(&plugin.description, PluginType::Reconciler)
            .merge_into(&mut resource, Dropped::Kept)?;
        let higher_limits = raise_limits(&mut resource.spec, &plugin.description);
        self.endpoint.set_in(&mut resource.spec)?;
        if resource.spec.parent.is_none() {
            plugin.description.required_parent()?;
        }
        let more = higher_limits.into_iter().chain(child_crds.asked);
        let asked = asked_for(api, &plugin, &before, &resource, more).await?;
        let mut crd_error = None;
        if let Some(own) = oarlock_manifests::crd::of_parent(&plugin.description)?
            && let Err(error) = crd::plan(api, &own, &*plugin, &mut resource).await
        {
            crd_error = Some((own, error));
        }

        let options = PreviewOptions {
            at,
            is_granted: asked.is_empty() && resource.metadata.uid.is_some(),
        };
        let mut preview = Preview::of(&global.reader(api)?, &resource, plugin, options).await?;
        preview.asked = asked;
        if let Some((crd, error)) = crd_error {
            // A request may fail only because this user may do less than one who loads.
            match error
                .downcast_ref::<ApiError>()
                .filter(|it| !it.is_permanent())
            {
                Some(cause) => preview
                    .unknown
                    .push(format!("the parent's CRD could not be checked: {cause}")),
                None => preview.add_refusal(&crd, &error),
            }
        }
        self.output.print(&preview.page(), &preview.to_json());
        Ok(preview.is_empty())
    }
}

/// The access that `load` would ask to add to a resource that exists, together with `more`.
async fn asked_for(
    api: &Api,
    plugin: &Plugin,
    before: &Draft,
    after: &Draft,
    more: impl IntoIterator<Item = Access>,
) -> anyhow::Result<Vec<Access>> {
    if before.metadata.uid.is_none() {
        return Ok(Vec::new());
    }
    let (kinds, _) = look_up_kinds(api, &plugin.description, after).await?;
    Ok(new_access(Some(before), after, &kinds)
        .into_iter()
        .chain(more)
        .collect())
}

/// A blank resource for a plugin that is not loaded yet. A policy gets both places where it could deny something:
/// children and admission.
fn unloaded(target: &Target) -> Draft {
    let mut blank = Draft::blank(target);
    blank.spec.plugin = Some(Default::default());
    if target.plugin_type == PluginType::Policy {
        blank.spec.applies_to = vec![
            oarlock_core::api::AppliesTo::Children,
            oarlock_core::api::AppliesTo::Admission,
        ];
    }
    blank
}
