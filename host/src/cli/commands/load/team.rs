//! `load` and delegated controllers: a team ships through its WasmRollout, and an administrator's load hands its module
//! and its config over to that.

use anyhow::{Context, Result, anyhow, ensure};
use oarlock_core::{
    api::{Delegate, PluginSource, check_config_size},
    guest::PluginType,
    model::{Managed, marks, text},
    timers::timers,
};
use oarlock_engine::Revision;
use oarlock_kube::Api;
use oarlock_live::managed;
use oarlock_manifests::{
    files,
    install::{Draft, Install},
};
use oarlock_modules::copies;
use serde_json::{Map, Value};
use tokio::time::Instant;

use super::Args;
use crate::{
    cli::{CommandResult, Global, follow::POLL, install::placement::Placement, target::Target},
    output::warn,
};

impl Args {
    /// `load -n`. The host decides whether the controller may have the module.
    pub(super) async fn ship(&self, global: &Global, namespace: &str) -> CommandResult {
        let mut opened = None;
        if let Some(plugin) = &self.plugin {
            let given = self.source.open(global, plugin).await?;
            given
                .plugin
                .require(PluginType::Reconciler)
                .context("only a controller can be delegated")?;
            opened = Some(given);
        }
        let own_name = opened
            .as_ref()
            .map(|it| it.plugin.description.name.replace('_', "-"));
        let name = self.name.clone().or(own_name).unwrap_or_default();
        let api = global.connect().await?;
        let (target, stored) = Target::find_loaded(&api, &name, Some(namespace)).await?;

        let mut rollout = Draft::of(&stored)?;
        if let Some(path) = &self.config {
            rollout.spec.config = files::config(path)?;
            check_config_size(&rollout.spec.config, [].into_iter())?;
        }
        if let Some(opened) = &opened {
            Revision::new(opened.plugin.clone(), &rollout.spec.config)
                .map_err(|error| anyhow!("{error}; set it with --config"))?;
            let install = Install {
                target: &target,
                host_namespace: namespace,
            };
            let placement = Placement::choose(&install, opened, None, &mut rollout.spec, true)?;
            self.forget_followed_tag(&mut rollout);
            // What the host would refuse must not replace what the team has asked for so far.
            rollout.check_allowed()?;
            placement.store(&api, &opened.module).await?;
        }
        target.store(&api, &stored, &rollout).await?;

        let digest = opened.map(|it| it.plugin.digest.to_string());
        if let Some(digest) = &digest {
            target.wait_for_poll(&api, digest).await?;
        }
        let serving = target.follow(&api, &global.host_namespace).await?;
        let prune = async {
            anyhow::Ok(
                copies::prune_team(
                    &api,
                    namespace,
                    &managed::rollouts(&api, namespace).await?,
                    None,
                )
                .await?,
            )
        };
        if let Err(error) = prune.await {
            warn(format!("the ConfigMaps of unused modules stay: {error:#}"));
        }
        let Some(serving) = serving else {
            return Ok(false);
        };
        if let Some(digest) =
            digest.filter(|given| serving.current().is_none_or(|it| it.sha256 != *given))
        {
            say!("that is not the module that was given, sha256:{digest}");
            return Ok(false);
        }
        target.confirm_serves(&rollout, &serving)
    }

    /// Applies --delegate.
    pub(super) fn set_delegate(&self, resource: &mut Draft) -> Result<()> {
        let Some(namespace) = &self.delegate else {
            return Ok(());
        };
        ensure!(
            resource.plugin_type == PluginType::Reconciler,
            "only a controller can be delegated"
        );
        ensure!(
            namespace.is_empty() || text::is_label(namespace),
            "--delegate: {namespace:?} is not the name of a namespace"
        );
        let wanted = (!namespace.is_empty()).then(|| Delegate {
            namespace: namespace.clone(),
        });
        ensure!(
            self.plugin.is_some()
                || resource.spec.delegate.is_none()
                || resource.spec.delegate == wanted,
            "the team's module goes with its delegation, so name the PLUGIN that is to serve from now on"
        );
        resource.spec.delegate = wanted;
        Ok(())
    }

