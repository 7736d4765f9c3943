//! Applies a rollout's limit on deletes to every parent, including a parent that the rehearsal did not cover.
//!
//! A parent has *met* a revision once that revision has made a plan for the parent in which no delete was held. Until
//! then, each delete in the parent's plan must be one that the rollout [released](Released), or one that the parent's
//! *baseline* would make too. The baseline is the revision that served the parent before.
//!
//! During a rollout the baseline is the current revision. The parents that have not met the candidate
//! when it completes are recorded in `status.behind`, with their baseline, until they do. So is each parent that names
//! another [version](super::versions) than the current one, with the revision that it last met.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{facts::ParentProgress, versions::Versions};
use crate::{
    api::{Behind, ControllerSpec, ControllerStatus, RolloutStatus},
    children::Released,
    model::{Object, ObjectKey, UidHash, UidSet},
};

/// What a controller's status says about the gates of all its parents.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeleteGates {
    current: Option<String>,
    candidate: Option<String>,
    /// The deletes that the latest rollout has released. They belong to the candidate if there is one, and otherwise
    /// to the current revision.
    released: Released,
    allows_any_delete: bool,
    allows_pins: bool,
    versions: Versions,
    /// Each entry of `status.behind`, with its `parents` parsed.
    behind: Vec<(Behind, UidSet)>,
}

impl DeleteGates {
    pub fn new(spec: &ControllerSpec, status: &ControllerStatus) -> Self {
        let allows_any_delete = spec.rollout.max_deletes.is_all();
        let released = status.rollout.as_ref().map(|rollout| Released {
            deletes: Arc::new(UidSet::parse(&rollout.deletes)),
            is_unlimited: allows_any_delete || rollout.deletes == RolloutStatus::ANY_DELETE,
            is_approved: rollout.approved,
        });
        let parse = |behind: &Behind| (behind.clone(), UidSet::parse(&behind.parents));
        Self {
            current: status.current.as_ref().map(|it| it.revision.clone()),
            candidate: status.candidate.as_ref().map(|it| it.revision.clone()),
            released: released.unwrap_or_default(),
            allows_any_delete,
            behind: status.behind.iter().map(parse).collect(),
            allows_pins: spec.rollout.allow_pins,
            versions: Versions::new(status),
        }
    }

    pub fn released_for(&self, revision: &str) -> Released {
        if self.candidate.as_deref().or(self.current.as_deref()) == Some(revision) {
            return self.released.clone();
        }
        Released {
            is_unlimited: self.allows_any_delete,
            ..Released::default()
        }
    }

    /// The baseline of a parent that `revision` is about to serve, or `None` if the parent needs no
    /// check. `met` is the revision that the parent is known to have met last.
    pub fn baseline_of<'a>(
        &'a self,
        parent: &Object,
        revision: &str,
        met: Option<&'a str>,
    ) -> Option<&'a str> {
        if met == Some(revision) {
            return None;
        }
        let current = self.current.as_deref()?;
        let recorded = self.recorded(&parent.key, UidHash::of(&parent.uid));
        // A move to another version is checked in either direction.
        let last = met.or(recorded).unwrap_or(current);
        if self.allows_pins
            && parent.plugin_version.is_some()
            && self.versions.of(last) != self.versions.of(revision)
        {
            return Some(last);
        }
        let baseline = recorded.filter(|_| met != Some(current)).unwrap_or(current);
        // A pin to an earlier revision is a person's own choice.
        let is_pin = revision != current && self.candidate.as_deref() != Some(revision);
        (baseline != revision && !is_pin).then_some(baseline)
    }

    /// The revision that last served the parent, as far as the status shows that and still names it.
    pub fn last_of(&self, parent: &Object) -> Option<&str> {
        let recorded = self.recorded(&parent.key, UidHash::of(&parent.uid));
        let known = recorded.filter(|it| self.versions.of(it).is_some());
        known.or(self.current.as_deref())
    }

    /// The revision that `status.behind` has for this parent.
    fn recorded(&self, parent: &ObjectKey, hash: UidHash) -> Option<&str> {
        let entries = || self.behind.iter();
        let listed = entries().find(|(_, listed)| listed.contains(hash));
        let (entry, _) = listed.or_else(|| entries().find(|(it, _)| is_outside(it, parent)))?;
        Some(&entry.revision)
    }
}

/// Whether the parent is in a namespace that the entry's rollout did not watch. `entry.outside` lists the namespaces
/// that it did watch, and is empty in an entry that lists its parents one by one.
fn is_outside(entry: &Behind, parent: &ObjectKey) -> bool {
    let is_watched = entry.outside.iter().any(|name| **name == *parent.namespace);
    !entry.outside.is_empty() && !parent.namespace.is_empty() && !is_watched
}

