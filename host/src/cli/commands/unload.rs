//! `oarlock unload` deletes a WasmController or WasmPolicy, and what `load` made for it.

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    guest::PluginType,
    model::{Managed, Namespaces, Object, marks, text},
};
use oarlock_kube::{Api, Patch, Resource};
use oarlock_live::{HostWatch, Liveness};
use oarlock_manifests::{
    crd::versions,
    install::{AccessRequest, Draft},
};
use oarlock_modules::copies;
use serde_json::json;

use crate::{
    cli::{
        CommandResult, Global,
        follow::POLL,
        install::{endpoints::list_records, grant::PluginGrant, prerequisites::prune_installed},
        target::{MANAGER, Target},
    },
    operator::{
        controller::{
            crd::removal::{converted_crd, remove_converter},
            sweep::{release_controller, sweep},
        },
        webhook,
    },
    output::{spinner, warn},
};

/// Remove a plugin with its RBAC and modules; its CRD, parents and children stay
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock unload webapp
  oarlock unload policy/pod-security --force")]
pub struct Args {
    /// controller/NAME, policy/NAME or NAME
    name: String,
    /// Do the host's clean-up, such as removing finalizers, with your credentials; needs no running host
    #[arg(long)]
    force: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let api = global.connect().await?;
        let (target, resource) = Target::find(&api, &self.name).await?;
        let mut last_version = None;
        let mut had_webhooks = false;
        if let Some(resource) = &resource {
            last_version = version_to_keep(&api, &target, resource).await?;
            self.delete(&api, &target, resource, &global.host_namespace)
                .await?;
        } else if self.force && target.plugin_type == PluginType::Policy {
            // The policy may have been deleted while no host ran to remove its webhooks.
            had_webhooks = remove_webhooks(&api, &target.name).await?;
        }
        if let Some(namespace) = resource.as_ref().and_then(Managed::team) {
            let (rollouts, key) = Target::of_team(&target.name, namespace)?.address();
            if let Err(error) = api.delete(&rollouts, &key, None).await {
                warn(format!("{key} stays: {error}"));
            }
            let prune = async {
                anyhow::Ok(
                    copies::prune_team(
                        &api,
                        namespace,
                        &oarlock_live::managed::rollouts(&api, namespace).await?,
                        resource.as_ref(),
                    )
                    .await?,
                )
            };
            if let Err(error) = prune.await {
                warn(format!("its modules stay in {namespace}: {error:#}"));
            }
        }
        // The RBAC goes last, because the host needs it to take its finalizer off the parents.
        let removed = prune_installed(&api, &target, &global.host_namespace, &[], None).await?;
        if let Some(again) = target.get(&api).await? {
            self.restore_rights(global, &api, &target, &again).await;
            bail!("{target} was deleted, but someone else has loaded it again, and that stays");
        }
        ensure!(
            resource.is_some() || had_webhooks || removed > 0,
            "{target} is not loaded"
        );
        if let Err(error) =
            copies::list_and_prune(&api, &global.host_namespace, resource.as_ref()).await
        {
            warn(format!(
                "the copies of its modules are left for a host to delete: {error}"
            ));
        }
        if let Some(version) = last_version {
            note!("with its converter gone, the parents are served only as {version}");
        }
        if target.plugin_type == PluginType::Policy {
            say!("{target} is unloaded");
        } else {
            say!("{target} is unloaded; its CRD, parents and children stay");
            note_records(global, &api, &target.name).await;
        }
        Ok(true)
    }

    /// Restores the RBAC that this command has just deleted, after someone else has loaded `resource` again.
    async fn restore_rights(
        &self,
        global: &Global,
        api: &Api,
        target: &Target,
        resource: &Managed,
    ) {
        let Some((current, draft)) = resource.current().zip(Draft::of(resource).ok()) else {
            // No revision serves yet, so the other `load` is still waiting, and restores the RBAC itself.
            return;
        };
        let restore = async {
            let grant = PluginGrant::of_revision(global, api, target, current).await?;
            grant.restore_rights(&draft).await
        };
        if AccessRequest::is_recorded_in(&draft)
            && let Err(error) = restore.await
        {
            warn(format!("if it lacks its RBAC, load it again: {error:#}"));
        }
    }

    /// Deletes the resource and waits for the host to clean up after it. With --force, this command
    /// does the cleaning up itself.
    async fn delete(
        &self,
        api: &Api,
        target: &Target,
        resource: &Managed,
        host_namespace: &str,
    ) -> Result<()> {
        let _spinner = spinner(&format!("unloading {target}"));
        let mut host = HostWatch::new(api, host_namespace, resource.shard());
        let no_host = || {
            format!("no host is running to release what {target} holds; start one, or pass --force")
        };

        // If a host has to clean up, make sure that one is running before anything is deleted.
        let is_webhook = resource.may_have_webhook();
        let needs_host = is_webhook || resource.object().has_finalizer(marks::RELEASE_PARENTS);
        if needs_host && !self.force {
            loop {
                match host.look().await {
                    Liveness::Renewing => break,
                    Liveness::Stopped => bail!(no_host()),
                    Liveness::Held | Liveness::Vacant => tokio::time::sleep(POLL).await,
                }
            }
        }

        let (kind, key) = target.address();
        if let Some(live) = target.get(api).await? {
            target.check_unchanged(Some(resource), Some(&live))?;
        }
        let uid = &resource.object().uid;
        // The object is returned if a finalizer still keeps it.
        let lingering = api.delete_if(&kind, &key, json!({"uid": uid})).await?;
        let lingering = lingering.map(Object::parse).transpose()?;
        if self.force
            && let Managed::Controller(stored) = resource
        {
            let controller = stored.resource.clone()?;
            remove_converter(api, &controller).await?;
            sweep(api, &controller, &Namespaces::none())
                .await
                .context("its parents cannot be released")?;
            release_controller(
                api,
                lingering.clone().unwrap_or_else(|| stored.object.clone()),
            )
            .await?;
        }
        if self.force && is_webhook {
            remove_webhooks(api, &target.name).await?;
        }
        if self.force {
            return Ok(());
        }

        let mut lingering = lingering
            .as_ref()
            .map(Managed::parse_for_display)
            .transpose()?;
        while let Some(resource) = lingering {
            if let Some(obstacle) = resource.obstacle()
                && obstacle.stalled
                && obstacle.reason == "ReleaseFailed"
            {
                bail!("{}", obstacle.message);
            }
            ensure!(host.look().await != Liveness::Stopped, no_host());
            tokio::time::sleep(POLL).await;
            lingering = target.get(api).await?.filter(|it| it.object().uid == *uid);
        }
        Ok(())
    }
}

