//! The differences from Helm that are allowed, because Oarlock's way is the safer.
//!
//! An allowance does not excuse whatever Oarlock does. It changes what is expected: by an edit of Helm's chart, by a
//! different command for Helm, or by an edit of Helm's account. Code in other files names the allowance that it serves.

use std::collections::BTreeSet;

use super::{
    actions::{Deed, Remedy},
    chart::{Family, Hook, Kind, Target},
    compare::Difference,
    observe::{Account, Change, Identity, KEEP, Key, Object, Objects, Record, SIDE},
    script::{Command, Ending, Step},
    templates::name_of,
};

/// The names of the allowances, as the manual lists them.
///
/// The sequences cannot show the last two. Both sides share one copy of `crds/`, and nobody runs `helm test`.
pub const NAMES: [&str; 10] = [
    "generated-values",
    "confirmed-pruning",
    "kept-objects",
    "containers-last",
    "hooks-in-place",
    "hooks-anew",
    "after-a-failure",
    "lookup",
    "crds",
    "test-hooks",
];

/// "hooks-anew": a hook's Job or Pod behaves as if it had `before-hook-creation`, which is also Helm's default.
pub fn policies_for_judge(kind: Kind, hook: &Hook) -> Vec<&'static str> {
    let mut policies = hook.policies.clone();
    if kind.runs() && !policies.is_empty() && !policies.contains(&"before-hook-creation") {
        policies.push("before-hook-creation");
    }
    policies
}

/// "hooks-in-place" is for the built-in kinds that run no Pods.
pub fn is_updated_in_place(kind: Kind) -> bool {
    !kind.runs() && !matches!(kind, Kind::Deployment | Kind::Widget)
}

/// What the allowances remember through one sequence.
#[derive(Default)]
pub struct Allowances {
    /// The objects that Oarlock has rightly kept where Helm deleted them. They are not compared again.
    spared: BTreeSet<Key>,
    /// The objects that had `keep` in the last revision to render them, whether or not that revision was written.
    kept_by_chart: BTreeSet<Key>,
    /// The UIDs of the objects that Helm made on Oarlock's side.
    made_by_helm: BTreeSet<String>,
    /// What `lookup` finds.
    region: Option<u8>,
}

/// One action, as both sides played it.
pub struct Played<'a> {
    pub family: &'a Family,
    pub step: &'a Step,
    pub helm: &'a Record,
    pub oarlock: &'a Record,
    /// The objects that Oarlock still had when it asked for `oarlock prune`.
    pub at_prune: &'a Objects,
}

impl Allowances {
    /// Returns what is expected of Oarlock, and what it did.
    pub fn accounts(&mut self, played: &Played) -> Result<[Account; 2], Difference> {
        let mut ignored = BTreeSet::new();
        if played.step.is_under_helm {
            let made = played.oarlock.after().into_values();
            self.made_by_helm.extend(made.map(|it| it.uid.clone()));
        } else {
            self.kept_objects(played)?;
            self.note_what_the_chart_keeps(played);
            ignored = self.confirmed_pruning(played)?;
        }
        ignored.extend(self.spared.clone());

        let [mut helm, mut oarlock] = [&containers_last(played), played.oarlock].map(|record| {
            let mut fates = record.fates();
            fates.retain(|key, _| !self.spared.contains(key));
            Account {
                moments: record.moments(&ignored),
                fates,
            }
        });
        if !played.step.is_under_helm {
            generated_values(played, &mut helm, &mut oarlock);
            hooks_in_place(&mut helm, &oarlock);
            self.lookup(played, &mut helm, &mut oarlock);
            resumed_at_failed_hook(played, &mut helm, &mut oarlock);
        }
        Ok([helm, oarlock])
    }

    /// "kept-objects": `keep` on a live object protects it at a deletion too. A Namespace stays if it holds a kept
    /// object, or was taken over.
    fn kept_objects(&mut self, played: &Played) -> Result<(), Difference> {
        let objects = &played.oarlock.before;
        let is_kept =
            |key: &Key| objects[key].fields.contains_key(KEEP) || self.kept_by_chart.contains(key);
        let is_spared = |key: &Key| {
            let holds_kept = |inner: &Key| inner.namespace == key.name && is_kept(inner);
            is_kept(key)
                || (key.kind == Kind::Namespace
                    && (objects.keys().any(holds_kept)
                        || self.made_by_helm.contains(&objects[key].uid)))
        };
        // At an upgrade, Helm deletes a kept object only together with its Namespace.
        let spared: Vec<_> = deleted_by_helm(played).filter(is_spared).collect();
        if let Some(lost) = spared.iter().find(|key| !played.oarlock.keeps(key)) {
            let kind = format!("a {:?} is not spared", lost.kind);
            return Err(Difference::new(kind, lost.to_string()));
        }
        self.spared.extend(spared);

        // A kept hook that holds data is not deleted by its policy.
        let after = played.oarlock.after();
        for Change { key, object } in &played.oarlock.changes {
            let has_policy = |it: &Object| {
                it.hook
                    .as_ref()
                    .is_some_and(|it| it.contains("hook-succeeded"))
            };
            let is_spared = |it: &Object| has_policy(it) && it.fields.contains_key(KEEP);
            if key.kind.holds_data() && object.as_deref().is_some_and(is_spared) {
                if !after.contains_key(key) {
                    let kind = format!("a hook's {:?} is not spared", key.kind);
                    return Err(Difference::new(kind, key.to_string()));
                }
                self.spared.insert(key.clone());
            }
        }
        Ok(())
    }

