//! Groups what a candidate revision would do to many parents, so that equal changes are shown once.

use std::collections::BTreeMap;

use oarlock_core::{
    children::take_over,
    model::{Object, ObjectKey, Problem, marks::unmarked, reason},
};
use serde::{Serialize, Serializer};

use crate::{
    change::{Change, Verb, When},
    effect::Effect,
    field::Field,
    sampling::Member,
};

const NAMED_PARENTS: usize = 5;

/// What happens to the members of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Fail,
    Change(Verb),
    /// The parent is not ready at the end of its play, so what it does after that is not known.
    Wait,
}

impl Serialize for Action {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(match self {
            Self::Fail => "fail",
            Self::Change(Verb::Block) => "block",
            Self::Change(Verb::Delete | Verb::Unretain) => "delete",
            Self::Change(Verb::Recreate) => "recreate",
            Self::Change(Verb::Adopt) => "adopt",
            Self::Change(Verb::Create | Verb::RunAgain | Verb::CreateBriefly) => "create",
            Self::Change(Verb::Update | Verb::UpdateBriefly) => "update",
            Self::Change(Verb::Patch) => "patch",
            Self::Change(Verb::Edit) => "edit",
            Self::Change(Verb::Status) => "status",
            Self::Change(Verb::Mark) => "mark",
            Self::Wait => "wait",
        })
    }
}

/// Changes of the same fields of the same kind, or failures for the same reason.
#[derive(Serialize)]
pub struct Group {
    pub action: Action,
    /// The kind, or the reason for the failure or the wait.
    pub subject: String,
    pub when: When,
    /// For [`When::Requeue`]: the first parent's time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at: Option<String>,
    /// Whether the change replaces running Pods.
    pub restarts: bool,
    /// Whether it scales a workload to no Pods.
    pub stops: bool,
    /// Whether the delete waits for a person, unless one has approved the rollout.
    #[serde(rename = "needsConfirmation")]
    pub needs_confirmation: bool,
    pub parents: usize,
    /// The names of the first few of those parents.
    pub names: Vec<String>,
    /// The first parent's changed object, or the message of its failure.
    pub example: String,
    /// The changed fields of the object in `example`, or all of its fields if it is new.
    pub fields: Vec<Field>,
    /// Every object that changes.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_names")]
    pub objects: Vec<ObjectKey>,
    #[serde(skip)]
    last_parent: Option<ObjectKey>,
}

impl Group {
    /// Whether all that changes is a hash that the host keeps for itself, such as the record of a Job that has run.
    pub fn is_bookkeeping(&self) -> bool {
        self.action == Action::Change(Verb::Mark) && self.fields.is_empty()
    }
}

fn as_names<S: Serializer>(keys: &[ObjectKey], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(keys.iter().map(ToString::to_string))
}

/// What the members of a group have in common. Groups are sorted by these fields, in this order.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    action: Action,
    when: When,
    subject: String,
    paths: Vec<String>,
    restarts: bool,
    stops: bool,
    needs_confirmation: bool,
    /// For an object that is in the way: the flag that would take it over. For a refused write: its kind. For an
    /// external: see [`methods_of`].
    detail: Option<String>,
}

impl GroupKey {
    fn new(action: Action, when: When, subject: &str) -> Self {
        Self {
            action,
            when,
            subject: subject.into(),
            paths: Vec::new(),
            restarts: false,
            stops: false,
            needs_confirmation: false,
            detail: None,
        }
    }
}

/// Sorts the effects on parents into [`Group`]s, one parent at a time.
#[derive(Default)]
pub(crate) struct Groups {
    /// Whether a failure is shown though its parent does not work today.
    pub shows_every_failure: bool,
    /// Each group has a number, in the order in which they were found.
    all: BTreeMap<GroupKey, (usize, Group)>,
}

impl Groups {
    /// Failures come first, and then the changes, the gravest first.
    pub fn finish(self) -> Vec<Group> {
        self.all.into_values().map(|(_, group)| group).collect()
    }

    /// Returns the number of each change's group.
    pub fn add(&mut self, effect: &Effect) -> Vec<usize> {
        // A taken name is reported below as a blocked child, so it is not reported as a failure too.
        let is_blocked = effect.changes.iter().any(|it| it.verb == Verb::Block);
        let counts = effect.works || self.shows_every_failure;
        let is_shown = |it: &&Problem| counts && !(is_blocked && it.reason == reason::NAME_TAKEN);
        let when = if effect.fails_later {
            When::Requeue
        } else {
            When::Rollout
        };
        let failure = effect
            .failure
            .iter()
            .filter(is_shown)
            .map(|it| (Action::Fail, when, it));
        let wait = effect
            .waits_for
            .iter()
            .map(|it| (Action::Wait, When::Rollout, it));
        for (action, when, problem) in failure.chain(wait) {
            let key = GroupKey::new(action, when, &problem.reason);
            self.count(key, &effect.parent.key, |group| {
                group.at = effect.time_of(when);
                group.example = problem.message.clone();
            });
        }
        effect
            .changes
            .iter()
            .map(|change| self.add_change(change, effect))
            .collect()
    }

