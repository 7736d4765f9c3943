//! One sync of a WasmController: from the facts that the host has gathered to the next status and the
//! actions to take. It has the same shape as the decision about a parent, and no I/O either.
//!
//! The actions follow from the *stored* status. A change of the status takes effect only in a later sync,
//! once it has been written. So if a host dies at any point, the next can carry on from the status.

use jiff::Timestamp;

use super::{
    child_crds,
    child_crds::{ChildCrdMove, ChildCrdProgress},
    crd,
    crd::{CrdFacts, CrdMove},
    reach::Reach,
};
use crate::{
    api::{
        ChildRule, ControllerStatus, LeftBehind, ParentCounts, Phase, RevisionRecord, Role,
        RolloutStep, WasmController,
    },
    model::{Namespaces, ObjectKey, Problem, marks, reason::LOADING},
    rollout::{
        ParentProgress, Rehearsed, assignment::Cohort, attempt, delete_gate, facts, history,
        of_controller,
    },
};

/// Everything that [`decide`] decides on.
pub struct ControllerFacts<'a> {
    /// The WasmController, with its stored status.
    pub controller: &'a WasmController,
    /// The revision that the spec asks for.
    pub wanted: WantedRevision,
    /// The revisions that the stored status names.
    pub current: Option<StoredRevision>,
    pub candidate: Option<StoredRevision>,
    pub converter: Option<StoredRevision>,
    /// The earlier revisions that parents are pinned to, or stay on.
    pub pinned: Vec<StoredRevision>,
    /// `None` unless the host manages the parent kind's CRD.
    pub crd: Option<CrdFacts>,
    /// How the move on the child CRDs is going that is due under the stored status.
    pub child_crds: ChildCrdProgress,
    pub parent_is_namespaced: bool,
    pub caches: CacheFacts,
    /// Whether every policy that covers the controller's children is ready to judge them.
    pub knows_policies: bool,
    /// Whether this host holds the lease, and has renewed it recently enough to write.
    pub is_leading: bool,
    /// The rules that have left the grant, each with whether it still has children to prune.
    pub retired: Vec<(ChildRule, bool)>,
    /// Whether some parent has the controller's finalizer, or is waiting to get it.
    pub parents_need_finalizer: bool,
    /// Whether [`Action::ReleaseParents`] has succeeded under this generation of the spec.
    pub has_released_parents: bool,
    /// Why the last [`Action::ReleaseParents`] or [`Action::AddFinalizer`] failed.
    pub action_failure: Option<Problem>,
    /// `None` until every parent has been reconciled once.
    pub parents: Option<&'a [ParentProgress]>,
    /// The parents that the controller does not select, and that have children of its making.
    pub unselected: &'a dyn Fn() -> Vec<delete_gate::Watched>,
    /// Whether a rollout step's selectors match the parent with this key.
    pub selects: &'a dyn Fn(&RolloutStep, &ObjectKey) -> bool,
    /// The rehearsal of the stored candidate under this generation of the spec, once it has ended.
    pub rehearsed: Option<Rehearsed>,
    /// Since when the reconciler has been open, if it is.
    pub serving_since: Option<Timestamp>,
    pub now: Timestamp,
}

/// The revision that the spec asks for. If it has neither a record nor a fault, it is still loading.
#[derive(Clone, Default)]
pub struct WantedRevision {
    /// The last revision that was loaded for the spec.
    pub record: Option<RevisionRecord>,
    pub is_loading: bool,
    /// Why it cannot be loaded.
    pub fault: Option<Problem>,
    /// Why it cannot serve the parent kind, such as a field that the cluster's CRD lacks.
    pub misfit: Option<Problem>,
}

/// The state of a revision that the stored status names.
#[derive(Clone, Debug, PartialEq)]
pub enum StoredRevision {
    Loading,
    Loaded,
    /// Its module cannot be fetched from any source, or no longer loads.
    Lost(Problem),
}

/// The state of the controller's watch caches.
#[derive(Clone, Default)]
pub struct CacheFacts {
    /// Why the caches are not complete yet.
    pub unready: Option<Problem>,
    /// Whether they hold enough to reconcile the parents that have been listed so far.
    pub allow_reconciles: bool,
    /// A watch that is refused, though reconciles go on without it.
    pub refused: Option<Problem>,
    /// A read of the spec's revision is down. It fails only the parents that make it, but no rehearsal could
    /// cover those.
    pub down_read: Option<Problem>,
    /// The numbers of externals and of patches, if the controller may have any and they have been listed.
    pub externals: Option<i64>,
    pub patches: Option<i64>,
    /// Those of them whose parent is not in the cache.
    pub left_behind: Option<LeftBehind>,
}

