//! Gathers the facts that a controller's sync is decided from.

use oarlock_core::{
    api::{LeftBehind, RevisionRecord},
    controller,
    controller::{CacheFacts, ControllerFacts, ControllerPlan, StoredRevision, WantedRevision},
    model::{GroupKind, Object, ObjectKey, Problem, UidHash, View, reason, text},
    rollout::delete_gate::Watched,
};
use oarlock_engine::Revision;
use oarlock_kube::{Loading, clock};

use super::{Leadership, actions::ActionResults};
use crate::operator::{
    controller::{input::SyncInput, logins::LoginTrial, parent_fit, rehearsal::Rehearsal, retired},
    reconciler::ServingConfig,
    revisions::Load,
    team,
};

impl Leadership {
    /// Describes the revision that the spec asks for, and checks that it fits the parent kind. A revision that fits is
    /// remembered in `self.fitting`, so that it is not checked at every sync.
    pub(super) async fn wanted_revision(
        &mut self,
        input: &SyncInput<'_>,
        config: &ServingConfig,
    ) -> WantedRevision {
        let load = input.wanted;
        let mut wanted = WantedRevision {
            is_loading: load.is_pending(),
            fault: load.obstacle(),
            ..Default::default()
        };
        if let Some((revision, record)) = &load.loaded {
            wanted.record = Some(record.clone());
            if self.fitting.as_ref() != Some(&revision.id) {
                wanted.misfit = self.check_fit(input, config, revision).await.err();
            }
            if wanted.misfit.is_none() {
                self.fitting = Some(revision.id.clone());
                // An endpoint that is down must not stand in the way of an undo.
                let is_it = |it: &RevisionRecord| *it.revision == *revision.id;
                let is_undo = input.stored.history.iter().any(|it| is_it(&it.record))
                    && !input.stored.current.iter().any(is_it);
                let logins = self.logins.as_ref().filter(|_| !is_undo);
                wanted.misfit = logins.and_then(LoginTrial::obstacle);
            }
        }
        wanted
    }

    /// Fails if the revision was written for another kind, cannot have the CRD that it needs, or is a team's and needs
    /// more than is granted.
    async fn check_fit(
        &self,
        input: &SyncInput<'_>,
        config: &ServingConfig,
        revision: &Revision,
    ) -> Result<(), Problem> {
        let description = revision.plugin.description();
        let is_current = input
            .stored
            .current
            .as_ref()
            .is_some_and(|it| *it.revision == *revision.id);
        parent_fit::check_kind(&config.resource, description)?;
        if input.controller.spec.delegate.is_some() && !is_current {
            team::check_grant(input.object, revision, &self.host.namespace)?;
        }
        if self.crd.is_none() || description.crd.is_none() {
            let spec = &input.controller.spec.parent;
            return parent_fit::check_fields(&input.api, spec, &config.resource, description).await;
        }

        if is_current {
            return Ok(());
        }
        if input
            .current
            .iter()
            .chain(&input.converter)
            .any(Load::is_pending)
        {
            return Err(Problem::waiting(
                reason::LOADING,
                "the plugin is being loaded",
            ));
        }
        input.mover(&self.host, config).check(revision).await
    }