    /// "kept-objects": `keep` in a new revision protects an object at once, even if a hook keeps that revision from
    /// being written.
    fn note_what_the_chart_keeps(&mut self, played: &Played) {
        let is_refused = played.step.ending == Ending::Refused;
        let Some(target) = played.step.action.target().filter(|_| !is_refused) else {
            return;
        };
        let parts = &played.family.parts;
        for key in played.oarlock.after().into_keys() {
            let part =
                (parts.iter()).position(|it| it.kind == key.kind && name_of(it, SIDE) == key.name);
            match part.and_then(|it| played.family.shape(it, target)) {
                Some(shape) if shape.is_kept && shape.hook.is_none() => {
                    self.kept_by_chart.insert(key);
                }
                Some(_) => _ = self.kept_by_chart.remove(&key),
                None => {}
            }
        }
    }

    /// "confirmed-pruning": an object that holds data waits for `oarlock prune`. Returns those that did, since they go
    /// later than under Helm.
    fn confirmed_pruning(&self, played: &Played) -> Result<BTreeSet<Key>, Difference> {
        let waits = |key: &Key| {
            key.kind.holds_data()
                && played.step.command != Command::Uninstall
                && !self.spared.contains(key)
        };
        let held: BTreeSet<_> = deleted_by_helm(played).filter(waits).collect();
        let is_lost = |key: &&Key| !played.at_prune.contains_key(key) && !played.oarlock.keeps(key);
        match held.iter().find(is_lost) {
            Some(lost) => Err(Difference::new(
                "data is deleted without confirmation",
                lost.to_string(),
            )),
            None => Ok(held),
        }
    }

    /// "lookup": an object that the chart renders has what `lookup` finds now. One that the chart no longer renders
    /// keeps what it had, which may be newer than on Helm's side.
    fn lookup(&mut self, played: &Played, helm: &mut Account, oarlock: &mut Account) {
        const FOUND: &str = "/data/found";
        if let Deed::SetRegion(region) = played.step.action.deed {
            self.region = Some(region);
        }
        let Some(region) = self.region else { return };
        for (key, fate) in &mut helm.fates {
            let Some(found) = fate.fields.get_mut(FOUND) else {
                continue;
            };
            if renders(played.family, played.step.applied.as_ref(), key) {
                *found = format!("\"{region}\"");
            } else if let Some(before) = played.oarlock.before.get(key) {
                found.clone_from(&before.fields[FOUND]);
            }
        }
        for fate in helm.fates.values_mut().chain(oarlock.fates.values_mut()) {
            fate.edits
                .iter_mut()
                .for_each(|edit| _ = edit.remove(FOUND));
        }
    }
}

/// "containers-last": at a deletion, a Namespace or a CRD goes after the post-delete hooks, and so do the hooks that
/// are in the Namespace. Returns Helm's record with those changes moved to its end, or left out if a hook has failed.
fn containers_last(played: &Played) -> Record {
    let is_deletion = played.step.command == Command::Uninstall && !played.step.is_under_helm;
    let mut deleted = BTreeSet::new();
    let goes_last = |change: &Change| {
        let key = &change.key;
        let is_hook = (played.helm.before.get(key)).is_none_or(|it| it.hook.is_some());
        let is_container = matches!(key.kind, Kind::Namespace | Kind::CustomResourceDefinition);
        if is_container && change.object.is_none() && !is_hook {
            deleted.insert(key.name.clone());
            return is_deletion;
        }
        is_deletion && is_hook && deleted.contains(&key.namespace)
    };
    let changes = played.helm.changes.iter().cloned();
    let (mut last, first): (Vec<_>, Vec<_>) = changes.partition(goes_last);
    if played.step.ending == Ending::HookFailed {
        last.clear();
    }
    Record {
        before: played.helm.before.clone(),
        changes: [first, last].concat(),
    }
}

/// The objects other than hooks that both sides had, and that Helm deleted.
fn deleted_by_helm(played: &Played) -> impl Iterator<Item = Key> {
    let deleted = played.helm.fates().into_iter().filter(|(key, fate)| {
        fate.identity == Identity::Deleted
            && fate.hook.is_none()
            && played.oarlock.before.contains_key(key)
    });
    deleted.map(|(key, _)| key)
}

fn renders(family: &Family, target: Option<&Target>, key: &Key) -> bool {
    let part = family.parts.iter().position(|it| it.name == key.name);
    (part.zip(target)).is_some_and(|(part, target)| family.shape(part, target).is_some())
}