/// If the parents' CRD calls this controller's converter, returns the one version that will be left.
/// Fails while some parent may be stored in another, since that could then never be read again.
async fn version_to_keep(api: &Api, target: &Target, resource: &Managed) -> Result<Option<String>> {
    let Some(controller) = resource.controller() else {
        return Ok(None);
    };
    let Some(crd) = converted_crd(api, controller).await? else {
        return Ok(None);
    };
    ensure!(
        !versions::has_old_stored(&crd),
        "{target} is not unloaded, since some of its parents are stored in a version that needs its converter; \
         let a host finish rewriting them, which `oarlock rollout status {}` waits for",
        target.name
    );
    Ok(versions::storage(&crd))
}

/// Removes a policy's webhooks, and returns whether it had any. Otherwise the API server would keep
/// calling a host that is gone.
async fn remove_webhooks(api: &Api, policy: &str) -> Result<bool> {
    let mut had_any = false;
    for (kind, purposes) in webhook::KINDS {
        let resource = Resource::known(webhook::API_VERSION, kind, false);
        let key = resource.key("", webhook::NAME);
        let Some(live) = api.get(&resource, &key).await? else {
            continue;
        };
        let hooks = live["webhooks"].as_array().into_iter().flatten();
        let (own, others): (Vec<_>, Vec<_>) = hooks.partition(|hook| {
            purposes
                .iter()
                .any(|it| hook["name"] == it.webhook_name(policy))
        });
        if own.is_empty() {
            continue;
        }
        had_any = true;
        let patch = json!({
            "metadata": {"resourceVersion": live["metadata"]["resourceVersion"]},
            "webhooks": others,
        });
        match api
            .patch(&resource, &key, MANAGER, Patch::Merge(&patch))
            .await
        {
            // A conflict means that a host is running after all, and it will remove them.
            Err(error) if error.is_conflict() => {}
            other => drop(other?),
        }
    }
    Ok(had_any)
}

/// Says what a parent would leave behind if it were deleted now.
async fn note_records(global: &Global, api: &Api, controller: &str) {
    let mut counts = Vec::new();
    for (kind, one, many) in [
        ("External", "external", "externals"),
        ("Patch", "patch", "patches"),
    ] {
        let count = list_records(global, api, kind, controller).await.len();
        counts.extend((count > 0).then(|| text::count(count, one, many)));
    }
    if !counts.is_empty() {
        warn(format!(
            "its parents have {}, which deleting a parent no longer undoes unless you load it again first",
            counts.join(" and ")
        ));
    }
}
