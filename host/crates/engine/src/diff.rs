//! Groups what a candidate revision would do to many parents, so that equal changes are shown once.

use std::collections::BTreeMap;

use oarlock_core::{
    children::take_over,
    model::{Mask, Object, marks::unmarked, reason},
};
use serde::Serialize;
use serde_json::Value;

use crate::{Change, Effect, Verb};

const NAMED_PARENTS: usize = 5;

/// Changes of the same fields of the same kind, or failures for the same reason.
#[derive(Serialize)]
pub struct Group {
    /// fail, block, delete, recreate, adopt, create or update.
    pub action: &'static str,
    /// The kind, or the reason for the failure.
    pub subject: String,
    pub parents: usize,
    /// The names of the first few of those parents.
    pub names: Vec<String>,
    /// The first parent's changed child, or the message of its failure.
    pub example: String,
    /// The changed fields of the child in `example`.
    pub fields: Vec<Field>,
    /// For block and adopt: every object.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<String>,
    /// The number, from 1, of the last parent that was counted. It makes a parent with several
    /// changes in this group count once.
    #[serde(skip)]
    last_counted_parent: usize,
    /// Whether the children only stop being retained. The action is then `delete`, but a child is
    /// deleted only with its parent, or when it leaves the answer.
    #[serde(skip)]
    pub is_unretained: bool,
}

/// One field that would change, with its value before and after.
#[derive(Serialize)]
pub struct Field {
    pub path: String,
    pub old: Value,
    pub new: Value,
}

/// What the members of a group have in common. Groups are sorted by these fields, in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    /// `None` for a failure.
    verb: Option<Verb>,
    subject: String,
    paths: Vec<String>,
    flag: Option<String>,
}

/// One failure or one change of one parent.
struct GroupMember {
    /// `None` for a failure.
    verb: Option<Verb>,
    subject: String,
    example: String,
    fields: Vec<Field>,
    /// The object's key, if the change is a block or an adoption.
    foreign_object: Option<String>,
    /// For an object that is in the way: the flag that would take it over.
    flag: Option<String>,
}

/// Sorts the effects on parents into [`Group`]s, one parent at a time, for the preview of `diff` and `load`.
#[derive(Default)]
pub struct Groups {
    all: BTreeMap<GroupKey, Group>,
    /// How many parents have been added. It is also the number of the parent that is being counted.
    seen: usize,
}

impl Groups {
    /// Failures come first, and then the changes, the gravest first.
    pub fn finish(self) -> Vec<Group> {
        self.all.into_values().collect()
    }

    pub fn add(&mut self, effect: &Effect) {
        self.seen += 1;
        // A taken name is reported below as a blocked child, so it is not reported as a failure too.
        let is_blocked = effect.changes.iter().any(|it| it.verb == Verb::Block);
        if effect.works
            && let Some(failure) = &effect.failure
            && !(is_blocked && failure.reason == reason::NAME_TAKEN)
        {
            let member = GroupMember {
                verb: None,
                subject: failure.reason.clone(),
                example: failure.message.clone(),
                fields: Vec::new(),
                foreign_object: None,
                flag: None,
            };
            self.count(member, effect);
        }
        for change in &effect.changes {
            let obstacle = change.live.as_ref().filter(|_| change.verb == Verb::Block);
            let flag = obstacle.and_then(|object| take_over::flag_for(object, &effect.parent));
            let mut example = change.key.to_string();
            if change.verb == Verb::Unretain {
                example += " is no longer retained";
            }
            if let Some(object) = obstacle {
                example += &format!(" {}", whose(object, &effect.parent));
            }
            if let Some(flag) = &flag {
                example += &format!("; {flag} would take it");
            }

            let is_foreign = matches!(change.verb, Verb::Block | Verb::Adopt);
            let member = GroupMember {
                verb: Some(change.verb),
                subject: change.key.kind.kind.to_string(),
                example,
                fields: fields(change, &effect.mask),
                foreign_object: is_foreign.then(|| change.key.to_string()),
                flag,
            };
            self.count(member, effect);
        }
    }

