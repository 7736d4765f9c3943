//! Rehearses a controller's plugin on the live parents.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use oarlock_core::{
    api::WasmController,
    guest::Guest,
    model::{Grant, Object, ObjectKey, marks, text},
};
use oarlock_engine::{DecisionInput, Revision, Trial};
use oarlock_kube::{Api, Strays};
use oarlock_live::{LiveController, child_crds::Plugins, managed::controllers};
use oarlock_manifests::install::{Access, Draft};
use oarlock_rehearsal::{DryRunner, InputFor, Rehearsal, Report, Untried};
use serde_json::{Value, json};

use super::{
    Outlook, crds,
    crds::{CrdAction, CrdPreview},
};
use crate::reader::ClusterReader;

/// For how long a dry run is repeated whose error may pass. A person is waiting.
const PATIENCE: Duration = Duration::from_secs(2);

/// How a preview is made.
#[derive(Default)]
pub struct PreviewOptions {
    /// The time that the plugins are told, if that is not the present.
    pub at: Option<Timestamp>,
    /// Whether the controller's service account has the rights for the previewed grant already.
    pub is_granted: bool,
}

/// What a plugin would change on a controller's live parents, as `diff` and `load` show it.
#[derive(Default)]
pub struct Preview {
    pub outlook: Outlook,
    pub(super) report: Report,
    /// Whether no revision serves yet.
    is_first: bool,
    pub(super) crds: Vec<CrdPreview>,
    /// How many parents are not rehearsed, since they are paused or pinned.
    pub(super) skipped: usize,
    /// How many of those name another version.
    pub(super) of_other_versions: usize,
    /// For a first load: the finalizers that others have put on the parents and that would stay, each
    /// with the number of its parents.
    pub(super) finalizers: BTreeMap<String, usize>,
    /// The access that the controller lacks, and `load` would ask for.
    pub asked: Vec<Access>,
    /// What else the preview could not find out, and why.
    pub unknown: Vec<String>,
}

impl Preview {
    /// `resource` is the WasmController as `load` would store it. It need not exist.
    pub async fn of(
        reader: &ClusterReader,
        resource: &Draft,
        plugin: Arc<dyn Guest>,
        options: PreviewOptions,
    ) -> Result<Self> {
        let mut controller = resource.controller()?;
        let api = &(reader.cluster.client_for)(&controller.service_account())?;
        let candidate = Revision::new(plugin.clone(), &controller.spec.config)?;
        let mut preview = Self::default();
        if controller.metadata.uid.is_none() {
            if !may_have_parents(api, &controller).await? {
                let plugins = Plugins {
                    own: plugin,
                    replaced: None,
                    pinned: Vec::new(),
                };
                preview.crds =
                    crds::preview(api, &controller, plugins, &mut preview.unknown).await?;
                preview.outlook = Outlook::of_objections(crds::objections(&preview.crds));
                return Ok(preview);
            }
            // The controller does not exist yet. It will be the youngest, so any other controller that
            // owns the kind keeps its parents.
            controller.metadata.creation_timestamp = Some(Timestamp::now().into());
        }
        let all = controllers(&reader.cluster.api).await?;
        let mut live = reader.open(controller, &all).await?;
        let (current, plugins) = load_revisions(reader, &mut live, plugin).await;
        let changing_crds = plugins
            .changing_crds(
                live.controller.name(),
                &live.controller.spec.manage_child_crds,
            )
            .await;
        preview.crds = crds::preview(api, &live.controller, plugins, &mut preview.unknown).await?;

        let parents = preview.choose_parents(&live, &candidate);
        let mut serving = preview
            .load_serving(&mut live, &parents, &candidate)
            .await?;
        // A revision never differs from itself. So at another time, all that it would have done by then is shown.
        let is_forecast =
            options.at.is_some() && current.as_ref().is_some_and(|it| it.id == candidate.id);
        serving.retain(|_, _| !is_forecast);
        let live = Arc::new(live);
        preview.is_first = (live.controller.status.as_ref()).is_none_or(|it| it.current.is_none());
        if preview.is_first && !live.fleet.grant.decorates() {
            preview.finalizers = foreign_finalizers(&parents, &live.fleet.grant);
        }
        let strays = Strays::new(api, &live.caches, live.controller.name());
        let progress = reader.spinner("rehearsing");
        let total = parents.len();
        let rehearsal = Rehearsal {
            parents,
            input_for: inputs(
                &live,
                &candidate,
                current,
                serving,
                options.at.unwrap_or_else(Timestamp::now),
            ),
            find_stray: strays.finder(),
            dry_runner: DryRunner {
                account: api.acting_as(reader.host_namespace(), &live.controller.service_account()),
                user: reader.user().cloned(),
                is_granted: options.is_granted,
                caches: live.caches.clone(),
                grant: live.fleet.grant.clone(),
                parent_resource: live.parent_resource.clone(),
                changing_crds,
                patience: PATIENCE,
            },
            // On a first load there is no revision to compare with.
            shows_every_failure: preview.is_first,
            tries_each_estimate: true,
            has_live_work: Box::new(|| false),
            on_progress: Box::new(move |done| {
                progress.set_message(format!("rehearsing: {done} of {total} parents"))
            }),
        };
        preview.report = rehearsal.run().await?;
        preview.unknown.extend(strays.fault());
        preview.unknown.extend(reader.take_warnings());

        let mut judged = preview.report.sum.clone();
        judged.crd_objections = crds::objections(&preview.crds);
        preview.outlook = Outlook::of(&live, &candidate, &judged, resource.is_changed()).await?;
        if preview.report.untried.iter().any(Untried::is_left_to_host)
            && matches!(preview.outlook, Outlook::Proceeds)
        {
            preview.outlook = Outlook::Unknown;
        }
        Ok(preview)
    }

