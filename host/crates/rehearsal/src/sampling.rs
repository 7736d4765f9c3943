//! Chooses the changes that are tried in dry runs, and works out what those show about the rest.
//!
//! A *class* holds changes that the API server is likely to judge alike: they are in one group, have the same ordinal in
//! it among their parent's changes, and create objects with the same fields. The first of each class is tried, and
//! then others until [`FEW`] have been.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use oarlock_core::model::{ObjectKey, Problem, text};
use serde::Serialize;
use serde_json::Value;

use crate::{
    change::{Change, When},
    dry_run::{NOT_ALLOWED, Outcome, Probe},
    effect::Effect,
};

/// Up to this many changes are all tried. One may take several requests.
const FEW: usize = 50;
/// No class is tried after this many.
const MOST_CLASSES: usize = 1000;
const MOST_WARNINGS: usize = 10;

/// Why a change is worth trying. The variants are ordered with the worthiest first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Merit {
    FirstOfClass,
    /// Its object has the longest name in its class. Many limits are on lengths.
    LongestName,
    /// No earlier change of its class is in its namespace. Quota and admission differ between namespaces.
    NewNamespace,
    Ordinary,
}

/// One change of one parent.
#[derive(Clone)]
pub struct Member {
    /// The parent's number in the tally.
    pub parent: usize,
    pub key: ObjectKey,
    pub when: When,
    /// Whether a refusal would be the candidate's fault.
    pub is_blamed: bool,
}

impl Member {
    pub fn new(parent: usize, effect: &Effect, change: &Change) -> Self {
        Self {
            parent,
            key: change.key.clone(),
            when: change.when,
            is_blamed: effect.is_blamed_for(&change.key),
        }
    }
}

struct Class {
    members: Vec<Member>,
    namespaces: HashSet<Arc<str>>,
    longest_name: usize,
    longest: Option<Chosen>,
}

/// A change that may be tried.
pub struct Chosen {
    pub probe: Probe,
    merit: Merit,
    /// The indexes of its class, and of its member in that.
    place: (usize, usize),
}

/// Changes of one kind that could not be tried, for one cause. Nothing is known of whether they will succeed.
#[derive(Serialize)]
pub struct Untried {
    /// The kind.
    pub subject: String,
    pub changes: usize,
    pub example: String,
    pub cause: String,
}

impl Untried {
    /// Whether the host will try these changes, though this user could not.
    pub fn is_left_to_host(&self) -> bool {
        self.cause == NOT_ALLOWED
    }

    pub fn describe(&self) -> String {
        let others = match self.changes - 1 {
            0 => String::new(),
            more => format!(" and {}", text::count(more, "more", "more")),
        };
        format!("{}{others} not tried: {}", self.example, self.cause)
    }
}

/// What the dry runs of a rehearsal have shown.
#[derive(Default)]
pub struct DryRunResults {
    /// How many changes have been accepted or refused in a dry run of their own.
    pub tried: usize,
    /// How many others are taken to go as those did.
    pub alike: usize,
    /// The changes that the API server has refused, or would refuse.
    pub refusals: Vec<(Member, Problem)>,
    /// By kind and cause.
    pub untried: BTreeMap<(String, String), Untried>,
    /// The API server's warnings, each with the first object that it was given for.
    pub warnings: BTreeMap<String, ObjectKey>,
    /// The first error that an outage has caused.
    pub outage: Option<String>,
}

impl DryRunResults {
    /// Takes note of what is known about one change.
    pub fn add(&mut self, member: &Member, outcome: &Outcome) {
        let key = &member.key;
        let cause = match outcome {
            Outcome::Accepted { warnings, .. } => {
                for warning in warnings {
                    if self.warnings.len() < MOST_WARNINGS {
                        self.warnings
                            .entry(warning.clone())
                            .or_insert_with(|| key.clone());
                    }
                }
                return;
            }
            Outcome::Refused(problem) => {
                return self.refusals.push((member.clone(), problem.clone()));
            }
            Outcome::Untried(cause) => cause,
            Outcome::Unanswered(error) => {
                self.outage.get_or_insert_with(|| error.clone());
                "the dry run has failed with an error of the cluster's"
            }
        };
        let subject = key.kind.kind.to_string();
        let entry = self.untried.entry((subject.clone(), cause.into()));
        let untried = entry.or_insert_with(|| Untried {
            subject,
            changes: 0,
            example: key.to_string(),
            cause: cause.into(),
        });
        untried.changes += 1;
    }
}

/// Sorts the changes of all parents into classes, and keeps those that may be tried.
#[derive(Default)]
pub struct Sampling {
    /// The index of each class, by a hash of what its members have in common.
    indexes: HashMap<u64, usize>,
    classes: Vec<Class>,
    kept: BTreeMap<Merit, Vec<Chosen>>,
}

