//! `oarlock diff`.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Global, Outcome, files,
    install::{Dropped, Request},
    live::{Live, controllers},
    offline::unmarked,
    output::{BOLD, DIM, GREEN, Output, PLAIN, RED, YELLOW, paint, spinner},
    target::Target,
};
use crate::{
    api::WasmController,
    controller::rehearse_fleet,
    engine::{Change, Effect, Revision, Tally, Verb},
    model::{Mask, text},
    sandbox::World,
};

const NAMED_PARENTS: usize = 5;
const SHOWN_FIELDS: usize = 20;

/// Show what a plugin would change across all of a controller's parents; writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock diff webapp target/wasm32-unknown-unknown/release/webapp.wasm
  oarlock diff webapp oci://registry.example/team/webapp:next -o json")]
pub struct Args {
    /// controller/NAME or NAME
    name: String,
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    /// The plugin's config [default: the one that the controller has]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

/// Changes of the same fields of the same kind, or failures for the same reason.
#[derive(Serialize)]
struct Group {
    /// fail, delete, recreate, create or update.
    action: &'static str,
    /// The kind, or the reason for the failure.
    subject: String,
    parents: usize,
    /// A few of them.
    names: Vec<String>,
    /// For the first of those: the child or the failure's message, and the child's changes.
    example: String,
    fields: Vec<Field>,
    #[serde(skip)]
    last: usize,
    /// It is a `delete` that comes only with the parent's, or when the child leaves the answer.
    #[serde(skip)]
    is_unretained: bool,
}

#[derive(Serialize)]
struct Field {
    path: String,
    old: Value,
    new: Value,
}

#[derive(Default)]
struct Groups {
    all: BTreeMap<(Option<Verb>, String, Vec<String>), Group>,
    seen: usize,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        let plugin = global.open(&self.plugin, Some(World::Reconciler)).await?.plugin;
        let api = global.connect().await?;
        let (target, object) = Target::find(&api, &self.name).await?;
        ensure!(
            target.world == World::Reconciler,
            "{target} has no parents; try a policy with `oarlock check`"
        );
        let mut object = object.with_context(|| format!("{target} is not loaded"))?;
        let granted = json!(Request::granted_by(&object));
        Request::of(&plugin.description, World::Reconciler).merge_into(&mut object, Dropped::Kept)?;
        if granted != json!(Request::granted_by(&object)) {
            note!(
                "{}",
                paint(
                    YELLOW,
                    "it asks for more than is granted; this is what it would do once `oarlock load` has granted that"
                )
            );
        }
        let controller: WasmController = serde_json::from_value(object)?;
        let config = self.config.as_deref().map_or(Ok(controller.spec.config.clone()), files::settings)?;
        let (candidate, record) = (
            Revision::new(plugin, &config)?,
            controller.status.as_ref().and_then(|status| status.current.clone()),
        );

        let live = Arc::new(Live::open(global, &api, controller, &controllers(&api).await?).await?);
        let mut current = None;
        if let Some(record) = &record {
            let warn = |error: &anyhow::Error| {
                note!("{}", paint(YELLOW, format!("comparing with the live children alone: {error:#}")))
            };
            current = live.recall(record).await.inspect_err(warn).ok();
        }
        let (parents, now) = (
            live.caches.parents.iter().flat_map(|cache| cache.all()).collect::<Vec<_>>(),
            jiff::Timestamp::now(),
        );
        let (mut tally, mut groups, total, progress) =
            (Tally::default(), Groups::default(), parents.len(), spinner("rehearsing"));
        let each = |effect: Effect| {
            tally.add(&effect);
            groups.add(&effect);
            progress.set_message(format!("rehearsing: {} of {total} parents", groups.seen));
        };
        rehearse_fleet(parents, move |parent| live.question(&candidate, parent, now), current, each).await?;
        drop(progress);

