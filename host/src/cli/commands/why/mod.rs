//! `oarlock why` explains the state of one parent, by calling its plugin locally on live objects.

mod report;

use std::{collections::HashMap, path::PathBuf};

use anyhow::{Context, Result, bail};
use oarlock_cases::capture;
use oarlock_core::{
    children::Family,
    guest::PluginType,
    model::{Health, Object, ObjectKey, View, pods, pods::PodReport},
};
use oarlock_engine::Revision;
use oarlock_kube::{Api, Strays, clock};
use oarlock_live::{LiveController, managed::controllers};

use crate::cli::{CommandResult, Global, ancestry::Ancestry, live, output::warn};

/// Show a parent's children, what blocks it, what its plugin reads and what it logs
///
/// Given a child, or an object that a child owns, the command follows the owners up to the parent. The command calls
/// the plugin on your machine, on live objects that it reads with your credentials, and writes nothing to the cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock why webapp/shop -n team-a
  oarlock why pod/shop-6d4b75cb6d-x7k2p
  oarlock why webapp/shop --capture cases/shop && oarlock test webapp.wasm cases/shop")]
pub struct Args {
    /// A parent, a child, or an object that a child owns
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The object's namespace [default: the namespace of the kubeconfig context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Save the parent and the plugin's inputs as a case for `oarlock test`, with credentials replaced
    #[arg(long, value_name = "DIR")]
    capture: Option<PathBuf>,
    /// Call this plugin instead of the loaded one
    #[arg(long)]
    plugin: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let (api, default_namespace) = global.connect_with_namespace().await?;
        let all = controllers(&api).await?;
        let namespace = self.namespace.as_deref().unwrap_or(&default_namespace);
        let ancestry = Ancestry {
            api: &api,
            controllers: &all,
            host_namespace: &global.host_namespace,
        };
        let (_, serving) = ancestry.find(&self.object, namespace).await?;

        let has_several_controllers = serving.len() > 1;
        let mut is_unblocked = true;
        for (mut controller, parent) in serving {
            // Watch only this parent's namespace, so that less of the cluster has to be read.
            if !parent.key.namespace.is_empty() {
                controller.spec.parent.watch_namespaces = vec![parent.key.namespace.to_string()];
            }
            let original = all.iter().find(|it| it.name() == controller.name());
            let mut live = live::open(global, &api, controller, &all).await?;

            let revision = match self.revision(global, &mut live, &parent).await {
                Err(error) if self.capture.is_some() || self.plugin.is_some() => return Err(error),
                Err(error) => {
                    warn(format!("the plugin is not called: {error:#}"));
                    None
                }
                Ok(revision) => Some(revision),
            };
            let (pods, health) = look_at_pods(&api, &live, &parent).await;
            let mut input = None;
            if let Some(revision) = revision {
                let mut decision_input =
                    live.input(&revision, parent.clone(), jiff::Timestamp::now());
                if self.plugin.is_some() {
                    decision_input.named_version = None;
                }
                match decision_input.version_obstacle(&revision) {
                    Some(obstacle) if self.capture.is_some() => {
                        bail!(
                            "{}; give a module of that version with --plugin",
                            obstacle.message
                        )
                    }
                    None if decision_input.named_version.is_some() => note!(
                        "it names the version {}, which the revision {} has",
                        revision.version(),
                        revision.id
                    ),
                    _ => {}
                }
                // A case has no Pods, and no earlier revision to compare with.
                if self.capture.is_some() {
                    decision_input.trial = None;
                } else {
                    decision_input.gate = live.gate_for(&parent, &revision).await;
                    decision_input.memory.health = health;
                }
                input = Some(decision_input);
            }
            // A case cannot hold someone else's object, so a capture decides without those.
            let strays = Strays::new(&api, &live.caches, live.controller.name());
            let find_stray = |key: &ObjectKey| match self.capture {
                Some(_) => None,
                None => strays.find(key),
            };
            let decision = input
                .as_mut()
                .map(|input| input.decide_with_strays(&find_stray));
            let family = match &input {
                Some(input) => Family::of(&parent, &live.fleet.grant, &*input.view),
                None => Family::of(&parent, &live.fleet.grant, &*live.caches),
            };
            is_unblocked &= report::explain(&live, &parent, &family, &pods, decision.as_ref());

            if let Some(folder) = &self.capture
                && let Some((input, decision)) = input.zip(decision)
            {
                let folder = if has_several_controllers {
                    folder.join(live.controller.name())
                } else {
                    folder.clone()
                };
                let spec = &original.unwrap_or(&live.controller).spec;
                capture::save(&folder, spec, &input, &family, &decision)
                    .with_context(|| format!("--capture {}", folder.display()))?;
                say!(
                    "\nSaved as a case; run it with `oarlock test PLUGIN {}`",
                    folder.display()
                );
            }
        }
        // With --capture, saving the case is a success, even if the parent is blocked.
        Ok(is_unblocked || self.capture.is_some())
    }

    /// Returns the plugin given with --plugin, or else the revision that serves this parent.
    async fn revision(
        &self,
        global: &Global,
        live: &mut LiveController,
        parent: &Object,
    ) -> Result<Revision> {
        if let Some(plugin) = &self.plugin {
            let opened = global.open(plugin, Some(PluginType::Reconciler)).await?;
            return Revision::new(opened.plugin, &live.controller.spec.config);
        }

        if let Some(cause) = live.fleet.assignment.ignored_pin(parent) {
            warn(cause);
        }
        let served = live.by_revision(vec![parent.clone()]).await?.pop();
        let (id, _) = served.context("no revision of it serves yet; name one with --plugin")?;
        live.load(&id)
            .await
            .context("give the module with --plugin")
    }
}

/// Returns a report on the Pods of each of the parent's workloads, and the health of each workload for which the Pods
/// change the verdict.
async fn look_at_pods(
    api: &Api,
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
        match api.pods_of(&child).await {
            Ok(pods) => {
                let report = PodReport::of(&child, &pods, min_ready, clock::now());
                health.extend(report.health_of(&child).map(|it| (child.key.clone(), it)));
                reports.insert(child.key.clone(), report);
            }
            Err(error) => warn(format!("the Pods of {} are not shown: {error}", child.key)),
        }
    }
    (reports, health)
}