/// Something that the host must do for a WasmController, besides writing its status.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Give the reconciler the stored revisions, with these parents for the candidate. Only while `is_open`
    /// may it reconcile.
    Serve {
        cohort: Cohort,
        is_open: bool,
    },
    /// Make this move on the CRD, unless it is under way or done. Without this action, a move that is
    /// under way is given up.
    MoveCrd(CrdMove),
    /// Make the move on the child CRDs that is due, unless it is under way or done. Without this action, a move that
    /// is under way is given up.
    MoveChildCrds,
    /// Rehearse the stored candidate, unless that is under way or done.
    Rehearse,
    EndRehearsal,
    /// Take the controller's finalizer off the parents outside these namespaces.
    ReleaseParents {
        kept: Namespaces,
    },
    /// Add [`marks::RELEASE_PARENTS`] to the WasmController, so that its parents are released
    /// before it is deleted.
    AddFinalizer,
    /// Sync again after a backoff, since nothing that is watched will say when the obstacle is gone.
    Retry,
    /// Sync again in a second, since a rollout step can time out.
    WatchClock,
}

/// The result of [`decide`].
pub struct ControllerPlan {
    /// The next status. The caller sets its conditions from `obstacle`.
    pub status: ControllerStatus,
    /// What keeps the spec's revision from serving.
    pub obstacle: Option<Problem>,
    /// To be taken in this order, before the status is written.
    pub actions: Vec<Action>,
}

pub fn decide(facts: &ControllerFacts<'_>) -> ControllerPlan {
    let spec = &facts.controller.spec;
    let stored = facts.controller.status.clone().unwrap_or_default();
    let mut status = stored.clone();
    let unready = facts.unready();
    let reach = Reach::of(facts, &status);

    // `may_write` is about the spec and the stored status, and `can_decide` is about what this host has loaded. The
    // reconciler is open, and so reconciles parents, only if both hold and this host leads.
    let may_write = reach.is_stored && !spec.suspend && status.current.is_some();
    let can_decide =
        facts.caches.allow_reconciles && !facts.is_loading_stored() && facts.knows_policies;
    let is_open = may_write && can_decide && facts.is_leading;
    let mut actions = vec![Action::Serve {
        cohort: Cohort::of_candidate(&stored),
        is_open,
    }];

    let release_action = reach.record(facts, &mut status);
    actions.extend(release_action);

    let has_finalizer = facts
        .controller
        .metadata
        .finalizers
        .iter()
        .flatten()
        .any(|name| name == marks::RELEASE_PARENTS);
    // The CRD must stop calling a converter before the WasmController goes.
    let needs_finalizer = facts.parents_need_finalizer || stored.crd.converter.is_some();
    if needs_finalizer && !has_finalizer {
        actions.push(Action::AddFinalizer);
    }
    let is_acting = actions
        .iter()
        .any(|action| matches!(action, Action::ReleaseParents { .. } | Action::AddFinalizer));
    let action_failure = facts.action_failure.clone().filter(|_| is_acting);

    status.parents = facts.parents.map(count_parents).or(status.parents);
    if facts.caches.unready.is_none() {
        (status.externals, status.patches) = (facts.caches.externals, facts.caches.patches);
        if facts.parents.is_some() {
            status.left_behind = facts.caches.left_behind.clone();
        }
    }
    // A team may not be able to read the parents' own status.
    if spec.parent.role != Role::Decorate && spec.delegate.is_none() {
        status.unready.clear();
    } else if let Some(parents) = facts.parents {
        status.unready = super::unready::from_progress(parents);
    }
    let serves_spec = status
        .current
        .as_ref()
        .zip(facts.wanted.record.as_ref())
        .is_some_and(|(current, wanted)| current.revision == wanted.revision);
    status
        .delegated
        .take_if(|_| spec.delegate.is_none() && serves_spec);

    actions.extend(manage_crd(facts, &stored, &mut status, has_finalizer));
    actions.extend(manage_child_crds(facts, &stored, &mut status));
    let crd_failure = facts.crd.as_ref().and_then(|crd| crd.failure.clone());
    let child_crd_failure = facts.child_crds.failure().cloned();
    // A rehearsal must see the parents with the defaults that they are about to get.
    let is_settling = facts
        .crd
        .as_ref()
        .is_some_and(|crd| crd::is_settling(&status, crd))
        && crd_failure.is_none()
        && !spec.suspend;
    let may_rehearse = unready.is_none()
        && facts.caches.down_read.is_none()
        && facts.wanted.misfit.is_none()
        && !is_settling;
    actions.extend(roll_out(facts, &mut status, is_open, may_rehearse));
    history::update(&stored, &mut status, spec, facts.parents, facts.now);
    if let Some(parents) = facts.parents {
        let watched = || {
            parents
                .iter()
                .map(Into::into)
                .chain((facts.unselected)())
                .collect()
        };
        delete_gate::update_behind(&stored, &mut status, spec, watched);
    }

    let is_held_up = action_failure.is_some()
        || crd_failure.is_some()
        || facts.wanted.misfit.is_some()
        || unready.is_some();
    if is_held_up || (may_write && !is_open) || !facts.retired.is_empty() {
        actions.push(Action::Retry);
    }

    // The first of these that applies is reported, so the most serious come first.
    let obstacles = [
        facts.wanted.fault.clone(),
        facts.wanted.misfit.clone(),
        unready.clone().filter(|problem| problem.reason != LOADING),
        facts.lost_revision(),
        facts.caches.refused.clone(),
        facts.caches.down_read.clone(),
        action_failure,
        crd_failure.clone().filter(|_| crd::is_extending(&stored)),
        child_crd_failure
            .clone()
            .filter(|_| crd::is_extending(&stored)),
        facts.wanted.is_loading.then(plugin_is_loading),
        unready,
        of_controller::obstacle(&facts.controller.name_in_commands(), &status, facts.parents),
        // This comes after the rollout, whose candidate may be the fix for it.
        crd_failure,
        child_crd_failure,
        child_crds::unfinished_work(spec, &status),
        facts
            .crd
            .as_ref()
            .and_then(|crd| crd::unfinished_work(&status, crd))
            .filter(|_| !spec.suspend),
    ];
    ControllerPlan {
        status,
        obstacle: obstacles.into_iter().flatten().next(),
        actions,
    }
}