    /// Counts the effect's parent in the member's group, which is created if need be.
    fn count(&mut self, member: GroupMember, effect: &Effect) {
        let GroupMember {
            verb,
            subject,
            example,
            fields,
            foreign_object,
            flag,
        } = member;
        let action = match verb {
            None => "fail",
            Some(Verb::Delete | Verb::Unretain) => "delete",
            Some(Verb::Block) => "block",
            Some(Verb::Adopt) => "adopt",
            Some(Verb::Recreate) => "recreate",
            Some(Verb::Create) => "create",
            Some(Verb::Update) => "update",
        };
        let key = GroupKey {
            verb,
            subject: subject.clone(),
            paths: fields.iter().map(|field| field.path.clone()).collect(),
            flag,
        };
        let group = self.all.entry(key).or_insert(Group {
            action,
            subject,
            parents: 0,
            names: Vec::new(),
            example,
            fields,
            objects: Vec::new(),
            last_counted_parent: 0,
            is_unretained: verb == Some(Verb::Unretain),
        });
        group.objects.extend(foreign_object);
        if group.last_counted_parent != self.seen {
            group.last_counted_parent = self.seen;
            group.parents += 1;
            if group.names.len() < NAMED_PARENTS {
                group.names.push(effect.parent.key.to_string());
            }
        }
    }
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

/// The fields that a change would alter, with the values of Secrets hidden.
fn fields(change: &Change, mask: &Mask) -> Vec<Field> {
    let Some((live, after)) = change.live.as_ref().zip(change.after.as_ref()) else {
        return Vec::new();
    };
    let before = change.before.clone().unwrap_or_else(|| live.value());
    // Removed fields are shown only against the current revision's manifest. The live object also
    // has fields that the server and others added, and those would stay.
    let shows_removals = change.before.is_some();
    let mut fields = Vec::new();
    compare(
        "",
        &unmarked(&before),
        &unmarked(after),
        shows_removals,
        &mut fields,
    );
    for Field { path, old, new } in &mut fields {
        for value in [old, new].into_iter().filter(|value| !value.is_null()) {
            // All of a Secret's data is hidden, even values that are too short for the mask. So is
            // the copy that `kubectl apply` keeps in an annotation.
            let has_copy =
                path.contains("last-applied") || value.to_string().contains("last-applied");
            if change.key.kind.is_secret() && (path.starts_with("data") || has_copy) {
                *value = "***".into();
            }
            mask.value(value);
            hide_numbers(value, mask);
        }
    }
    fields
}

/// Hides each number that a Secret holds. Unlike a status, a diff has no schema that demands a number there.
fn hide_numbers(value: &mut Value, mask: &Mask) {
    match value {
        Value::Number(number) if mask.is_secret(&number.to_string()) => *value = "***".into(),
        Value::Array(items) => items.iter_mut().for_each(|it| hide_numbers(it, mask)),
        Value::Object(fields) => fields.values_mut().for_each(|it| hide_numbers(it, mask)),
        _ => {}
    }
}

/// Adds to `fields` each value that differs. A key that only `old` has counts if `shows_removals` is set.
fn compare(path: &str, old: &Value, new: &Value, shows_removals: bool, fields: &mut Vec<Field>) {
    match (old, new) {
        (Value::Object(before), Value::Object(after)) => {
            let removed = before
                .keys()
                .filter(|key| shows_removals && !after.contains_key(*key));
            for key in after.keys().chain(removed) {
                let path = if path.is_empty() {
                    key.clone()
                } else {
                    format!("{path}.{key}")
                };
                compare(&path, &old[key], &new[key], shows_removals, fields);
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            for index in 0..before.len().max(after.len()) {
                let path = format!("{path}[{index}]");
                compare(&path, &old[index], &new[index], shows_removals, fields);
            }
        }
        _ if old != new => fields.push(Field {
            path: path.into(),
            old: old.clone(),
            new: new.clone(),
        }),
        _ => {}
    }
}