/// "generated-values": a password does not change while the chart renders it, and so neither does its checksum.
/// `rollme` changes with each revision, also where `helm rollback` applies the manifest that is live already.
fn generated_values(played: &Played, helm: &mut Account, oarlock: &mut Account) {
    let (family, step) = (played.family, played.step);
    let is_generated = |path: &String| path.ends_with("/password") || path.ends_with("/checksum");
    for (key, fate) in &mut helm.fates {
        let is_changed_by_helm = fate.edits.iter().flatten().any(is_generated);
        for edit in &mut fate.edits {
            edit.retain(|path| !is_generated(path));
        }
        // An object that was left behind and is rendered again may keep its value, or get a new one as under Helm.
        if is_changed_by_helm
            && !renders(family, step.applied_before.as_ref(), key)
            && let Some(found) = oarlock.fates.get_mut(key)
        {
            for edit in &mut found.edits {
                edit.retain(|path| !is_generated(path));
            }
        }

        // A new release recovers `rollme` from such an object, as it does a password.
        if step.command == Command::Install
            && let Some(found) = oarlock.fates.get_mut(key)
        {
            for edit in fate.edits.iter_mut().chain(&mut found.edits) {
                edit.retain(|path| !path.ends_with("/rollme"));
            }
        }
        // A takeover that also changes a Secret or a ConfigMap cannot tell what Helm's checksum has covered.
        if is_changed_by_helm
            && matches!(step.action.deed, Deed::TakeOver(_))
            && let Some(found) = oarlock.fates.get_mut(key)
        {
            for edit in &mut found.edits {
                edit.retain(|path| !path.ends_with("/checksum"));
            }
        }

        let is_rolled_back = matches!(step.command, Command::RollBack(_))
            && step
                .action
                .fault
                .is_none_or(|it| it.phase == "post" || it.remedy != Remedy::None)
            && renders(family, step.applied.as_ref(), key);
        let before = played.helm.before.get(key).filter(|_| is_rolled_back);
        let rollme = before.and_then(|it| it.fields.keys().find(|path| path.ends_with("/rollme")));
        if let Some(rollme) = rollme
            && !fate.edits.iter().any(|edit| edit.contains(rollme))
        {
            fate.edits.push(BTreeSet::from([rollme.clone()]));
        }
    }
}

/// "hooks-in-place": such a hook keeps its UID, unless its policy has it deleted in between.
fn hooks_in_place(helm: &mut Account, oarlock: &Account) {
    for (key, fate) in &mut helm.fates {
        let Some(policies) = &fate.hook else { continue };
        let is_kept = (oarlock.fates.get(key)).is_some_and(|it| it.identity == Identity::Kept);
        if is_updated_in_place(key.kind)
            && fate.identity == Identity::Replaced
            && (is_kept || !policies.contains("hook-succeeded"))
        {
            fate.identity = Identity::Kept;
        }
    }
}

/// "after-a-failure": a retry resumes at the failed hook. So Helm plays the action with no failure, and Oarlock must do
/// the same but for running that hook twice.
fn resumed_at_failed_hook(played: &Played, helm: &mut Account, oarlock: &mut Account) {
    let Some(fault) = (played.step.action.fault).filter(|it| it.remedy != Remedy::None) else {
        return;
    };
    let name = &played.family.parts[fault.part].name;
    let runs_of = |account: &Account| -> Vec<usize> {
        let is_run = |at: &usize| (account.moments[*at].hook.iter()).any(|it| it.name == *name);
        let runs = (0..account.moments.len()).filter(is_run);
        runs.skip(played.step.runs_before_fault).collect()
    };
    let (Some(&expected), &[failed, retried, ..]) = (runs_of(helm).first(), &*runs_of(oarlock))
    else {
        return;
    };
    // The failure deletes the earlier hooks that have `hook-succeeded`. Those that are no Job or Pod must come back.
    let between = &oarlock.moments[failed + 1..retried];
    if between
        .iter()
        .all(|it| it.hook.as_ref().is_some_and(|key| !key.kind.runs()))
    {
        oarlock.moments.drain(failed..retried);
    }
    let target = (played.step.action.target()).or(played.step.applied_before.as_ref());
    let is_deleted_early = |key: &Key| {
        let part = played
            .family
            .parts
            .iter()
            .position(|it| it.name == key.name);
        let shape = part
            .zip(target)
            .and_then(|(part, it)| played.family.shape(part, it));
        let hook = shape.and_then(|it| it.hook.as_ref());
        key.kind.runs() && hook.is_some_and(|it| it.policies.contains(&"hook-succeeded"))
    };
    let later = (helm.moments.iter_mut().skip(expected)).chain(&mut oarlock.moments[failed..]);
    for moment in later {
        let hook = moment.hook.as_ref();
        (moment.objects).retain(|key, _| Some(key) == hook || !is_deleted_early(key));
    }
}