        let (sum, groups) = (tally.finish(), groups.all.into_values().collect::<Vec<_>>());
        let report = json!({"parents": sum.parents, "create": sum.create, "update": sum.update, "delete": sum.delete, "failed": sum.failed, "groups": groups});
        if !self.output.report(&report) {
            groups.iter().for_each(Group::print);
            let counts = format!(
                "{} to create, {} to update, {} to delete or recreate, {} failing",
                sum.create, sum.update, sum.delete, sum.failed
            );
            say!(
                "{}: {}",
                text::count(sum.parents, "parent", "parents"),
                if groups.is_empty() { "no change" } else { &counts }
            );
        }
        Ok(groups.is_empty())
    }
}

impl Groups {
    fn add(&mut self, effect: &Effect) {
        self.seen += 1;
        let failure = effect
            .failure
            .iter()
            .filter(|_| effect.works)
            .map(|it| (None, it.reason.clone(), it.message.clone(), Vec::new()));
        let changes = effect.changes.iter().map(|it| {
            let fate = if it.verb == Verb::Unretain { " is no longer retained" } else { "" };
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
            let key = (verb, subject.clone(), fields.iter().map(|field| field.path.clone()).collect());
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
                group
                    .names
                    .extend((group.names.len() < NAMED_PARENTS).then(|| effect.parent.key.to_string()));
            }
        }
    }
}

impl Group {
    fn print(&self) {
        let (count, subject) = (text::count(self.parents, "parent", "parents"), &self.subject);
        let (style, headline) = match self.action {
            "fail" => (RED, format!("{count} would fail: {subject}")),
            _ if self.is_unretained => (RED, format!("{count}: a {subject} can now be deleted")),
            "update" => (YELLOW, format!("{count}: a {subject} changes")),
            "create" => (GREEN, format!("{count}: a {subject} is created")),
            action => (RED, format!("{count}: a {subject} is {action}d")),
        };
        say!("{}", paint(style.bold(), headline));
        say!(
            "  {}",
            paint(
                DIM,
                format!(
                    "{}{}",
                    self.names.join(", "),
                    if self.parents > self.names.len() { ", …" } else { "" }
                )
            )
        );
        say!("  {}", paint(PLAIN, &self.example));
        for Field { path, old, new } in self.fields.iter().take(SHOWN_FIELDS) {
            say!("    {}", paint(BOLD, path));
            for (style, sign, value) in
                [(RED, '-', old), (GREEN, '+', new)].into_iter().filter(|(_, _, value)| !value.is_null())
            {
                say!("      {}", paint(style, text::clipped(&format!("{sign} {value}"), 400)));
            }
        }
        if self.fields.len() > SHOWN_FIELDS {
            say!("    and {} more; -o json has them all", self.fields.len() - SHOWN_FIELDS);
        }
        say!();
    }
}

fn fields(change: &Change, mask: &Mask) -> Vec<Field> {
    let Some((live, after)) = change.live.as_ref().zip(change.after.as_ref()) else { return Vec::new() };
    let (before, mut fields) = (change.before.clone().unwrap_or_else(|| live.value()), Vec::new());
    // The live object also has what the server and others added, and that would stay.
    compare("", &unmarked(&before), &unmarked(after), change.before.is_some(), &mut fields);
    for Field { path, old, new } in &mut fields {
        for value in [old, new].into_iter().filter(|value| !value.is_null()) {
            // Short values too, and the copy that `kubectl apply` keeps.
            if change.key.kind.is_secret() && (path.starts_with("data") || path.contains("last-applied")) {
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
            for key in after.keys().chain(before.keys().filter(|key| removals && !after.contains_key(*key))) {
                compare(
                    &if path.is_empty() { key.clone() } else { format!("{path}.{key}") },
                    &old[key],
                    &new[key],
                    removals,
                    fields,
                );
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            (0..before.len().max(after.len())).for_each(|index| {
                compare(&format!("{path}[{index}]"), &old[index], &new[index], removals, fields)
            });
        }
        _ if old != new => fields.push(Field { path: path.into(), old: old.clone(), new: new.clone() }),
        _ => {}
    }
}
