//! `oarlock why`.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api::WasmController,
    guest::PluginType,
    model::{Health, Object, ObjectKey, OtherControllers, Query, grant_of, marks},
    plan::{Family, Stage, State, Step, Write, rollout::RolloutBucket, status::reported_obstacle},
};
use oarlock_engine::{Decision, Revision, decide, offline::capture};
use oarlock_kube::Api;

use super::{
    Global, Outcome,
    live::{Live, controllers},
    output::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, log_line, paint},
};

/// Show a parent's children, what blocks it, what its plugin reads and what it logs
///
/// It calls the plugin here, on the live objects, with your credentials. It writes nothing to the cluster.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock why webapp/shop -n team-a
  oarlock why webapp/shop --capture cases/shop && oarlock test webapp.wasm cases/shop")]
pub struct Args {
    /// The parent
    #[arg(value_name = "KIND/NAME")]
    parent: String,
    /// Its namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Save it as a case for `oarlock test`, with the values of Secrets replaced
    #[arg(long, value_name = "DIR")]
    capture: Option<PathBuf>,
    /// Call this plugin in place of the one that serves
    #[arg(long)]
    plugin: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        let (api, default_namespace) = global.connect_in().await?;
        let all = controllers(&api).await?;
        let serving = self
            .find(
                &api,
                &all,
                self.namespace.as_deref().unwrap_or(&default_namespace),
                &global.host_namespace,
            )
            .await?;
        let (several, mut is_well) = (serving.len() > 1, true);
        for (mut controller, parent) in serving {
            if !parent.key.namespace.is_empty() {
                controller.spec.parent.watch_namespaces = vec![parent.key.namespace.to_string()];
            }
            let (original, live) = (
                all.iter().find(|it| it.name() == controller.name()),
                Live::open(global, &api, controller, &all).await?,
            );
            let revision = match self.revision(global, &live, &parent).await {
                Err(error) if self.capture.is_some() || self.plugin.is_some() => return Err(error),
                Err(error) => {
                    note!(
                        "{}",
                        paint(YELLOW, format!("the plugin is not called: {error:#}"))
                    );
                    None
                }
                Ok(revision) => Some(revision),
            };
            let input = revision
                .map(|revision| live.input(&revision, parent.clone(), jiff::Timestamp::now()));
            let (decision, family) = (
                input.as_ref().map(decide),
                Family::of(&parent, &live.grant, &*live.caches),
            );
            is_well &= explain(&live, &parent, &family, decision.as_ref());
            if let Some((folder, (input, decision))) =
                self.capture.as_ref().zip(input.zip(decision))
            {
                let folder = if several {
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
        // With --capture, saving a problem is the success.
        Ok(is_well || self.capture.is_some())
    }

    async fn find(
        &self,
        api: &Api,
        all: &[WasmController],
        namespace: &str,
        host_namespace: &str,
    ) -> Result<Vec<(WasmController, Object)>> {
        let (kind, name) = self
            .parent
            .split_once('/')
            .with_context(|| format!("{} is not KIND/NAME, such as webapp/shop", self.parent))?;
        let (mut serving, mut passed_over) = (Vec::new(), None);
        for controller in all {
            let found = api
                .resolve(kind, &controller.spec.parent.api_version)
                .await
                .ok()
                .flatten();
            let Some(resource) =
                found.filter(|found| found.kind == controller.spec.parent.group_kind())
            else {
                continue;
            };
            let key = resource.key(namespace, name);
            let parent = Object::parse(
                api.get(&resource, &key)
                    .await?
                    .with_context(|| format!("there is no {key}"))?,
            )?;
            match grant_of(
                controller,
                &OtherControllers::of(controller, all),
                host_namespace,
            )
            .selects(&parent)
                || parent.has_finalizer(&marks::finalizer(controller.name()))
            {
                true => serving.push((controller.clone(), parent)),
                false => passed_over = Some((controller.name(), key)),
            }
        }
        if let Some((controller, key)) = passed_over.filter(|_| serving.is_empty()) {
            bail!(
                "no controller serves {key}: it is outside spec.parent.selector or watchNamespaces of {controller}"
            );
        }
        ensure!(
            !serving.is_empty(),
            "no controller has {kind} as its parent; `kubectl get wasmcontrollers` lists them"
        );
        Ok(serving)
    }

    async fn revision(&self, global: &Global, live: &Live, parent: &Object) -> Result<Revision> {
        if let Some(plugin) = &self.plugin {
            return Revision::new(
                global
                    .open(plugin, Some(PluginType::Reconciler))
                    .await?
                    .plugin,
                &live.controller.spec.config,
            );
        }
        let status = live.controller.status.clone().unwrap_or_default();
        let is_moved = status
            .rollout
            .is_some_and(|rollout| RolloutBucket::of(&parent.uid).is_within(rollout.percent));
        let record = status
            .candidate
            .filter(|_| is_moved)
            .or(status.current)
            .context("no revision of it serves yet; name one with --plugin")?;
        live.recall(&record)
            .await
            .context("give the module with --plugin")
    }
}

/// Returns whether nothing blocks the parent.
fn explain(live: &Live, parent: &Object, family: &Family, decision: Option<&Decision>) -> bool {
    // Only the host knows how its writes went.
    let reported = reported_obstacle(&parent.status()).filter(|_| !live.grant.decorates());
    let found = decision.and_then(|decision| decision.obstacle(parent, &[], None));
    let obstacle = [found.clone().filter(|it| it.stalled), reported, found]
        .into_iter()
        .flatten()
        .next();
    let state = obstacle.as_ref().map_or(paint(GREEN, "Ready"), |it| {
        if it.stalled {
            paint(RED, "Stalled")
        } else {
            paint(YELLOW, "Reconciling")
        }
    });
    say!(
        "{}  {state}  {}",
        paint(BOLD, &parent.key),
        paint(DIM, format!("controller/{}", live.controller.name()))
    );

    let plan = decision.and_then(|decision| decision.plan.as_ref().ok());
    let steps = plan.map_or(&[][..], |plan| &plan.steps);
    let mut rows: Vec<(&ObjectKey, String)> = steps
        .iter()
        .map(|step| (&step.key, standing(step)))
        .collect();
    for child in family
        .members()
        .filter(|child| !steps.iter().any(|step| step.key == child.key))
    {
        let goes = plan.is_some_and(|plan| {
            plan.deletes
                .iter()
                .chain(&plan.prunes)
                .any(|it| it.key == child.key)
        });
        rows.push((
            &child.key,
            match &child.health {
                _ if child.deleting => paint(YELLOW, "being deleted"),
                _ if goes => paint(YELLOW, "to be deleted"),
                Health::Ready => paint(
                    GREEN,
                    if child.is_retained() {
                        "ready, retained"
                    } else {
                        "ready"
                    },
                ),
                Health::Progressing => paint(YELLOW, "not ready"),
                Health::Waiting(cause) => paint(YELLOW, format!("not ready: {cause}")),
                Health::Suspended => paint(YELLOW, "suspended"),
                Health::Failed(cause) => paint(RED, format!("failed: {cause}")),
            },
        ));
    }
    let width = rows
        .iter()
        .map(|(key, _)| key.to_string().chars().count())
        .max()
        .unwrap_or(0);
    for (index, (key, standing)) in rows.iter().enumerate() {
        let padding = width - key.to_string().chars().count();
        say!(
            "{} {}{:padding$}  {standing}",
            if index + 1 == rows.len() {
                "└─"
            } else {
                "├─"
            },
            paint(PLAIN, key),
            ""
        );
    }

    let held = [
        parent
            .paused
            .then(|| format!("it is annotated {}", marks::PAUSED)),
        live.controller
            .spec
            .suspend
            .then(|| "its controller is suspended".into()),
        decision
            .filter(|it| parent.deleting && it.stage == Stage::Ignore && !parent.paused)
            .map(|_| format!("the finalizers {}", parent.finalizers.join(", "))),
    ];
    let blocks: Vec<_> = held
        .into_iter()
        .flatten()
        .chain(obstacle.map(|it| it.to_string()))
        .map(|line| paint(PLAIN, line))
        .collect();
    section("Blocked by", &blocks);
    if let Some(decision) = decision {
        let mut reads: Vec<_> = decision
            .queries
            .iter()
            .map(|query| paint(PLAIN, read(query, &decision.seen)))
            .collect();
        reads.sort();
        section("Read", &reads);
        section(
            "Log",
            &decision.log.iter().map(log_line).collect::<Vec<_>>(),
        );
    }
    blocks.is_empty()
}

fn section(title: &str, lines: &[String]) {
    if !lines.is_empty() {
        say!(
            "\n{}\n  {}",
            paint(BOLD, format!("{title}:")),
            lines.join("\n  ")
        );
    }
}

fn standing(step: &Step) -> String {
    match (&step.state, step.write) {
        (State::Waiting(earlier), _) => paint(DIM, format!("waits for {earlier}")),
        (State::Taken, _) => paint(RED, "its name is taken"),
        (_, Some(Write::Create)) => paint(YELLOW, "missing"),
        (_, Some(Write::Repair)) => paint(YELLOW, "drifted"),
        (_, Some(Write::Update | Write::Recreate)) => paint(YELLOW, "out of date"),
        (State::Ready, _) if step.existing.is_none() => paint(GREEN, "has succeeded, and is gone"),
        (State::Ready, _) => paint(GREEN, "ready"),
        (State::Suspended, _) => paint(YELLOW, "suspended"),
        (State::Progressing, _) => paint(YELLOW, "not ready"),
        (State::Leaving, _) => paint(YELLOW, "being deleted"),
        (State::Failed(cause), _) => paint(RED, format!("failed: {cause}")),
    }
}

fn read(query: &Query, seen: &[Object]) -> String {
    let found = seen.iter().filter(|object| query.matches(object)).count();
    match query {
        Query::Get(key) => format!("{key}{}", if found == 0 { " (absent)" } else { "" }),
        Query::Select {
            kind,
            namespace,
            selector,
        } => format!(
            "every {} in {} matching \"{selector}\" ({found} found)",
            kind.kind,
            namespace.as_deref().unwrap_or("any namespace")
        ),
    }
}