fn plugin_is_loading() -> Problem {
    Problem::waiting(LOADING, "the plugin is being loaded")
}

impl ControllerFacts<'_> {
    fn stored_revisions(&self) -> impl Iterator<Item = &StoredRevision> {
        self.current
            .iter()
            .chain(&self.candidate)
            .chain(&self.converter)
    }

    fn is_loading_stored(&self) -> bool {
        self.stored_revisions()
            .any(|revision| *revision == StoredRevision::Loading)
    }

    fn lost_revision(&self) -> Option<Problem> {
        self.stored_revisions()
            .chain(&self.pinned)
            .find_map(|revision| match revision {
                StoredRevision::Lost(problem) => Some(problem.clone()),
                _ => None,
            })
    }

    /// Why no decision can be made about every parent yet.
    fn unready(&self) -> Option<Problem> {
        if self.caches.unready.is_some() {
            self.caches.unready.clone()
        } else if self.is_loading_stored() {
            Some(plugin_is_loading())
        } else if !self.knows_policies {
            Some(Problem::waiting(LOADING, "the policies are being loaded"))
        } else {
            None
        }
    }
}

/// Updates `status.crd`, including the choice of converter, and returns the move to make on a managed CRD.
/// `has_finalizer` says that the WasmController has [`marks::RELEASE_PARENTS`]. A CRD must not call a converter
/// without it, since the WasmController could then be deleted while the CRD still calls it.
fn manage_crd(
    facts: &ControllerFacts<'_>,
    stored: &ControllerStatus,
    status: &mut ControllerStatus,
    has_finalizer: bool,
) -> Option<Action> {
    let Some(crd_facts) = &facts.crd else {
        status.crd.pending = false;
        status.crd.widened = false;
        return None;
    };
    if facts.is_loading_stored() {
        return None;
    }

    // Every replica must be able to find the converter before the API server calls it. So no move is made until the
    // stored status names the converter.
    status.crd.converter = crd::converter(stored, crd_facts);
    if status.crd.converter != stored.crd.converter
        || (stored.crd.converter.is_some() && !has_finalizer)
    {
        return None;
    }

    let wanted = crd::move_for(stored, crd_facts, facts.controller.spec.suspend);
    // `widened` must be stored before the CRD is extended, so that a later host knows to restore the CRD.
    status.crd.widened |= wanted == CrdMove::Extend && stored.current.is_some();
    if wanted == CrdMove::Extend && status.crd.widened != stored.crd.widened {
        return None;
    }
    if matches!(wanted, CrdMove::Settle | CrdMove::Restore) && crd_facts.finished == Some(wanted) {
        status.crd.pending = false;
        status.crd.widened = false;
    }
    Some(Action::MoveCrd(wanted))
}

