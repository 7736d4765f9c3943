//! Groups what a candidate revision would do to many parents, so that equal changes are shown once.

use std::collections::BTreeMap;

use oarlock_core::model::Mask;
use serde::Serialize;
use serde_json::Value;

use crate::{Change, Effect, Verb, offline::unmarked};

const NAMED_PARENTS: usize = 5;

/// Changes of the same fields of the same kind, or failures for the same reason.
#[derive(Serialize)]
pub struct Group {
    /// fail, delete, recreate, create or update.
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
    /// The number, from 1, of the last parent that was counted. It makes a parent with several
    /// changes in this group count once.
    #[serde(skip)]
    last_counted_parent: usize,
    /// Whether the children only stop being retained. The action is then `delete`, but a child is
    /// deleted only with its parent, or when it leaves the answer.
    #[serde(skip)]
    pub is_unretained: bool,
}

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
}

/// One failure or one change of one parent.
struct Finding {
    /// `None` for a failure.
    verb: Option<Verb>,
    subject: String,
    example: String,
    fields: Vec<Field>,
}

#[derive(Default)]
pub struct Groups {
    all: BTreeMap<GroupKey, Group>,
    seen: usize,
}

impl Groups {
    /// How many parents have been added.
    pub fn parents(&self) -> usize {
        self.seen
    }

    /// Failures come first, and then the changes, the gravest first.
    pub fn finish(self) -> Vec<Group> {
        self.all.into_values().collect()
    }

    pub fn add(&mut self, effect: &Effect) {
        self.seen += 1;
        if effect.works
            && let Some(failure) = &effect.failure
        {
            let finding = Finding {
                verb: None,
                subject: failure.reason.clone(),
                example: failure.message.clone(),
                fields: Vec::new(),
            };
            self.count(finding, effect);
        }
        for change in &effect.changes {
            let fate = if change.verb == Verb::Unretain {
                " is no longer retained"
            } else {
                ""
            };
            let finding = Finding {
                verb: Some(change.verb),
                subject: change.key.kind.kind.to_string(),
                example: format!("{}{fate}", change.key),
                fields: fields(change, &effect.mask),
            };
            self.count(finding, effect);
        }
    }

    /// Counts the effect's parent in the finding's group, which is created if need be.
    fn count(&mut self, finding: Finding, effect: &Effect) {
        let Finding {
            verb,
            subject,
            example,
            fields,
        } = finding;
        let action = match verb {
            None => "fail",
            Some(Verb::Delete | Verb::Unretain) => "delete",
            Some(Verb::Recreate) => "recreate",
            Some(Verb::Create) => "create",
            Some(Verb::Update) => "update",
        };
        let key = GroupKey {
            verb,
            subject: subject.clone(),
            paths: fields.iter().map(|field| field.path.clone()).collect(),
        };
        let group = self.all.entry(key).or_insert(Group {
            action,
            subject,
            parents: 0,
            names: Vec::new(),
            example,
            fields,
            last_counted_parent: 0,
            is_unretained: verb == Some(Verb::Unretain),
        });
        if group.last_counted_parent != self.seen {
            group.last_counted_parent = self.seen;
            group.parents += 1;
            if group.names.len() < NAMED_PARENTS {
                group.names.push(effect.parent.key.to_string());
            }
        }
    }
}

fn fields(change: &Change, mask: &Mask) -> Vec<Field> {
    let Some((live, after)) = change.live.as_ref().zip(change.after.as_ref()) else {
        return Vec::new();
    };
    let before = change.before.clone().unwrap_or_else(|| live.value());
    // Removed fields are shown only against the current revision's manifest. The live object also
    // has fields that the server and others added, and those would stay.
    let removals = change.before.is_some();
    let mut fields = Vec::new();
    compare(
        "",
        &unmarked(&before),
        &unmarked(after),
        removals,
        &mut fields,
    );
    for Field { path, old, new } in &mut fields {
        for value in [old, new].into_iter().filter(|value| !value.is_null()) {
            // All of a Secret's data is hidden, even values that are too short for the mask. So is
            // the copy that `kubectl apply` keeps in an annotation.
            if change.key.kind.is_secret()
                && (path.starts_with("data") || path.contains("last-applied"))
            {
                *value = "***".into();
            }
            mask.value(value);
        }
    }
    fields
}

fn compare(path: &str, old: &Value, new: &Value, removals: bool, fields: &mut Vec<Field>) {
    match (old, new) {
        (Value::Object(before), Value::Object(after)) => {
            for key in after.keys().chain(
                before
                    .keys()
                    .filter(|key| removals && !after.contains_key(*key)),
            ) {
                compare(
                    &if path.is_empty() {
                        key.clone()
                    } else {
                        format!("{path}.{key}")
                    },
                    &old[key],
                    &new[key],
                    removals,
                    fields,
                );
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            (0..before.len().max(after.len())).for_each(|index| {
                compare(
                    &format!("{path}[{index}]"),
                    &old[index],
                    &new[index],
                    removals,
                    fields,
                )
            });
        }
        _ if old != new => fields.push(Field {
            path: path.into(),
            old: old.clone(),
            new: new.clone(),
        }),
        _ => {}
    }
}
