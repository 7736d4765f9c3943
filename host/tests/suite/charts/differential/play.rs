//! Plays one sequence on both sides, and compares them after each action.

use std::{
    collections::{BTreeMap, BTreeSet},
    panic::{AssertUnwindSafe, catch_unwind},
};

use super::{
    actions::{Deed, Remedy, Sequence},
    allowed::{Allowances, Played},
    chart::{Content, Kind},
    compare::{Difference, compare},
    helm_player::HelmPlayer,
    oarlock_player::OarlockPlayer,
    observe::{KEEP, Key, Objects, Record},
    script::{Command, Ending, Script, Step},
    stage::Stage,
    stand_in::Failure,
    templates::{RELEASE, Reader, name_of, namespace_of},
};
use crate::support::*;

/// The first difference in a sequence.
pub struct Finding {
    /// The index of the action.
    pub action: usize,
    pub difference: Difference,
}

/// Ends the kind of a difference that may be due to a race within Helm; see [`has_lost_hook`].
const LOST_BY_HELM: &str = ", and Helm has lost a hook";

/// Is in the kind of a difference when Helm itself has failed, as it does when a busy cluster is slow to delete a Namespace.
const HELM_HAS_FAILED: &str = "Helm ends with an error";

/// A sequence in which Helm has lost a hook or has failed gives no verdict. It is played again, five times at most.
pub fn play(stage: &Stage, sequence: &Sequence) -> Result<(), Finding> {
    let has_no_verdict =
        |kind: &str| kind.ends_with(LOST_BY_HELM) || kind.contains(HELM_HAS_FAILED);
    for _ in 0..5 {
        match play_once(stage, sequence) {
            Err(finding) if has_no_verdict(&finding.difference.kind) => {}
            result => return result,
        }
    }
    play_once(stage, sequence)
}

/// Whether Helm has deleted a hook in order to make it again, and has then not made it. On a busy machine it now and then
/// applies the new Namespace or claim to the old one, which is still terminating.
fn has_lost_hook(record: &Record) -> bool {
    let after = record.after();
    let written = (record.changes.iter()).filter_map(|it| Some((&it.key, it.object.as_ref()?)));
    let last_seen = BTreeMap::from_iter(record.before.iter().chain(written));
    last_seen.into_iter().any(|(key, object)| {
        let is_lasting = (object.hook.as_ref()).is_some_and(|it| !it.contains("hook-succeeded"));
        key.kind.holds_data() && is_lasting && !after.contains_key(key)
    })
}

fn play_once(stage: &Stage, sequence: &Sequence) -> Result<(), Finding> {
    let script = Script::of(&stage.family, sequence).unwrap();
    let mut play = Play::new(stage, sequence);
    let result = script
        .steps
        .iter()
        .enumerate()
        .try_for_each(|(action, step)| {
            // A wait that times out is a difference too, and must not end a long run.
            let result =
                catch_unwind(AssertUnwindSafe(|| play.step(step))).unwrap_or_else(|panic| {
                    let message = panic.downcast_ref::<String>().cloned().unwrap_or_default();
                    let kind = message.split(':').next().unwrap_or_default().to_owned();
                    Err(Difference::new(kind, message))
                });
            result.map_err(|mut difference| {
                difference.kind = format!("{}: {}", title(step), difference.kind);
                Finding { action, difference }
            })
        });
    play.remove_parent();
    result
}

fn title(step: &Step) -> &'static str {
    match step.action.deed {
        _ if step.is_under_helm => "Helm on both sides",
        Deed::Apply(_) if step.command == Command::Install => "install",
        Deed::Apply(_) => "upgrade",
        Deed::RollBack(_) => "rollback",
        Deed::TakeOver(_) => "takeover",
        Deed::Keep(_) | Deed::SetRegion(_) => "edit",
        Deed::Delete(_) => "deletion",
    }
}

struct Play<'a> {
    stage: &'a Stage,
    sequence: &'a Sequence,
    /// Helm's, and Oarlock's.
    sides: [String; 2],
    /// The kinds that the sequence's parts make.
    kinds: BTreeSet<Kind>,
    has_hook_with_finalizer: bool,
    allowances: Allowances,
}

impl<'a> Play<'a> {
    fn new(stage: &'a Stage, sequence: &'a Sequence) -> Self {
        let parts = Vec::from_iter(sequence.parts().iter().map(|&it| &stage.family.parts[it]));
        let mut kinds = BTreeSet::from_iter(parts.iter().map(|it| it.kind));
        if parts.iter().any(|it| it.content == Content::Checksum) {
            kinds.insert(Kind::Secret);
        }
        Self {
            stage,
            sequence,
            sides: stage.new_sides(),
            kinds,
            has_hook_with_finalizer: parts.iter().any(|it| it.is_hook() && it.kind.holds_data()),
            allowances: Allowances::default(),
        }
    }