impl Sampling {
    /// `groups` has the number of each change's group, and `parent` is the parent's number in the tally.
    pub fn add(&mut self, parent: usize, effect: &Effect, groups: &[usize]) {
        let mut ordinals = HashMap::<usize, usize>::new();
        for (index, (change, group)) in effect.changes.iter().zip(groups).enumerate() {
            if change.plan.is_none() {
                continue;
            }
            let member = Member::new(parent, effect, change);
            let ordinal = ordinals.entry(*group).or_default();
            *ordinal += 1;
            let mut hasher = DefaultHasher::new();
            (group, *ordinal, member.is_blamed).hash(&mut hasher);
            hash_new_fields(change, &mut hasher);
            self.add_member(hasher.finish(), member, || Probe::of(effect, index));
        }
    }

    fn add_member(&mut self, class_hash: u64, member: Member, probe: impl Fn() -> Option<Probe>) {
        let index = *self.indexes.entry(class_hash).or_insert(self.classes.len());
        if index == self.classes.len() {
            self.classes.push(Class {
                members: Vec::new(),
                namespaces: HashSet::new(),
                longest_name: member.key.name.len(),
                longest: None,
            });
        }
        let class = &mut self.classes[index];
        let is_in_new_namespace =
            class.namespaces.len() <= FEW && class.namespaces.insert(member.key.namespace.clone());
        let (merit, most) = match member.key.name.len() {
            _ if class.members.is_empty() => (Merit::FirstOfClass, MOST_CLASSES),
            length if length > class.longest_name && index < FEW => (Merit::LongestName, FEW),
            _ if is_in_new_namespace => (Merit::NewNamespace, FEW),
            _ => (Merit::Ordinary, FEW),
        };
        let place = (index, class.members.len());
        class.longest_name = class.longest_name.max(member.key.name.len());
        class.members.push(member);

        let choose = || {
            probe().map(|probe| Chosen {
                probe,
                merit,
                place,
            })
        };
        if merit == Merit::LongestName {
            let shorter = std::mem::replace(&mut class.longest, choose());
            let rest = self.kept.entry(Merit::Ordinary).or_default();
            let shorter = shorter.filter(|_| rest.len() < FEW);
            rest.extend(shorter.map(|it| Chosen {
                merit: Merit::Ordinary,
                ..it
            }));
        } else {
            let kept = self.kept.entry(merit).or_default();
            if kept.len() < most {
                kept.extend(choose());
            }
        }
    }

    /// Takes out the changes to try.
    pub fn choose(&mut self) -> Vec<Chosen> {
        let longest = self
            .classes
            .iter_mut()
            .filter_map(|class| class.longest.take());
        let mut chosen: Vec<_> = std::mem::take(&mut self.kept)
            .into_values()
            .flatten()
            .chain(longest)
            .collect();
        chosen.sort_by_key(|it| (it.merit, it.place.1));
        chosen.truncate(self.classes.len().clamp(FEW, MOST_CLASSES));
        chosen
    }

    /// Adds what the `outcomes` of the chosen changes show about every change.
    pub fn conclude(self, outcomes: Vec<(Chosen, Outcome)>, results: &mut DryRunResults) {
        let mut by_class = HashMap::<usize, BTreeMap<usize, Outcome>>::new();
        for (Chosen { place, .. }, outcome) in outcomes {
            results.tried += usize::from(outcome.is_judged());
            by_class
                .entry(place.0)
                .or_default()
                .insert(place.1, outcome);
        }
        let too_many = Outcome::Untried("there are too many different changes to try them all");
        for (index, class) in self.classes.into_iter().enumerate() {
            let outcomes = by_class.remove(&index).unwrap_or_default();
            // If any change of the class is accepted, a refusal has its cause in that one parent or its namespace.
            let find = |test: fn(&Outcome) -> bool| outcomes.values().find(|it| test(it));
            let typical = find(|it| matches!(it, Outcome::Accepted { .. }))
                .or(find(Outcome::is_judged))
                .or(outcomes.values().next())
                .unwrap_or(&too_many);
            for (index, member) in class.members.iter().enumerate() {
                results.alike += usize::from(typical.is_judged() && !outcomes.contains_key(&index));
                let outcome = outcomes.get(&index).unwrap_or(typical);
                results.add(member, outcome);
            }
        }
    }
}

/// Hashes the names of the fields that a create would set. The group of any other change names its fields already.
fn hash_new_fields(change: &Change, hasher: &mut impl Hasher) {
    fn hash_names(value: &Value, hasher: &mut impl Hasher) {
        match value {
            Value::Array(items) => items.iter().for_each(|it| hash_names(it, hasher)),
            Value::Object(fields) => {
                for (name, value) in fields {
                    name.hash(hasher);
                    hash_names(value, hasher);
                }
            }
            _ => {}
        }
    }
    let steps = change.plan.iter().flat_map(|plan| &plan.steps);
    for manifest in steps
        .filter(|_| change.verb.is_create())
        .flat_map(|step| &step.manifest)
    {
        hash_names(manifest, hasher);
    }
}
