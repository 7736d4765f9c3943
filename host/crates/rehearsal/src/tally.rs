//! Adds up the effects on all of a controller's parents, for the gates and the steps of its rollout.

use std::collections::{HashMap, HashSet};

use oarlock_core::{
    model::{ObjectKey, Problem, fields::items, reason, text},
    rollout::Rehearsed,
};

use crate::{
    change::{Change, Verb, When},
    effect::Effect,
};

/// How many failures, and how many deletes, are named in the status.
const SAMPLES: usize = 5;
/// How many parents are kept to choose a single canary from.
const ELIGIBLE: usize = 32;

/// One parent that has been counted.
struct Counted {
    key: ObjectKey,
    uid: Box<str>,
    fails: bool,
    /// Whether its failure counts against the candidate.
    is_blamed: bool,
}

#[derive(Default)]
struct Deletes {
    uids: Vec<Box<str>>,
    samples: Vec<String>,
}

/// The counts so far. A parent's *number* says how many were added before it.
#[derive(Default)]
pub struct Tally {
    sum: Rehearsed,
    parents: Vec<Counted>,
    /// The parent that would create each new object.
    creators: HashMap<ObjectKey, ObjectKey>,
    /// The Service that would have each node port.
    node_ports: HashMap<i64, ObjectKey>,
    /// The deletes of objects that hold data or whose delete is held. They are named, and stored, ahead of the others.
    grave_deletes: Deletes,
    other_deletes: Deletes,
    /// Some ready parents whose children would change without starting new Pods. They are offered as canaries only if
    /// no eligible parent would start Pods.
    changed_without_pods: Vec<Box<str>>,
    /// The numbers of the groups that have a parent in [`Rehearsed::representatives`].
    represented: HashSet<usize>,
}

impl Tally {
    /// Fails the parent if an earlier one would create an object of the same name. Each was played without the other.
    pub fn check_names(&mut self, effect: &mut Effect) {
        let parent = &effect.parent.key;
        effect.changes.retain(|change| {
            if change.verb != Verb::Create || change.when == When::Requeue {
                return true;
            }
            let creator = self.creators.entry(change.key.clone());
            let creator = creator.or_insert_with(|| parent.clone());
            if creator != parent {
                let message = format!("{} would be created for {creator} too", change.key);
                effect
                    .failure
                    .get_or_insert(Problem::stalled(reason::NAME_TAKEN, message));
            }
            creator == parent
        });
    }

    /// Fails the parent if a Service of its own asks for a node port that an earlier one asks for too.
    pub fn check_node_ports(&mut self, effect: &mut Effect) {
        let services = effect
            .changes
            .iter()
            .filter(|it| it.key.kind.is("", "Service") && it.when != When::Requeue);
        for step in services
            .flat_map(|it| &it.plan)
            .flat_map(|plan| &plan.steps)
        {
            let ports = step
                .manifest
                .iter()
                .flat_map(|it| items(&it["spec"]["ports"]));
            for port in ports
                .filter_map(|it| it["nodePort"].as_i64())
                .filter(|it| *it != 0)
            {
                let first = self
                    .node_ports
                    .entry(port)
                    .or_insert_with(|| step.key.clone());
                if *first != step.key {
                    let message =
                        format!("{} and {first} both ask for the node port {port}", step.key);
                    effect
                        .failure
                        .get_or_insert(Problem::stalled(reason::APPLY_FAILED, message));
                }
            }
        }
    }

    pub fn next_number(&self) -> usize {
        self.parents.len()
    }

    /// `groups` has the number of each change's group.
    pub fn add(&mut self, effect: &Effect, groups: &[usize]) {
        let number = self.next_number();
        self.parents.push(Counted {
            key: effect.parent.key.clone(),
            uid: effect.parent.uid.clone(),
            fails: false,
            is_blamed: false,
        });
        self.sum.parents += 1;
        self.sum.children += effect.children as i64;
        match &effect.failure {
            Some(failure) => self.fail(number, effect.works, failure),
            None if effect.is_ready => self.offer_as_canary(effect, groups),
            None => {}
        }
        for change in &effect.changes {
            self.count(change, &effect.parent.key);
        }
        let edits_parent =
            |it: &Change| matches!(it.verb, Verb::Edit | Verb::Status) && it.when != When::Requeue;
        self.sum.edited_parents += i64::from(effect.changes.iter().any(edits_parent));
    }