    /// Gathers the facts and decides. `written` says how this sync's writes went, and is the default before any write.
    /// `None` asks for a quick decision that does not count the parents, of which only the `Serve` action may be used.
    pub(super) fn decide(
        &self,
        input: &SyncInput<'_>,
        config: &ServingConfig,
        wanted: &WantedRevision,
        written: Option<ActionResults>,
    ) -> ControllerPlan {
        let parents = written
            .as_ref()
            .and_then(|_| self.reconciler.parent_states().all_progress());
        let written = written.unwrap_or_default();
        let is_listing_namespaces = self
            .namespaces
            .as_ref()
            .is_some_and(|it| it.loading() != Loading::Done);
        let namespaces_unready =
            is_listing_namespaces.then(|| Problem::waiting(reason::LOADING, "listing Namespace"));
        let stored = |load: &Load| match &load.fault {
            Some(fault) => StoredRevision::Lost(fault.clone()),
            None if load.is_pending() => StoredRevision::Loading,
            None => StoredRevision::Loaded,
        };
        let with_use = |rule| {
            (
                Clone::clone(rule),
                retired::is_in_use(rule, &config.fleet.grant, &config.caches, &config.parents),
            )
        };
        let count = |kind| Some(config.caches.children(&kind)?.count() as i64);
        controller::decide(&ControllerFacts {
            controller: input.controller,
            wanted: wanted.clone(),
            current: input.current.as_ref().map(stored),
            candidate: input.candidate.as_ref().map(stored),
            converter: input.converter.as_ref().map(stored),
            pinned: input.pinned.iter().map(stored).collect(),
            crd: self.crd.as_ref().map(|crd| {
                crd.facts(
                    &input.crd_revisions(),
                    input.others.run_another_module_than(input.controller),
                )
            }),
            child_crds: self
                .child_crd_job_for(input)
                .and_then(|job| job.result())
                .unwrap_or_default(),
            parent_is_namespaced: config.resource.namespaced,
            caches: CacheFacts {
                unready: config.caches.unready().or(namespaces_unready),
                allow_reconciles: self.reconciler.can_decide_on(&config.caches)
                    && !is_listing_namespaces,
                refused: config.caches.refused(),
                down_read: down_read(input, config),
                externals: count(GroupKind::of_externals()),
                patches: count(GroupKind::of_patches()),
                left_behind: left_behind(config),
            },
            knows_policies: config.knows_policies,
            is_leading: self.host.fence.is_open(),
            retired: config.fleet.grant.retired.iter().map(with_use).collect(),
            parents_need_finalizer: self.reconciler.needs_release_parents_finalizer(),
            has_released_parents: written.has_released_parents,
            action_failure: written.failure,
            parents: parents.as_deref(),
            unselected: &|| unselected_with_children(config),
            selects: &|step, key| config.selects(step, key),
            rehearsed: self.rehearsal_for(config).and_then(Rehearsal::result),
            serving_since: self.reconciler.open_since(),
            now: clock::now(),
        })
    }
}

/// The problem with a kind that the grant lets the plugin read, and that cannot be read now. Reads that are in the
/// grant only for another revision are ignored. So are those whose version the candidate may be about to add to a CRD.
fn down_read(input: &SyncInput<'_>, config: &ServingConfig) -> Option<Problem> {
    let wanted = input.wanted.revision()?;
    let description = wanted.plugin.description();
    let awaits_crd = |(api_version, kind): (&str, &str)| {
        let kind = GroupKind::new(api_version, kind);
        let mut managed = input.controller.spec.managed_child_crds();
        input.stored.candidate.is_some()
            && managed.any(|name| name.split_once('.').is_some_and(|it| *it.1 == *kind.group))
    };
    config.caches.down_read(|read| {
        !description.is_left_over(read, &input.controller.metadata) && !awaits_crd(read)
    })
}

/// The parents that the controller does not select, but that still have children of this controller.
fn unselected_with_children(config: &ServingConfig) -> Vec<Watched> {
    let mut parents = config.parents.all();
    parents.retain(|it| {
        !config.fleet.grant.selects(it) && !config.caches.claimants(&it.key).is_empty()
    });
    let watched = |parent: Object| Watched {
        hash: UidHash::of(&parent.uid),
        key: parent.key.clone(),
        met: None,
        pin: None,
        names_version: false,
    };
    parents.into_iter().map(watched).collect()
}

/// The records whose parent does not exist, if there are any.
fn left_behind(config: &ServingConfig) -> Option<LeftBehind> {
    const SAMPLES: usize = 5;
    let kinds = config.fleet.grant.record_kinds();
    let records = kinds.filter_map(|kind| config.caches.children(&kind));
    let mut left: Vec<_> = (records.flat_map(|cache| cache.all()))
        .filter_map(|record| Some((record.marks.as_ref()?.parent.clone(), record.key.clone())))
        .filter(|(parent, _)| config.parents.get(parent).is_none())
        .collect();
    left.sort();
    let describe = |(parent, key): &(ObjectKey, ObjectKey)| {
        text::clipped(&format!("{key}, of {parent} (record {})", key.name), 512)
    };
    (!left.is_empty()).then(|| LeftBehind {
        count: left.len() as i64,
        samples: left.iter().take(SAMPLES).map(describe).collect(),
    })
}
