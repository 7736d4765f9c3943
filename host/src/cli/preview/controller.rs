//! Rehearses a controller's plugin on the live parents, with the user's credentials.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use futures::StreamExt;
use oarlock_core::{
    api::WasmController,
    guest::Guest,
    model::{Grant, Object, marks},
    rollout::Rehearsed,
};
use oarlock_engine::{
    DecisionInput, Effect, Revision, Tally, Trial, Verb,
    diff::{Group, Groups},
    rehearse_fleet,
};
use oarlock_kube::{Api, Strays};
use oarlock_live::{LiveController, child_crds::Plugins, managed::controllers};
use oarlock_manifests::install::Draft;
use serde_json::{Value, json};

use super::{
    adoption, crds,
    crds::{CrdAction, CrdPreview},
};
use crate::cli::{
    Global, live,
    output::{spinner, warn},
};

/// How many parents' adoptions are tried at once.
const CONCURRENT_DRY_RUNS: usize = 8;

/// What a plugin would change on a controller's live parents, as `diff` and `load` show it.
#[derive(Default)]
pub struct Preview {
    pub(super) sum: Rehearsed,
    pub(super) groups: Vec<Group>,
    pub(super) crds: Vec<CrdPreview>,
    /// How many parents are not rehearsed, since they are paused or pinned.
    pub(super) skipped: usize,
    /// How many of those name another version.
    pub(super) of_other_versions: usize,
    /// For a first load: the finalizers that others have put on the parents and that would stay, each
    /// with the number of its parents.
    pub(super) finalizers: BTreeMap<String, usize>,
}

impl Preview {
    /// `resource` is the WasmController as `load` would store it. It need not exist.
    pub async fn of(
        global: &Global,
        api: &Api,
        resource: &Draft,
        plugin: Arc<dyn Guest>,
    ) -> Result<Self> {
        let mut controller = resource.controller()?;
        let candidate = Revision::new(plugin.clone(), &controller.spec.config)?;
        let mut plugins = Plugins {
            own: plugin,
            replaced: None,
            pinned: Vec::new(),
        };
        if controller.metadata.uid.is_none() {
            if !may_have_parents(api, &controller).await? {
                return Ok(Self {
                    crds: crds::preview(api, &controller, plugins).await?,
                    ..Self::default()
                });
            }
            // The controller does not exist yet. It will be the youngest, so any other controller that
            // owns the kind keeps its parents.
            controller.metadata.creation_timestamp = Some(jiff::Timestamp::now().into());
        }
        let all = controllers(api).await?;
        let mut live = live::open(global, api, controller, &all).await?;

        let current_record = live
            .controller
            .status
            .as_ref()
            .and_then(|it| it.current.clone());
        let mut current = None;
        if let Some(record) = &current_record {
            match live.load(&record.revision).await {
                Ok(revision) => current = Some(revision),
                Err(error) => warn(format!("comparing with the live children alone: {error:#}")),
            }
        }
        plugins.replaced = current.as_ref().map(|it| it.plugin.clone());
        if !plugins.own.description().child_crds.is_empty() {
            let history = live.controller.status.clone().unwrap_or_default().history;
            for entry in history.iter().filter(|it| it.pinned_parents > 0) {
                let pinned = live.load(&entry.record.revision).await;
                plugins.pinned.extend(pinned.map(|it| it.plugin));
            }
        }
        let crds = crds::preview(api, &live.controller, plugins).await?;
        let live = Arc::new(live);
        let assignment = &live.fleet.assignment;
        let mut parents = live.parents();
        let version = candidate.version();
        let is_skipped = |parent: &&Object| {
            live.fleet.grant.selects(parent)
                && (parent.paused || !assignment.takes_part(parent, &version))
        };
        let names_another = |parent: &&Object| {
            let named = assignment.version_of(parent);
            is_skipped(parent) && named.is_some_and(|it| **it != *version)
        };
        let of_other_versions = parents.iter().filter(names_another).count();
        let skipped = parents.iter().filter(is_skipped).count();
        parents.retain(|parent| assignment.takes_part(parent, &version));

        let mut counter = Counter::default();
        let is_first = current_record.is_none();
        // An effect with an adoption is kept, and counted after its dry run below. Any other is counted at once.
        let adopting = rehearse(
            api,
            &live,
            parents.clone(),
            candidate,
            current,
            |mut effect| {
                // On a first load there is no revision to compare with, so every failure counts.
                effect.works |= is_first;
                if effect.changes.iter().any(|it| it.verb == Verb::Adopt) {
                    return Some(effect);
                }
                counter.add(&effect);
                None
            },
        );
        let adopting = adopting.await?;

        let _spinner = spinner("trying the adoptions");
        let mut predicted = futures::stream::iter(adopting)
            .map(|effect| adoption::predict(api, &live, effect))
            .buffered(CONCURRENT_DRY_RUNS);
        let mut faults = Vec::new();
        while let Some((effect, fault)) = predicted.next().await {
            counter.add(&effect);
            faults.extend(fault);
        }
        if let Some(fault) = faults.first() {
            warn(format!(
                "fields that an adoption would remove may be missing here: {fault}"
            ));
        }

        let mut finalizers = BTreeMap::new();
        if is_first && !live.fleet.grant.decorates() {
            finalizers = foreign_finalizers(&parents, &live.fleet.grant);
        }
        Ok(Self {
            sum: counter.tally.finish(),
            groups: counter.groups.finish(),
            crds,
            skipped,
            finalizers,
            of_other_versions,
        })
    }