/// Returns the action for the move on the child CRDs that is due, and records when they have been settled.
fn manage_child_crds(
    facts: &ControllerFacts<'_>,
    stored: &ControllerStatus,
    status: &mut ControllerStatus,
) -> Option<Action> {
    let spec = &facts.controller.spec;
    let due = child_crds::move_for(spec, stored);
    let fingerprint = child_crds::fingerprint(spec, stored);
    let has_settled =
        due == Some(ChildCrdMove::Settle) && facts.child_crds == ChildCrdProgress::Finished;
    if has_settled {
        status.crd.children_settled_for = fingerprint;
    } else if status.crd.children_settled_for != fingerprint {
        // A move may change the CRDs and then be given up, because the earlier fingerprint is back.
        status.crd.children_settled_for.clear();
    }
    // A file or a tag may hold another module by now, whose rehearsal must come first.
    let [wanted, current] =
        [&facts.wanted.record, &stored.current].map(|it| Some(&it.as_ref()?.sha256));
    let is_superseded = due == Some(ChildCrdMove::Settle) && wanted != current;
    (due.is_some() && !is_superseded && !facts.is_loading_stored()).then_some(Action::MoveChildCrds)
}

/// Records the spec's revision in the status, and advances the rollout by at most one transition.
fn roll_out(
    facts: &ControllerFacts<'_>,
    status: &mut ControllerStatus,
    is_open: bool,
    may_rehearse: bool,
) -> Vec<Action> {
    let spec = &facts.controller.spec;
    let approval = facts
        .controller
        .metadata
        .annotations
        .as_ref()
        .and_then(|all| all.get(marks::APPROVE))
        .map(String::as_str);
    let candidate_id = |status: &ControllerStatus| {
        status
            .candidate
            .as_ref()
            .map(|record| record.revision.clone())
    };
    let stored_candidate = candidate_id(status);

    if let Some(record) = &facts.wanted.record
        && facts.wanted.misfit.is_none()
    {
        of_controller::propose(status, record);
    }
    let is_outdated = status
        .candidate
        .as_ref()
        .is_some_and(|record| record.plugin != spec.plugin || *record.config != spec.config);
    if is_outdated && !facts.wanted.is_loading {
        of_controller::withdraw(status);
    }

    let phase = status
        .candidate
        .as_ref()
        .and(status.rollout.as_ref())
        .map(|rollout| rollout.phase);
    // The facts are about the stored candidate, so a new one must be stored before it moves.
    let is_stored = stored_candidate == candidate_id(status) && !is_outdated;
    let awaits_dry_runs =
        phase == Some(Phase::Held) && status.rollout.as_ref().is_some_and(|it| it.awaits_dry_runs);
    let rehearses =
        (phase == Some(Phase::Rehearsing) || awaits_dry_runs) && is_stored && may_rehearse;
    let version = status.candidate.as_ref().map(|it| it.version.clone());
    let is_extended = crd::is_extending(status) && facts.child_crds == ChildCrdProgress::Finished;
    let awaits_child_crds = child_crds::needs_extending(spec, status) && !is_extended;
    let parent_crd_failure = facts.crd.as_ref().and_then(|crd| crd.failure.as_ref());
    let rollout_facts = facts::RolloutFacts {
        spec: &spec.rollout,
        version: version.as_deref().unwrap_or_default(),
        generation: facts.controller.metadata.generation,
        suspended: spec.suspend,
        approval,
        rehearsed: facts.rehearsed.as_ref().filter(|_| rehearses),
        parents: facts.parents.filter(|_| is_open),
        selects: facts.selects,
        awaits_crd: awaits_child_crds
            || facts
                .crd
                .as_ref()
                .is_some_and(|crd| crd.finished != Some(CrdMove::Extend)),
        crd_failure: parent_crd_failure.or(facts
            .child_crds
            .failure()
            .filter(|_| awaits_child_crds && crd::is_extending(status))),
        serving_since: facts.serving_since.unwrap_or(facts.now),
        now: facts.now,
    };
    if is_stored && facts.candidate == Some(StoredRevision::Loaded) {
        of_controller::advance(status, &rollout_facts);
        attempt::record(status, facts.parents, facts.now);
        let has_completed = status.candidate.is_none();
        status.crd.pending |= has_completed && facts.crd.is_some();
    }

    of_controller::record_hold(status, &rollout_facts);

    let rehearsal_action = if rehearses {
        Action::Rehearse
    } else {
        Action::EndRehearsal
    };
    let mut actions = vec![rehearsal_action];
    if phase == Some(Phase::Progressing) {
        actions.push(Action::WatchClock);
    }
    actions
}

fn count_parents(parents: &[ParentProgress]) -> ParentCounts {
    let obstacles = || parents.iter().map(|parent| parent.obstacle.as_ref());
    ParentCounts {
        total: parents.len() as i64,
        ready: obstacles().filter(Option::is_none).count() as i64,
        stalled: obstacles()
            .flatten()
            .filter(|obstacle| obstacle.stalled)
            .count() as i64,
    }
}

#[cfg(test)]
#[path = "tests.rs"]
mod tests;
