//! Explains one parent by calling its plugin on live objects.

use std::{collections::HashMap, path::Path, sync::Arc};

use anyhow::{Context, Result, bail};
use oarlock_cases::capture;
use oarlock_core::{
    api::WasmController,
    children::Family,
    model::{Health, Object, ObjectKey, View, pods, pods::PodReport},
};
use oarlock_engine::{DecisionInput, Revision};
use oarlock_kube::{Strays, clock};
use oarlock_live::LiveController;
use oarlock_sandbox::Plugin;

use super::{explanation, explanation::Explanation, from_status};
use crate::{cli::target::is_forbidden, reader::ClusterReader};

/// How a parent is to be explained.
pub struct Inquiry<'a> {
    pub reader: &'a ClusterReader,
    /// Every controller that the user can read.
    pub controllers: &'a [WasmController],
    /// The value of --plugin.
    pub plugin: Option<Arc<Plugin>>,
    /// Where to save a case.
    pub capture: Option<&'a Path>,
}

impl Inquiry<'_> {
    pub async fn explain(
        &self,
        controller: &WasmController,
        parent: &Object,
    ) -> Result<Explanation> {
        let reader = self.reader;
        let api = &reader.cluster.api;
        let needs_plugin = self.capture.is_some() || self.plugin.is_some();
        // Watch only this parent's namespace, so that less of the cluster has to be read.
        let mut narrowed = controller.clone();
        if !parent.key.namespace.is_empty() {
            narrowed.spec.parent.watch_namespaces = vec![parent.key.namespace.to_string()];
        }
        let mut live = match reader.open(narrowed, self.controllers).await {
            Err(error) if is_forbidden(&error) && !needs_plugin => {
                reader.warn(format!("the plugin is not called: {error:#}"));
                return Ok(from_status::explain(api, parent, controller.name()).await);
            }
            opened => opened?,
        };

        let (pods, health) = look_at_pods(reader, &live, parent).await;
        let mut input = match self.revision(&mut live, parent).await {
            Ok(revision) => Some(self.input(&mut live, parent, &revision, health).await?),
            Err(error) if needs_plugin => return Err(error),
            Err(error) => {
                reader.warn(format!("the plugin is not called: {error:#}"));
                None
            }
        };
        // A case cannot hold someone else's object, so a capture decides without those.
        let strays = Strays::new(api, &live.caches, live.controller.name());
        let find_stray = |key: &ObjectKey| match self.capture {
            Some(_) => None,
            None => strays.find(key),
        };
        let decision = input
            .as_mut()
            .map(|input| input.decide_with_strays(&find_stray));
        let family = match &input {
            Some(input) => Family::of(parent, &live.fleet.grant, &*input.view),
            None => Family::of(parent, &live.fleet.grant, &*live.caches),
        };
        if let Some(folder) = self.capture
            && let Some((input, decision)) = input.as_ref().zip(decision.as_ref())
        {
            capture::save(folder, &controller.spec, input, &family, decision)
                .with_context(|| format!("--capture {}", folder.display()))?;
        }
        Ok(explanation::explain(
            &live,
            parent,
            &family,
            &pods,
            decision.as_ref(),
        ))
    }

    /// Returns the plugin given with --plugin, or else the revision that serves this parent.
    async fn revision(&self, live: &mut LiveController, parent: &Object) -> Result<Revision> {
        if let Some(plugin) = &self.plugin {
            return Revision::new(plugin.clone(), &live.controller.spec.config);
        }
        if let Some(cause) = live.fleet.assignment.ignored_pin(parent) {
            self.reader.warn(cause.to_string());
        }
        let served = live.by_revision(vec![parent.clone()]).await?.pop();
        let (id, _) = served.context("no revision of it serves yet; name one with --plugin")?;
        live.load(&id)
            .await
            .context("give the module with --plugin")
    }

    async fn input(
        &self,
        live: &mut LiveController,
        parent: &Object,
        revision: &Revision,
        health: HashMap<ObjectKey, Health>,
    ) -> Result<DecisionInput> {
        let mut input = live.input(revision, parent.clone(), jiff::Timestamp::now());
        if self.plugin.is_some() {
            input.named_version = None;
        }
        match input.version_obstacle(revision) {
            Some(obstacle) if self.capture.is_some() => bail!(
                "{}; give a module of that version with --plugin",
                obstacle.message
            ),
            None if input.named_version.is_some() => self.reader.warn(format!(
                "it names the version {}, which the revision {} has",
                revision.version(),
                revision.id
            )),
            _ => {}
        }
        // A case has no Pods, and no earlier revision to compare with.
        if self.capture.is_some() {
            input.trial = None;
        } else {
            input.gate = live.gate_for(parent, revision).await;
            input.memory.health = health;
        }
        Ok(input)
    }
}

/// Returns a report on the Pods of each of the parent's workloads, and the health of each workload for which the Pods
/// change the verdict.
async fn look_at_pods(
    reader: &ClusterReader,
    live: &LiveController,
    parent: &Object,
) -> (HashMap<ObjectKey, PodReport>, HashMap<ObjectKey, Health>) {
    let min_ready = live.controller.spec.rollout.min_ready.0;
    let (mut reports, mut health) = (HashMap::new(), HashMap::new());
    for child in live.caches.claimants(&parent.key) {
        let kind = &child.key.kind;
        if !pods::is_workload(kind) || (kind.is_job() && child.has_succeeded) {
            continue;
        }
        match reader.cluster.api.pods_of(&child).await {
            Ok(pods) => {
                let report = PodReport::of(&child, &pods, min_ready, clock::now());
                health.extend(report.health_of(&child).map(|it| (child.key.clone(), it)));
                reports.insert(child.key.clone(), report);
            }
            Err(error) => reader.warn(format!("the Pods of {} are not shown: {error}", child.key)),
        }
    }
    (reports, health)
}
