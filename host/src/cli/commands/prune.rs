//! `oarlock prune` confirms the deletes for which a parent is stalled with `PruneHeld`.

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api::WasmController,
    model::{Object, ObjectKey, marks, text},
};
use oarlock_engine::{DecisionInput, decide};
use oarlock_kube::{Api, Patch, Resource};
use oarlock_live::{managed::controllers, parent_kind::parent_resource};
use serde_json::json;

use crate::{
    cli::{CommandResult, Global, ancestry::Ancestry, target::MANAGER},
    output::{PLAIN, ask, is_interactive, paint},
};

/// How often the parent is annotated before a stream of conflicts ends the command.
const MOST_TRIES: usize = 10;
/// How often the plugin is called before its failure is taken to mean that no delete is held.
const MOST_DECISIONS: usize = 4;

/// Confirm the deletion of children, for a parent that is stalled with PruneHeld
///
/// The command writes the children's UIDs to the parent's annotation oarlock.dev/prune, and the host then deletes
/// those children. On a terminal, the command asks first.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock prune postgrescluster/orders -n shop
  oarlock prune persistentvolumeclaim/orders-2 -n shop --yes")]
pub struct Args {
    /// The parent, to confirm all its pending deletions, or one child, to confirm only that child's
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The object's namespace [default: the namespace of the kubeconfig context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let (api, default_namespace) = global.connect_with_namespace().await?;
        let all = controllers(&api).await?;
        let ancestry = Ancestry {
            api: &api,
            controllers: &all,
            host_namespace: &global.host_namespace,
        };
        let namespace = self.namespace.as_deref().unwrap_or(&default_namespace);
        // The cluster is not read in one instant. While the host writes, a plugin can fail on a mix of old and new objects.
        let mut found = Found::of(global, &ancestry, &self.object, namespace).await?;
        for _ in 1..MOST_DECISIONS {
            if found.held.is_empty() && found.is_all_or_nothing {
                found = Found::of(global, &ancestry, &self.object, namespace).await?;
            }
        }
        let Found {
            named,
            controller,
            parent,
            mut held,
            children,
            is_all_or_nothing,
        } = found;
        let total_held = held.len();
        // Naming the parent confirms all the held deletes. Naming a child confirms only that child's.
        held.retain(|child| named == parent.key || named == child.key);
        if held.is_empty() {
            say!("no delete is held for {}", paint(PLAIN, &named));
            return Ok(false);
        }

        for child in &held {
            let is_inside = |other: &&Object| other.key.namespace == child.key.name;
            let inside = text::some_of(children.iter().filter(is_inside).map(|it| &it.key));
            let contents = match &child.key.kind {
                kind if kind.is_crd() => ", with every object of its kind".into(),
                kind if kind.is_namespace() && inside.is_empty() => {
                    ", with all that is in it".into()
                }
                kind if kind.is_namespace() => {
                    format!(", with all that is in it, such as {inside}")
                }
                _ => String::new(),
            };
            note!(
                "{}",
                paint(PLAIN, format!("{} would be deleted{contents}", child.key))
            );
        }
        ensure!(
            self.yes || !is_interactive() || ask("Delete this?")?,
            "nothing was changed"
        );

        let resource = parent_resource(&api, &controller).await?;
        confirm(&api, &resource, &parent, &held).await?;
        let when = if is_all_or_nothing && held.len() < total_held {
            ", once its other deletes are confirmed or no longer asked for"
        } else {
            ""
        };
        say!(
            "confirmed; the host deletes that for {}{when}",
            paint(PLAIN, &parent.key)
        );
        Ok(true)
    }
}

/// The held deletes of the parent that a command line names, by itself or by one of its children.
struct Found {
    named: ObjectKey,
    /// One of the controllers that serve the parent.
    controller: WasmController,
    parent: Object,
    /// The children whose deletion waits for confirmation.
    held: Vec<Object>,
    children: Vec<Object>,
    /// Whether the parent gets no plan. If held deletes are the cause, the host writes nothing for that parent until all
    /// of them are confirmed.
    is_all_or_nothing: bool,
}

impl Found {
    async fn of(
        global: &Global,
        ancestry: &Ancestry<'_>,
        object: &str,
        namespace: &str,
    ) -> Result<Self> {
        let (named, serving) = ancestry.find(object, namespace).await?;
        let first = serving.first().cloned();
        let (controller, parent) = first.context("no controller serves it")?;
        let mut found = Self {
            named,
            controller,
            parent,
            held: Vec::new(),
            children: Vec::new(),
            is_all_or_nothing: false,
        };
        for (mut controller, parent) in serving {
            if !parent.key.namespace.is_empty() {
                controller.spec.parent.watch_namespaces = vec![parent.key.namespace.to_string()];
            }
            let mut live = global
                .reader(ancestry.api)?
                .open(controller, ancestry.controllers)
                .await?;
            let served = live.by_revision(vec![parent.clone()]).await?.pop();
            let (id, _) = served.context("no revision of its controller serves yet")?;
            let revision = live.load(&id).await?;
            let input = DecisionInput {
                gate: live.gate_for(&parent, &revision).await,
                ..live.input(&revision, parent, jiff::Timestamp::now())
            };
            let decision = decide(&input);
            found.is_all_or_nothing |= decision.plan.is_err();
            found.held.extend(decision.held);
            (found.children).extend(input.view.claimants(&input.parent.key));
        }
        Ok(found)
    }
}

/// Adds the children to the confirmations on the parent. The host goes on writing a stalled parent's status and marks, so
/// a conflict is no reason to give up while the parent has the spec for which the deletes were `shown`.
async fn confirm(api: &Api, resource: &Resource, shown: &Object, held: &[Object]) -> Result<()> {
    let mut parent = shown.clone();
    for _ in 0..MOST_TRIES {
        let earlier = parent.annotation(marks::PRUNE);
        let uids = earlier
            .as_deref()
            .into_iter()
            .chain(held.iter().map(|child| &*child.uid));
        let patch = json!({"metadata": {
            "resourceVersion": parent.version.to_string(),
            "annotations": {marks::PRUNE: Vec::from_iter(uids).join(",")},
        }});
        match api
            .patch(resource, &shown.key, MANAGER, Patch::Merge(&patch))
            .await
        {
            Ok(_) => return Ok(()),
            Err(error) if error.is_conflict() => {}
            Err(error) => bail!("{} cannot be annotated: {error}", shown.key),
        }
        let latest = api.get(resource, &shown.key).await?;
        parent = Object::parse(latest.with_context(|| format!("{} is gone", shown.key))?)?;
        if parent.uid != shown.uid || parent.generation != shown.generation {
            break;
        }
    }
    bail!(
        "{} has just changed, so nothing is confirmed; try again",
        shown.key
    )
}