    /// Records why `load` would refuse the parent's CRD.
    pub fn add_refusal(&mut self, crd: &Value, cause: &anyhow::Error) {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        let message = format!("`oarlock load` would fail: {cause:#}");
        self.crds
            .push(CrdPreview::new(name, CrdAction::Fail, &message));
    }

    pub fn has_parents(&self) -> bool {
        self.sum.parents > 0
    }

    /// Whether nothing would change.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.crds.iter().all(|it| it.action == CrdAction::Keep)
    }

    pub fn report(&self) -> Value {
        json!({
            "parents": self.sum.parents,
            "create": self.sum.create,
            "update": self.sum.update,
            "delete": self.sum.delete,
            "failed": self.sum.failed,
            "skipped": self.skipped,
            "groups": self.groups,
            "crds": self.crds,
        })
    }
}

#[derive(Default)]
struct Counter {
    tally: Tally,
    groups: Groups,
}

impl Counter {
    fn add(&mut self, effect: &Effect) {
        self.tally.add(effect);
        self.groups.add(effect);
    }
}

/// False if the kind is not served or has no object, so that there is nothing to rehearse.
async fn may_have_parents(api: &Api, controller: &WasmController) -> Result<bool> {
    let parent = &controller.spec.parent;
    let Some(resource) = api
        .discover_in_group(&parent.api_version, &parent.kind)
        .await?
    else {
        return Ok(false);
    };
    // A user who may not list all namespaces may still list those that the controller watches.
    let first = api.list_page(&resource, 1, "").await;
    Ok(!first.is_ok_and(|(parents, _)| parents.is_empty()))
}

/// Passes each parent's effect to `count_or_keep`, and collects those that it returns.
async fn rehearse(
    api: &Api,
    live: &Arc<LiveController>,
    parents: Vec<Object>,
    candidate: Revision,
    current: Option<Revision>,
    mut count_or_keep: impl FnMut(Effect) -> Option<Effect>,
) -> Result<Vec<Effect>> {
    let strays = Strays::new(api, &live.caches, live.controller.name());
    let trial = Trial {
        attempt: None,
        current: current.clone(),
        checks_rules: true,
        checks_conversion: true,
    };
    let live = live.clone();
    let now = jiff::Timestamp::now();
    let input_for = move |parent| DecisionInput {
        trial: Some(trial.clone()),
        ..live.input(&candidate, parent, now)
    };

    let progress = spinner("rehearsing");
    let total = parents.len();
    let mut done = 0;
    let mut kept = Vec::new();
    let on_effect = |effect| {
        kept.extend(count_or_keep(effect));
        done += 1;
        progress.set_message(format!("rehearsing: {done} of {total} parents"));
    };
    rehearse_fleet(parents, input_for, current, strays.finder(), on_effect).await?;
    drop(progress);

    if let Some(fault) = strays.fault() {
        warn(fault);
    }
    Ok(kept)
}

fn foreign_finalizers(parents: &[Object], grant: &Grant) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for parent in parents.iter().filter(|parent| grant.selects(parent)) {
        for name in &parent.finalizers {
            let is_oarlocks = name.starts_with(marks::FINALIZER_PREFIX);
            if !is_oarlocks && !grant.take_over.lists_finalizer(name) {
                *counts.entry(name.to_string()).or_default() += 1;
            }
        }
    }
    counts
}
