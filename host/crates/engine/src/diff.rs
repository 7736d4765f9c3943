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
    /// A few of them.
    pub names: Vec<String>,
    /// For the first of those: the child or the failure's message, and the child's changes.
    pub example: String,
    pub fields: Vec<Field>,
    #[serde(skip)]
    last: usize,
    /// It is a `delete` that comes only with the parent's, or when the child leaves the answer.
    #[serde(skip)]
    pub is_unretained: bool,
}

#[derive(Serialize)]
pub struct Field {
    pub path: String,
    pub old: Value,
    pub new: Value,
}

#[derive(Default)]
pub struct Groups {
    all: BTreeMap<(Option<Verb>, String, Vec<String>), Group>,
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
        let failure = effect
            .failure
            .iter()
            .filter(|_| effect.works)
            .map(|it| (None, it.reason.clone(), it.message.clone(), Vec::new()));
        let changes = effect.changes.iter().map(|it| {
            let fate = if it.verb == Verb::Unretain {
                " is no longer retained"
            } else {
                ""
            };
            (
                Some(it.verb),
                it.key.kind.kind.to_string(),
                format!("{}{fate}", it.key),
                fields(it, &effect.mask),
            )
        });
        for (verb, subject, example, fields) in failure.chain(changes) {
            let action = match verb {
                None => "fail",
                Some(Verb::Delete | Verb::Unretain) => "delete",
                Some(Verb::Recreate) => "recreate",
                Some(Verb::Create) => "create",
                Some(Verb::Update) => "update",
            };
            let key = (
                verb,
                subject.clone(),
                fields.iter().map(|field| field.path.clone()).collect(),
            );
            let group = self.all.entry(key).or_insert(Group {
                action,
                subject,
                parents: 0,
                names: Vec::new(),
                example,
                fields,
                last: 0,
                is_unretained: verb == Some(Verb::Unretain),
            });
            if std::mem::replace(&mut group.last, self.seen) != self.seen {
                group.parents += 1;
                group.names.extend(
                    (group.names.len() < NAMED_PARENTS).then(|| effect.parent.key.to_string()),
                );
            }
        }
    }
}

fn fields(change: &Change, mask: &Mask) -> Vec<Field> {
    let Some((live, after)) = change.live.as_ref().zip(change.after.as_ref()) else {
        return Vec::new();
    };
    let (before, mut fields) = (
        change.before.clone().unwrap_or_else(|| live.value()),
        Vec::new(),
    );
    // The live object also has what the server and others added, and that would stay.
    compare(
        "",
        &unmarked(&before),
        &unmarked(after),
        change.before.is_some(),
        &mut fields,
    );
    for Field { path, old, new } in &mut fields {
        for value in [old, new].into_iter().filter(|value| !value.is_null()) {
            // Short values too, and the copy that `kubectl apply` keeps.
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
