//! `load --dry-run` prints what a load would apply, with no cluster.

use anyhow::{Context, Result};
use oarlock_core::{
    api::{PluginSource, Role},
    guest::{Guest, PluginType},
};
use oarlock_manifests::{
    crd::{
        child::{ChildCrds, CrdUpgrade},
        merged,
    },
    description::own_kinds,
    install::{
        AccessRequest, Draft, Install, gitops, gitops::Base, grant_child_crds, raise_limits,
        withdraw_child_crds,
    },
};
use serde_json::Value;

use super::Args;
use crate::{
    cli::{context::Opened, target::Target},
    output,
};

impl Args {
    /// The `spec.plugin` of the controller, or else the policy, that has this name in --base.
    pub(super) fn source_in_base(&self, name: &str) -> Result<PluginSource> {
        let path = self.base.as_ref();
        let path = path.context("--dry-run needs a PLUGIN, or a --base that names one")?;
        let read = |plugin_type| Base::read(path, &*Target::new(plugin_type, name)?);
        let base = read(PluginType::Reconciler)
            .or_else(|error| read(PluginType::Policy).map_err(|_| error))?;
        base.resource
            .spec
            .plugin
            .context("--base has no spec.plugin")
    }

    /// Prints the objects that a load would apply. For published files they take as few lines as they can, since
    /// they are then all that Git holds.
    ///
    /// If --base holds another revision, a rollout is still to come, so they keep everything that the
    /// base's revision needs. If it holds this revision, the rollout is taken to be over, and the grant
    /// is narrowed. If the host follows a registry or a team, it is not known which revision serves, so nothing is narrowed.
    pub(super) fn print_manifests(
        &self,
        install: &Install<'_>,
        opened: &Opened,
        request: &AccessRequest,
        crd: Option<Value>,
    ) -> Result<()> {
        let plugin = &opened.plugin;
        let base = self
            .base
            .as_ref()
            .map(|path| Base::read(path, install.target))
            .transpose()?;
        let before = base.as_ref().map_or_else(
            || Draft::blank(install.target),
            |base| base.resource.clone(),
        );
        let (mut resource, placement) = self.compose(install, opened, request, before.clone())?;
        raise_limits(&mut resource.spec, &plugin.description);
        let child_crds = ChildCrds::of(&plugin.description, resource.name())?;
        grant_child_crds(
            &mut resource,
            &plugin.description,
            &child_crds,
            &self.leave_crd,
        )?;
        let has_rollout_ahead = (&resource.spec.plugin, &resource.spec.config)
            != (&before.spec.plugin, &before.spec.config);
        let source = resource.spec.plugin.clone().unwrap_or_default();
        let is_delegated = resource.spec.delegate.is_some();
        if has_rollout_ahead && before.spec.delegate.is_some() && is_delegated {
            output::warn(
                "this grants what the module needs; what serves is still chosen by the team's WasmRollout",
            );
        }
        let may_have_rollout_ahead = has_rollout_ahead || source.is_polled() || is_delegated;
        let has_published_files = source.files_oci().is_some();
        if !may_have_rollout_ahead {
            request.narrow(&mut resource)?;
            withdraw_child_crds(&mut resource, &child_crds);
            let allows_pins = before
                .controller()
                .is_ok_and(|it| it.spec.rollout.allow_pins);
            if resource.spec != before.spec && allows_pins {
                output::warn(
                    "this narrows the grant, which parents that are pinned to earlier revisions may still need",
                );
            }
        }

        let mut objects = Vec::new();
        if let Some((own, parent)) = crd.zip(resource.spec.parent.as_mut()) {
            let is_managed = parent.manage_crd.unwrap_or(parent.role == Role::Own);
            if is_managed {
                parent.manage_crd = Some(true);
            }
            let base_crd = base.as_ref().and_then(|base| base.counterpart(&own));
            // Only the host can check that no parent has a value in a field whose type changes.
            if !is_managed && let Some(base_crd) = base_crd {
                merged(&own, base_crd, plugin.converts())?;
            }
            // The host creates the CRD of published files. One that Git holds already stays, lest it be pruned.
            if !(has_published_files && is_managed) || base_crd.is_some() {
                let mut crd = gitops::crd_to_print(
                    &own,
                    base_crd,
                    plugin.converts(),
                    may_have_rollout_ahead,
                )?;
                gitops::protect(&mut crd, is_managed);
                objects.push(crd);
            }
        }

        let upgrade = CrdUpgrade {
            own: child_crds,
            replaced: None,
            pinned: Vec::new(),
        };
        for name in upgrade.own.names() {
            let mut crd = upgrade.own.get(name).unwrap_or_default();
            let is_managed = resource.spec.manage_child_crds.get(name) == Some(&true);
            match base.as_ref().and_then(|base| base.counterpart(&crd)) {
                // Git follows the host, so that applying the file again takes no field away.
                Some(old) if is_managed && !may_have_rollout_ahead => {
                    let mut settled = upgrade.of(name, old)?.settled(old)?;
                    crd = old.clone();
                    crd["spec"]["versions"] = settled["spec"]["versions"].take();
                }
                Some(old) => crd = old.clone(),
                None if is_managed && has_published_files => continue,
                None => gitops::protect(&mut crd, true),
            }
            objects.push(crd);
        }

        // The host may still have to prune children of the kinds that have just left the grant.
        resource.recorded_children = before.spec.children;
        let kinds = own_kinds(&plugin.description)?;
        objects.extend(install.rights(&resource, plugin.finalizes(), &kinds)?);

        let config_maps = placement.config_maps().to_vec();
        if has_rollout_ahead && let Some(base) = base.as_ref() {
            let is_other = |old: &&Value| {
                let name = &old["metadata"]["name"];
                config_maps
                    .iter()
                    .all(|new| new["metadata"]["name"] != *name)
            };
            objects.extend(base.modules(install.target).filter(is_other).cloned());
        }
        objects.extend(config_maps);
        objects.push(resource.to_json());
        if has_published_files {
            objects.iter_mut().for_each(gitops::join_rules);
            self.output.compact_objects(&objects);
        } else {
            self.output.objects(&objects);
        }
        Ok(())
    }
}