/// The revisions that must be loaded, since a parent that is watched may need one as its baseline.
pub fn baselines<'a>(spec: &ControllerSpec, status: &'a ControllerStatus) -> Vec<&'a str> {
    let is_needed = |entry: &&Behind| !entry.parents.is_empty() || watches_more_than(entry, spec);
    let needed = status.behind.iter().filter(is_needed);
    needed.map(|entry| &*entry.revision).collect()
}

/// Whether the controller now watches a namespace that the entry's rollout did not.
fn watches_more_than(entry: &Behind, spec: &ControllerSpec) -> bool {
    let watched = &spec.parent.watch_namespaces;
    !entry.outside.is_empty()
        && (watched.is_empty() || watched.iter().any(|name| !entry.outside.contains(name)))
}

/// A parent that is watched, and that has children or is served.
pub struct Watched {
    pub key: ObjectKey,
    pub hash: UidHash,
    /// See [`ParentProgress::met`].
    pub met: Option<Arc<str>>,
    pub pin: Option<Arc<str>>,
    pub names_version: bool,
}

impl From<&ParentProgress> for Watched {
    fn from(parent: &ParentProgress) -> Self {
        Self {
            key: parent.key.clone(),
            hash: parent.bucket,
            met: parent.met.clone(),
            pin: parent.pin.clone(),
            names_version: parent.version.is_some(),
        }
    }
}

/// Brings `next.behind` up to date with what has happened since the `stored` status. `parents` is called
/// only if any can be behind.
pub(crate) fn update_behind(
    stored: &ControllerStatus,
    next: &mut ControllerStatus,
    spec: &ControllerSpec,
    parents: impl FnOnce() -> Vec<Watched>,
) {
    let Some(current) = next.current.as_ref().map(|it| &*it.revision) else {
        return;
    };
    let replaced = stored.current.as_ref().map(|it| &*it.revision);
    let replaced = replaced.filter(|revision| *revision != current);
    if replaced.is_none() && stored.behind.is_empty() && !spec.rollout.allow_pins {
        return;
    }

    let gates = DeleteGates::new(spec, stored);
    let parents = parents();
    let mut by_baseline = BTreeMap::<&str, UidSet>::new();
    for parent in parents
        .iter()
        .filter(|it| it.met.as_deref() != Some(current))
    {
        let recorded = gates.recorded(&parent.key, parent.hash);
        let is_of_other_version = |met: &&str| gates.versions.of(met) != gates.versions.of(current);
        let met = parent.met.as_deref().filter(|_| parent.names_version);
        let chosen = parent.pin.as_deref().or(met.filter(is_of_other_version));
        let baseline = chosen.or(recorded).or(replaced);
        if let Some(baseline) = baseline.filter(|revision| *revision != current) {
            by_baseline
                .entry(baseline)
                .or_default()
                .extend([parent.hash]);
        }
    }

    // While only some namespaces are watched, a listed parent that is not seen may be in another.
    let watched = &spec.parent.watch_namespaces;
    let mut unwatched = Vec::new();
    if !watched.is_empty() {
        let seen: UidSet = parents.iter().map(|parent| parent.hash).collect();
        for (entry, listed) in &gates.behind {
            let unseen = listed.iter().filter(|hash| !seen.contains(*hash));
            by_baseline
                .entry(&entry.revision)
                .or_default()
                .extend(unseen);
        }
        unwatched = unwatched_entries(&stored.behind, watched, replaced);
    }

    let listed = by_baseline.into_iter().map(|(revision, parents)| Behind {
        revision: revision.into(),
        parents: parents.to_stored(),
        outside: Vec::new(),
    });
    let listed = listed.filter(|entry| !entry.parents.is_empty());
    next.behind = listed.chain(unwatched).collect();
}

/// The entries that stand for all the parents outside the `watched` namespaces, oldest first. `replaced` is the
/// revision that a rollout has just replaced, if any. An entry stops covering a namespace once that is watched, since
/// `update_behind` then lists its parents one by one.
fn unwatched_entries(stored: &[Behind], watched: &[String], replaced: Option<&str>) -> Vec<Behind> {
    let earlier = stored.iter().filter(|entry| !entry.outside.is_empty());
    let earlier = earlier.map(|entry| (&*entry.revision, &entry.outside[..]));
    let mut entries = Vec::<Behind>::new();
    for (revision, outside) in earlier.chain(replaced.map(|revision| (revision, watched))) {
        let outside: BTreeSet<_> = outside.iter().chain(watched).cloned().collect();
        let outside = Vec::from_iter(outside);
        if !entries.iter().any(|entry| entry.outside == outside) {
            entries.push(Behind {
                revision: revision.into(),
                parents: String::new(),
                outside,
            });
        }
    }
    entries
}