    pub fn key_of(&self, parent: usize) -> &ObjectKey {
        &self.parents[parent].key
    }

    /// Counts the parent with this number as failing, once. `is_blamed` says that it works without the candidate.
    pub fn fail(&mut self, parent: usize, is_blamed: bool, failure: &Problem) {
        let parent = &mut self.parents[parent];
        if !std::mem::replace(&mut parent.fails, true) {
            self.sum.failing.push(parent.uid.clone());
        }
        if is_blamed && !std::mem::replace(&mut parent.is_blamed, true) {
            self.sum.failed += 1;
            if self.sum.samples.len() < SAMPLES {
                let sample = format!("{}: {failure}", parent.key);
                self.sum.samples.push(text::clipped(&sample, 512));
            }
        }
    }

    fn offer_as_canary(&mut self, effect: &Effect, groups: &[usize]) {
        let changes = effect.changes.iter().zip(groups);
        let changes: Vec<_> = changes
            .filter(|(it, _)| it.when != When::Requeue && it.verb != Verb::Mark)
            .collect();
        if changes.is_empty() {
            return;
        }
        let uid = &effect.parent.uid;
        let starts_pods = changes.iter().any(|(it, _)| it.starts_pods);
        let eligible = match starts_pods {
            true => &mut self.sum.eligible,
            false => &mut self.changed_without_pods,
        };
        if eligible.len() < ELIGIBLE {
            eligible.push(uid.clone());
        }

        let known = self.represented.len();
        self.represented
            .extend(changes.iter().map(|(_, group)| **group));
        if self.represented.len() > known {
            let place = if starts_pods {
                0
            } else {
                self.sum.representatives.len()
            };
            self.sum.representatives.insert(place, uid.clone());
        }
    }

    fn count(&mut self, change: &Change, parent: &ObjectKey) {
        let sum = &mut self.sum;
        let is_part_of_rollout = i64::from(change.when != When::Requeue);
        sum.restart += i64::from(change.restarts) * is_part_of_rollout;
        match change.verb {
            Verb::Create | Verb::RunAgain | Verb::CreateBriefly => sum.create += is_part_of_rollout,
            Verb::Adopt | Verb::Update | Verb::Patch | Verb::UpdateBriefly => {
                sum.update += is_part_of_rollout
            }
            Verb::Delete => self.count_delete(change, parent, "would be deleted"),
            Verb::Recreate => self.count_delete(change, parent, "would be recreated"),
            Verb::Unretain => self.count_delete(change, parent, "would no longer be retained"),
            // A blocked child makes its parent fail, and the changes to a parent are counted once for all.
            Verb::Block | Verb::Edit | Verb::Status | Verb::Mark => {}
        }
    }

    fn count_delete(&mut self, change: &Change, parent: &ObjectKey, fate: &str) {
        // Nothing that exists today is lost if the candidate later deletes what it has created.
        if change.live.is_none() && !change.is_indirect {
            return;
        }
        self.sum.delete += 1;
        let is_grave =
            change.key.kind.holds_data() || change.key.kind.is_external() || change.is_held;
        if is_grave && change.verb != Verb::Unretain {
            self.sum.with_data.push(change.key.to_string());
        }
        let deletes = if is_grave {
            &mut self.grave_deletes
        } else {
            &mut self.other_deletes
        };
        deletes
            .uids
            .extend(change.live.iter().map(|it| it.uid.clone()));
        if deletes.samples.len() < SAMPLES {
            let time = match change.when {
                When::Requeue => " at its next requeue",
                When::Maybe => ", unless a later response wants it again in time",
                When::Rollout | When::Waiting => "",
            };
            deletes
                .samples
                .push(format!("{parent}: {} {fate}{time}", change.key));
        }
    }

    pub fn finish(mut self) -> Rehearsed {
        let sum = &mut self.sum;
        let (grave, other) = (self.grave_deletes, self.other_deletes);
        sum.samples
            .extend(grave.samples.into_iter().chain(other.samples).take(SAMPLES));
        sum.deleted = [grave.uids, other.uids].concat();
        if sum.eligible.is_empty() {
            sum.eligible = self.changed_without_pods;
        }
        sum.representatives
            .truncate((self.parents.len() / 10).max(1));
        self.sum
    }
}