    fn step(&mut self, step: &Step) -> Result<(), Difference> {
        let journal = &self.stage.journal;
        let [helm_side, oarlock_side] = [&*self.sides[0], &*self.sides[1]];
        self.prepare(step);

        let ending = self.helm(helm_side, Reader::Judge).play(step);
        check_ending("Helm", &ending, step)?;
        let (ending, at_prune) = if step.is_under_helm {
            let ending = self.helm(oarlock_side, Reader::Oarlock).play(step);
            (ending, Objects::new())
        } else {
            let player = OarlockPlayer {
                stage: self.stage,
                side: oarlock_side,
                takes_over: self.sequence.starts_under_helm,
            };
            player.play(step)
        };
        check_ending("Oarlock", &ending, step)?;

        if ending == Ending::HookFailed && !step.is_under_helm {
            self.wait_for_spent_hooks();
        }
        journal.settle([helm_side, oarlock_side], &self.kinds);
        let [helm, oarlock] = [helm_side, oarlock_side].map(|side| journal.take(side));
        let [expected, found] = self.allowances.accounts(&Played {
            family: &self.stage.family,
            step,
            helm: &helm,
            oarlock: &oarlock,
            at_prune: &at_prune,
        })?;
        compare(&expected, &found).map_err(|mut difference| {
            if has_lost_hook(&helm) || (step.is_under_helm && has_lost_hook(&oarlock)) {
                difference.kind += LOST_BY_HELM;
            }
            difference
        })
    }

    /// Oarlock stores a failure before it deletes the hooks that their policy is done with.
    fn wait_for_spent_hooks(&self) {
        let journal = &self.stage.journal;
        journal.catch_up(&self.kinds);
        until("Oarlock has deleted the hooks that Helm has", || {
            let [helm, oarlock] = [0, 1].map(|it| journal.side(&self.sides[it]).live.clone());
            let mut hooks = oarlock.iter().filter(|(_, object)| object.hook.is_some());
            // See the allowance "kept-objects".
            let is_spared =
                |key: &Key| key.kind.holds_data() && oarlock[key].fields.contains_key(KEEP);
            let left = hooks.find(|(key, _)| !helm.contains_key(key) && !is_spared(key));
            left.map_or(Ok(()), |(key, _)| Err(key.clone()))
        });
    }

    fn helm<'s>(&'s self, side: &'s str, reader: Reader) -> HelmPlayer<'s> {
        HelmPlayer {
            stage: self.stage,
            side,
            reader,
            waits: self.has_hook_with_finalizer,
        }
    }

    /// Does on both sides what is the same for both: it sets the hook to fail, or edits an object.
    fn prepare(&self, step: &Step) {
        let (world, family) = (&self.stage.world, &self.stage.family);
        for side in &self.sides {
            // Helm has no equal of a retry; see the allowance "after-a-failure".
            let is_helms = *side == self.sides[0];
            let fault = (step.action.fault).filter(|it| it.remedy == Remedy::None || !is_helms);
            self.stage.journal.side(side).failure = fault.map(|it| Failure {
                name: family.parts[it.part].name.clone(),
                after_runs: step.runs_before_fault,
            });

            match step.action.deed {
                Deed::Keep(part) => {
                    let part = &family.parts[part];
                    let name = format!(
                        "{}/{}",
                        namespace_of(family, part, side),
                        name_of(part, side)
                    );
                    let annotations = json!({"helm.sh/resource-policy": "keep"});
                    let patch = json!({"metadata": {"annotations": annotations}});
                    world.patch(&part.kind.name(), name.trim_start_matches('/'), patch);
                }
                Deed::SetRegion(region) => {
                    let data = json!({"data": {"name": region.to_string()}});
                    world.apply(object("ConfigMap", &format!("{side}/region"), data));
                }
                _ => {}
            }
        }
        if let Deed::SetRegion(region) = step.action.deed {
            let found = format!("\"{region}\"");
            eventually("Oarlock has applied what `lookup` finds", || {
                let side = self.stage.journal.side(&self.sides[1]);
                (side.live.values()).any(|it| it.fields.get("/data/found") == Some(&found))
            });
        }
    }

    /// Removes the parent of a sequence that ends without a deletion, so that it costs the host nothing more.
    fn remove_parent(&self) {
        let world = &self.stage.world;
        let name = format!("{}/{RELEASE}", self.sides[1]);
        let path = Client::path("Shop", &name);
        let patch = json!({"metadata": {"finalizers": null}});
        // Either request fails once the parent is gone.
        while world.call("DELETE", &path, None).is_ok() {
            (world.call("PATCH", &path, Some(("merge-patch+json", &patch)))).ok();
        }
    }
}

fn check_ending(player: &str, ending: &Ending, step: &Step) -> Result<(), Difference> {
    let (found, detail) = match ending {
        _ if *ending == step.ending => return Ok(()),
        Ending::Stalled(reason, message) => (reason.clone(), message.clone()),
        _ => (format!("{ending:?}"), String::new()),
    };
    let kind = format!("{player} ends with {found} and not {:?}", step.ending);
    Err(Difference::new(kind, detail))
}