    /// Returns the parents that take part in the candidate's rollout, and counts those that are not rehearsed.
    fn choose_parents(&mut self, live: &LiveController, candidate: &Revision) -> Vec<Object> {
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
        self.of_other_versions = parents.iter().filter(names_another).count();
        self.skipped = parents.iter().filter(is_skipped).count();
        parents.retain(|parent| assignment.takes_part(parent, &version));
        parents
    }

    /// Returns the revision that serves each parent, as far as that can be loaded.
    async fn load_serving(
        &mut self,
        live: &mut LiveController,
        parents: &[Object],
        candidate: &Revision,
    ) -> Result<HashMap<ObjectKey, Revision>> {
        let mut serving = HashMap::new();
        for (id, parents) in live.by_revision(parents.to_vec()).await? {
            let Ok(revision) = live.load(&id).await else {
                continue;
            };
            let moves_back = |it: &&Object| live.fleet.assignment.stays_on(it).is_none();
            let moved_back = parents.iter().filter(moves_back).count();
            if live.fleet.is_candidate(&revision) && revision.id != candidate.id && moved_back > 0 {
                self.unknown.push(format!(
                    "{} on the candidate {id}; a load moves those back to the current revision at once, and nothing holds that move",
                    text::count(moved_back, "parent is", "parents are")
                ));
            }
            serving.extend(parents.iter().map(|it| (it.key.clone(), revision.clone())));
        }
        Ok(serving)
    }

    /// Records why `load` would refuse the parent's CRD.
    pub fn add_refusal(&mut self, crd: &Value, cause: &anyhow::Error) {
        let name = crd["metadata"]["name"].as_str().unwrap_or_default();
        let message = format!("`oarlock load` would fail: {cause:#}");
        self.crds.retain(|it| it.name != name);
        self.crds
            .push(CrdPreview::new(name, CrdAction::Fail, &message));
        self.outlook = Outlook::Refused(vec![format!("the CRD {name} cannot be upgraded")]);
    }

    /// How many parents would fail. Those that fail with the current revision too are left out.
    pub(super) fn failed(&self) -> i64 {
        match self.is_first {
            true => self.report.sum.failing.len() as i64,
            false => self.report.sum.failed,
        }
    }

    pub fn has_parents(&self) -> bool {
        self.report.sum.parents > 0
    }

    /// Whether nothing would change.
    pub fn is_empty(&self) -> bool {
        self.asked.is_empty()
            && self.report.sum.outage.is_none()
            && self.shown_groups().next().is_none()
            && self.crds.iter().all(|it| it.action == CrdAction::Keep)
    }

    pub fn to_json(&self) -> Value {
        let Report { sum, groups, .. } = &self.report;
        json!({
            "verdict": self.outlook,
            "parents": sum.parents,
            "create": sum.create,
            "update": sum.update,
            "delete": sum.delete,
            "restart": sum.restart,
            "editedParents": sum.edited_parents,
            "failed": self.failed(),
            "skipped": self.skipped as i64 + sum.unplayed,
            "tried": self.report.tried,
            "untried": self.report.untried,
            "asks": self.asked,
            "warnings": self.report.warnings,
            "unknown": self.unknown,
            "groups": groups,
            "crds": self.crds,
        })
    }
}

/// Loads the current revision, and those whose CRDs have a part in the rollout of `own`.
async fn load_revisions(
    reader: &ClusterReader,
    live: &mut LiveController,
    own: Arc<dyn Guest>,
) -> (Option<Revision>, Plugins) {
    let status = live.controller.status.clone().unwrap_or_default();
    let mut current = None;
    if let Some(record) = &status.current {
        match live.load(&record.revision).await {
            Ok(revision) => current = Some(revision),
            Err(error) => reader.warn(format!("comparing with the live children alone: {error:#}")),
        }
    }
    let mut pinned = Vec::new();
    if !own.description().child_crds.is_empty() {
        for entry in status.history.iter().filter(|it| it.pinned_parents > 0) {
            let revision = live.load(&entry.record.revision).await;
            pinned.extend(revision.map(|it| it.plugin));
        }
    }
    let replaced = current.as_ref().map(|it| it.plugin.clone());
    (
        current,
        Plugins {
            own,
            replaced,
            pinned,
        },
    )
}

/// Returns the function that builds each parent's input, with the checks of a trial.
fn inputs(
    live: &Arc<LiveController>,
    candidate: &Revision,
    current: Option<Revision>,
    serving: HashMap<ObjectKey, Revision>,
    now: Timestamp,
) -> Arc<InputFor> {
    let trial = Trial {
        attempt: None,
        current,
        checks_rules: true,
        checks_conversion: true,
    };
    let (live, candidate) = (live.clone(), candidate.clone());
    Arc::new(move |parent| {
        let serving = serving.get(&parent.key).cloned();
        let input = DecisionInput {
            trial: Some(trial.clone()),
            ..live.input(&candidate, parent, now)
        };
        (input, serving)
    })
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