    /// Adds the failure of a parent whose change the API server would refuse.
    pub fn add_refusal(&mut self, parent: &ObjectKey, change: &Member, problem: &Problem) {
        let key = GroupKey {
            detail: Some(change.key.kind.to_string()),
            ..GroupKey::new(Action::Fail, change.when, &problem.reason)
        };
        self.count(key, parent, |group| group.example = problem.message.clone());
    }

    fn add_change(&mut self, change: &Change, effect: &Effect) -> usize {
        let obstacle = change.live.as_ref().filter(|_| change.verb == Verb::Block);
        let flag = obstacle.and_then(|object| take_over::flag_for(object, &effect.parent));
        let key = GroupKey {
            paths: change
                .fields
                .iter()
                .map(|field| field.path.clone())
                .collect(),
            restarts: change.restarts,
            stops: change.stops,
            needs_confirmation: change.is_held,
            detail: flag.clone().or_else(|| methods_of(change)),
            ..GroupKey::new(
                Action::Change(change.verb),
                change.when,
                &change.key.kind.kind,
            )
        };
        let (number, group) = self.count(key, &effect.parent.key, |group| {
            group.at = effect.time_of(change.when);
            group.example = change.key.to_string();
            if change.is_indirect {
                group.example += ", by its StatefulSet's persistentVolumeClaimRetentionPolicy";
            }
            if !change.requests.is_empty() {
                group.example += &format!(", by {}", change.requests.join(" and "));
                effect.mask.text(&mut group.example);
            }
            if change.verb == Verb::Unretain {
                group.example += " is no longer retained";
            }
            if let Some(object) = obstacle {
                group.example += &format!(" {}", whose(object, &effect.parent));
            }
            if let Some(flag) = &flag {
                group.example += &format!("; {flag} would take it");
            }
            let step = change.plan.as_ref().and_then(|plan| plan.steps.first());
            let created =
                step.filter(|_| matches!(change.verb, Verb::Create | Verb::CreateBriefly));
            let content = created
                .and_then(|it| it.manifest.as_ref())
                .map(|it| Field::all_of(&unmarked(it)));
            let fields = content.as_ref().unwrap_or(&change.fields).iter();
            group.fields = fields
                .map(|it| it.masked(&change.key.kind, &effect.mask))
                .collect();
        });
        group.objects.push(change.key.clone());
        *number
    }

    /// Counts the parent in the group with this key, once. `describe` fills in a new group from its first member.
    fn count(
        &mut self,
        key: GroupKey,
        parent: &ObjectKey,
        describe: impl FnOnce(&mut Group),
    ) -> &mut (usize, Group) {
        let number = self.all.len();
        let entry = self.all.entry(key).or_insert_with_key(|key| {
            let mut group = Group {
                action: key.action,
                subject: key.subject.clone(),
                when: key.when,
                at: None,
                restarts: key.restarts,
                stops: key.stops,
                needs_confirmation: key.needs_confirmation,
                parents: 0,
                names: Vec::new(),
                example: String::new(),
                fields: Vec::new(),
                objects: Vec::new(),
                last_parent: None,
            };
            describe(&mut group);
            (number, group)
        });
        let group = &mut entry.1;
        if group.last_parent.replace(parent.clone()).as_ref() != Some(parent) {
            group.parents += 1;
            if group.names.len() < NAMED_PARENTS {
                group.names.push(parent.to_string());
            }
        }
        entry
    }
}

/// The methods of the requests for an external.
fn methods_of(change: &Change) -> Option<String> {
    let methods = change.requests.iter().filter_map(|it| it.split(' ').next());
    Some(methods.collect()).filter(|it: &String| !it.is_empty())
}

/// Says who owns an existing object that has the name of a wanted child.
fn whose(object: &Object, parent: &Object) -> String {
    match (&object.owner, &object.marks) {
        (Some(owner), _) if owner.uid == parent.uid => "was made by another controller".into(),
        (Some(owner), _) => format!("belongs to {} {}", owner.kind.kind, owner.name),
        (None, Some(marks)) => format!("belongs to {}", marks.parent),
        (None, None) => "has no controller".into(),
    }
}