    /// A new module that is not from a registry, or that follows a tag itself, leaves no tag to go back to.
    pub(super) fn forget_followed_tag(&self, resource: &mut Draft) {
        let source = resource.spec.plugin.clone().unwrap_or_default();
        if self.plugin.is_some() && (source.is_polled() || source.artifacts().next().is_none()) {
            resource.remove_annotation(marks::UNFOLLOWED);
        }
    }

    /// What an administrator's load of `resource` must change in the team's WasmRollout.
    pub(super) fn hand_over(&self, old: Option<&Managed>, resource: &Draft) -> Result<HandOver> {
        let (former, team) = (
            old.and_then(Managed::team),
            resource
                .spec
                .delegate
                .as_ref()
                .map(|it| it.namespace.as_str()),
        );
        let rollout_in = |team: Option<&str>| {
            team.map(|it| Target::of_team(resource.name(), it))
                .transpose()
        };
        let is_new = former != team;
        let changes_both =
            self.plugin.is_some() && old.is_some_and(|it| it.config() != resource.spec.config);
        Ok(HandOver {
            rollout: rollout_in(team)?,
            former: rollout_in(former.filter(|_| is_new))?,
            drops_plugin: is_new || self.plugin.is_some(),
            config: (is_new || self.plugin.is_some() || self.config.is_some())
                .then(|| resource.spec.config.clone()),
            pin: old
                .and_then(Managed::record_of_spec)
                .filter(|_| changes_both)
                .map(|it| it.sha256.clone()),
            is_new,
        })
    }
}

/// See [`Args::hand_over`].
pub(super) struct HandOver {
    rollout: Option<Target>,
    /// The WasmRollout of a delegation that ends.
    former: Option<Target>,
    /// A WasmRollout without a `spec.plugin` has the WasmController's.
    drops_plugin: bool,
    config: Option<Map<String, Value>>,
    /// The digest of the module that is asked for so far, if the new module must never meet the old config.
    pin: Option<String>,
    /// The controller was not delegated to this namespace, so any WasmRollout there is left over.
    is_new: bool,
}

impl HandOver {
    pub async fn before_storing(&self, api: &Api, controller: &Target) -> Result<()> {
        if self.is_new {
            return self.edit(api, None, |it| self.replace(it)).await;
        }
        let pin = |rollout: &mut Draft| {
            if rollout.spec.plugin.is_none() && self.pin.is_some() {
                rollout.spec.plugin = Some(PluginSource {
                    sha256: self.pin.clone(),
                    ..PluginSource::default()
                });
            }
        };
        self.edit(api, Some(controller), pin).await
    }

    pub async fn after_storing(&self, api: &Api, controller: &Target) -> Result<()> {
        if let Some((resource, key)) = self.former.as_ref().map(Target::address) {
            api.delete(&resource, &key, None)
                .await
                .with_context(|| format!("{key} cannot be deleted"))?;
        }
        if self.is_new {
            return Ok(());
        }
        self.edit(api, Some(controller), |it| self.replace(it))
            .await
    }

    fn replace(&self, rollout: &mut Draft) {
        if let Some(config) = &self.config {
            rollout.spec.config = config.clone();
        }
        if self.drops_plugin {
            rollout.spec.plugin = None;
            rollout.remove_annotation(marks::UNFOLLOWED);
            if self.is_new || rollout.check_allowed().is_err() {
                rollout.spec.rollout = None;
            }
        }
    }

    /// Changes the WasmRollout, if there is one; the host creates one that is missing. Then it waits until the status of
    /// `controller`, if that is given, is about the change, or no host seems to look.
    async fn edit(
        &self,
        api: &Api,
        controller: Option<&Target>,
        change: impl FnOnce(&mut Draft),
    ) -> Result<()> {
        let Some(target) = &self.rollout else {
            return Ok(());
        };
        let Some(stored) = target.get(api).await? else {
            return Ok(());
        };
        let mut rollout = Draft::of(&stored)?;
        change(&mut rollout);
        let changed = target
            .store(api, &stored, &rollout)
            .await
            .context("its WasmRollout cannot be changed")?;

        let started = Instant::now();
        while let Some(controller) =
            controller.filter(|_| rollout.is_changed() && started.elapsed() < timers().lease)
            && let Some(Managed::Controller(live)) = controller.get(api).await?
            && live
                .status
                .delegated
                .is_none_or(|it| Some(it.generation) < changed.object().generation)
        {
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}
