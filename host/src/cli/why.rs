//! `oarlock why` explains the state of one parent, by calling its plugin locally on live objects.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api::WasmController,
    guest::PluginType,
    model::{Health, Object, ObjectKey, OtherControllers, Query, grant_of, marks},
    plan::{Family, Stage, State, Step, Write, assignment::Assignment, status::reported_obstacle},
};
use oarlock_engine::{Decision, DecisionInput, Revision, decide, offline::capture};
use oarlock_kube::Api;

use super::{
    Global, Outcome,
    live::{self, controllers},
    output::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, log_line, paint, warn},
};
use crate::operator::live::{Live, parent_resource};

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
        let namespace = self.namespace.as_deref().unwrap_or(&default_namespace);
        let serving = self
            .find(&api, &all, namespace, &global.host_namespace)
            .await?;

        let has_several_controllers = serving.len() > 1;
        let mut is_unblocked = true;
        for (mut controller, parent) in serving {
            // Watch only this parent's namespace, so that less of the cluster has to be read.
            if !parent.key.namespace.is_empty() {
                controller.spec.parent.watch_namespaces = vec![parent.key.namespace.to_string()];
            }
            let original = all.iter().find(|it| it.name() == controller.name());
            let live = live::open(global, &api, controller, &all).await?;

            let revision = match self.revision(global, &live, &parent).await {
                Err(error) if self.capture.is_some() || self.plugin.is_some() => return Err(error),
                Err(error) => {
                    warn(format!("the plugin is not called: {error:#}"));
                    None
                }
                Ok(revision) => Some(revision),
            };
            let input = revision
                .map(|revision| live.input(&revision, parent.clone(), jiff::Timestamp::now()))
                .map(DecisionInput::with_frozen_children);
            let decision = input.as_ref().map(decide);
            let family = match &input {
                Some(input) => Family::of(&parent, &live.grant, &*input.view),
                None => Family::of(&parent, &live.grant, &*live.caches),
            };
            is_unblocked &= explain(&live, &parent, &family, decision.as_ref());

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

    /// Returns each controller that serves the parent, with the parent as that controller reads it.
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

        let mut serving = Vec::new();
        let mut passed_over = None;
        for controller in all {
            // The version in the spec may be one that its rollout has yet to serve.
            let spec = &controller.spec.parent;
            let Ok(Some(served)) = api.discover_in_group(&spec.api_version, &spec.kind).await
            else {
                continue;
            };
            let named = api.resolve(kind, &served.api_version).await.ok().flatten();
            if named.is_none_or(|named| named.kind != served.kind) {
                continue;
            }
            let resource = parent_resource(api, controller).await?;
            let key = resource.key(namespace, name);
            let parent = api
                .get(&resource, &key)
                .await?
                .with_context(|| format!("there is no {key}"))?;
            let parent = Object::parse(parent)?;

            let others = OtherControllers::of(controller, all);
            let grant = grant_of(controller, &others, host_namespace);
            if grant.selects(&parent) || parent.has_finalizer(&marks::finalizer(controller.name()))
            {
                serving.push((controller.clone(), parent));
            } else {
                passed_over = Some((controller.name(), key));
            }
        }

        if serving.is_empty()
            && let Some((controller, key)) = passed_over
        {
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

    /// Returns the plugin given with --plugin, or else the revision that serves this parent.
    async fn revision(&self, global: &Global, live: &Live, parent: &Object) -> Result<Revision> {
        if let Some(plugin) = &self.plugin {
            let opened = global.open(plugin, Some(PluginType::Reconciler)).await?;
            return Revision::new(opened.plugin, &live.controller.spec.config);
        }

        let status = live.controller.status.clone().unwrap_or_default();
        let assignment = Assignment::new(&live.controller.spec.rollout, &status);
        if let Some(cause) = assignment.ignored_pin(parent) {
            warn(cause);
        }
        let served = live.by_revision(vec![parent.clone()]).await?.pop();
        let (record, _) = served.context("no revision of it serves yet; name one with --plugin")?;
        live.recall(&record)
            .await
            .context("give the module with --plugin")
    }
}

/// Prints the report on one parent. Returns whether nothing blocks it.
fn explain(live: &Live, parent: &Object, family: &Family, decision: Option<&Decision>) -> bool {
    // Only the host knows whether its writes failed, so the status that it stored is preferred to
    // the local decision, unless the local decision is stalled.
    let reported = reported_obstacle(&parent.status()).filter(|_| !live.grant.decorates());
    let found = decision.and_then(|decision| decision.obstacle(parent, &[], None));
    let obstacle = match found {
        Some(found) if found.stalled => Some(found),
        found => reported.or(found),
    };
    let state = match &obstacle {
        None => paint(GREEN, "Ready"),
        Some(obstacle) if obstacle.stalled => paint(RED, "Stalled"),
        Some(_) => paint(YELLOW, "Reconciling"),
    };
    say!(
        "{}  {state}  {}",
        paint(BOLD, &parent.key),
        paint(DIM, format!("controller/{}", live.controller.name()))
    );
    print_children(family, decision);

    let mut blockers = Vec::new();
    if parent.paused {
        blockers.push(format!("it is annotated {}", marks::PAUSED));
    }
    if live.controller.spec.suspend {
        blockers.push("its controller is suspended".into());
    }
    let is_ignored = decision.is_some_and(|decision| decision.stage == Stage::Ignore);
    if parent.deleting && is_ignored && !parent.paused {
        blockers.push(format!("the finalizers {}", parent.finalizers.join(", ")));
    }
    if let Some(obstacle) = obstacle {
        blockers.push(obstacle.to_string());
    }
    let blockers: Vec<_> = blockers.iter().map(|line| paint(PLAIN, line)).collect();
    section("Blocked by", &blockers);

    if let Some(decision) = decision {
        let mut reads: Vec<_> = decision
            .queries
            .iter()
            .map(|query| paint(PLAIN, describe_query(query, &decision.seen)))
            .collect();
        reads.sort();
        section("Read", &reads);
        let log: Vec<_> = decision.log.iter().map(log_line).collect();
        section("Log", &log);
    }
    blockers.is_empty()
}

/// Prints a tree of the children that the plan has a step for, and then of the others that exist.
fn print_children(family: &Family, decision: Option<&Decision>) {
    let plan = decision.and_then(|decision| decision.plan.as_ref().ok());
    let steps = plan.map_or(&[][..], |plan| &plan.steps);
    let mut rows: Vec<(&ObjectKey, String)> = steps
        .iter()
        .map(|step| (&step.key, describe_step(step)))
        .collect();
    for child in family.members() {
        if steps.iter().any(|step| step.key == child.key) {
            continue;
        }
        let will_be_deleted = plan.is_some_and(|plan| {
            plan.deletes
                .iter()
                .chain(&plan.to_prune)
                .any(|it| it.key == child.key)
        });
        let state = match &child.health {
            _ if child.deleting => paint(YELLOW, "being deleted"),
            _ if will_be_deleted => paint(YELLOW, "to be deleted"),
            Health::Ready if child.is_retained() => paint(GREEN, "ready, retained"),
            Health::Ready => paint(GREEN, "ready"),
            Health::Progressing => paint(YELLOW, "not ready"),
            Health::Waiting(cause) => paint(YELLOW, format!("not ready: {cause}")),
            Health::Suspended => paint(YELLOW, "suspended"),
            Health::Failed(cause) => paint(RED, format!("failed: {cause}")),
        };
        rows.push((&child.key, state));
    }

    let width_of = |key: &ObjectKey| key.to_string().chars().count();
    let width = rows.iter().map(|(key, _)| width_of(key)).max().unwrap_or(0);
    for (index, (key, state)) in rows.iter().enumerate() {
        let is_last = index + 1 == rows.len();
        let branch = if is_last { "└─" } else { "├─" };
        let padding = " ".repeat(width - width_of(key));
        say!("{branch} {}{padding}  {state}", paint(PLAIN, key));
    }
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

fn describe_step(step: &Step) -> String {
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

fn describe_query(query: &Query, seen: &[Object]) -> String {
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
