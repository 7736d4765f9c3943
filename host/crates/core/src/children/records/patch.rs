//! Checks a patch of an answer, and plans it.

use serde_json::Value;

use super::{FieldPath, PatchState, PatchedField, Peer, RecordStep, Work};
use crate::{
    api::{GROUP, OnRelease, PatchRule},
    children::{ChildState, PlanContext, Step, Write, check::resolve, manifest},
    model::{Object, ObjectKey, ObjectRef, Problem, Query, Selector, marks, reason, record, text},
};

/// A record must stay small, since every host keeps it in memory.
const MOST_FIELDS: usize = 256;

/// A patch that is well-formed and within the grant.
#[derive(Clone, Debug)]
pub struct WantedPatch {
    pub target_key: ObjectKey,
    /// `None` if the object does not exist, or if the rules' selectors hide it.
    pub target: Option<Object>,
    /// Each field, with the length of the shortest pointer that grants it.
    fields: Vec<(PatchedField, usize)>,
    state: PatchState,
}

/// What to store and to write for one patch.
#[derive(Clone, Debug, Default)]
pub struct PatchStep {
    pub target: Option<Object>,
    /// What the record should hold.
    pub fields: Vec<PatchedField>,
    /// Whether the record holds that already.
    pub is_recorded: bool,
    /// The target as it should be, unless it is so already.
    pub patched: Option<Value>,
    /// The other parents' records for the target, as the plan has seen them.
    pub peers: Vec<Object>,
    /// The fields that had this parent's values, and that someone has changed.
    pub drifted: Vec<FieldPath>,
}

impl WantedPatch {
    pub fn check(
        target: &ObjectRef,
        json: &str,
        context: PlanContext<'_>,
    ) -> Result<(ObjectKey, Self), Problem> {
        let target_key = resolve(target, context)?;
        let key = context.grant.key_of_patch(&context.parent.key, &target_key);
        let leaves = leaves_of(json, &target_key)
            .map_err(|fault| Problem::invalid_output(format!("{key} {fault}")))?;
        let mut rules = rules_for(&target.api_version, &target_key, context);
        let grant_all = |rules: &[&PatchRule]| {
            let fields = leaves
                .iter()
                .map(|leaf| grant(leaf, rules, &target_key, context));
            fields.collect::<Result<Vec<_>, _>>()
        };
        grant_all(&rules)?;

        let found = read_target(target, &target_key, context)?;
        rules.retain(|rule| {
            (found.as_ref()).is_some_and(|it| it.matches(&Selector::from(&rule.selector)))
        });
        let found = found.filter(|_| !rules.is_empty());
        let mut wanted = Self {
            fields: Vec::new(),
            state: PatchState {
                key: key.clone(),
                object: Value::Null,
                fields: Vec::new(),
                peers: Vec::new(),
            },
            target: None,
            target_key: target_key.clone(),
        };
        if let Some(found) = found {
            wanted.fields = grant_all(&rules)?;
            wanted.state = state_of(&key, &found, context)?;
            wanted.target = Some(found);
        }
        if let Some(fault) = manifest::forbidden_kind(&wanted.state.object, &target_key.kind) {
            return Err(Problem::not_granted(format!("{target_key} {fault}")));
        }
        Ok((key, wanted))
    }

    /// The reads on which the patch's plan depends.
    pub fn queries(&self) -> [Query; 2] {
        [
            Query::Get(self.target_key.clone()),
            Query::patches_like(&self.state.key),
        ]
    }

    /// The target with the wanted fields.
    pub fn patched(&self) -> Value {
        let mut object = self.state.object.clone();
        for (field, _) in &self.fields {
            field.path.set(&mut object, &field.value, 0);
        }
        object
    }

    pub(super) fn plan(self, step: &mut Step) -> RecordStep {
        let mut work = PatchStep::default();
        let obstacle = match self.obstacle(step) {
            Some(obstacle) => {
                // The record stays as it is, since the target may not be at hand.
                step.ownership_patch = None;
                Some(obstacle)
            }
            None => {
                work = self.plan_writes(step);
                None
            }
        };
        RecordStep {
            work: Work::Patch(work),
            obstacle,
            look_again_in: None,
        }
    }

    fn obstacle(&self, step: &mut Step) -> Option<Problem> {
        let target = &self.target_key;
        let waiting = |message| Some(Problem::waiting(reason::PROGRESSING, message));
        if self.target.is_none() {
            return waiting(format!(
                "{target} does not exist, or lacks the labels that spec.patches demands"
            ));
        }
        for (field, depth) in &self.fields {
            let path = &field.path;
            if let Some(rival) = self.state.rival_for(field) {
                let owner = text::some_of(rival.record.marks.as_ref().map(|it| &it.parent));
                let advice = super::how_to_free(&rival.record.key);
                let message =
                    format!("{owner} has set {path} of {target} to another value{advice}");
                return Some(step.take_name(message));
            }
            if !field.value.is_null() && path.adds_item_above(*depth, &self.state.object) {
                return waiting(format!("{target} has no item in which to set {path}"));
            }
        }
        None
    }

    fn plan_writes(self, step: &mut Step) -> PatchStep {
        let wanted = Vec::from_iter(self.fields.into_iter().map(|(field, _)| field));
        let (fields, patched) = self.state.advance(&wanted);
        let state = self.state;
        let patched = Some(patched).filter(|it| *it != state.object);
        let is_known = |field: &PatchedField| {
            let mut recorded = state.fields.iter().filter(|it| !it.is_released);
            recorded.any(|it| (&it.path, &it.value) == (&field.path, &field.value))
        };
        let has_drifted = |field: &&PatchedField| {
            is_known(field)
                && field.outdated.is_empty()
                && *field.path.get(&state.object) != field.stored
        };
        let drifted = Vec::from_iter(fields.iter().filter(has_drifted).map(|it| it.path.clone()));
        step.write = match &patched {
            // Even if the object has the values already, a new patch waits for its turn.
            _ if step.existing.is_none() => Some(Write::Create),
            Some(_) if !drifted.is_empty() && wanted.iter().all(is_known) => Some(Write::Repair),
            Some(_) => Some(Write::Update),
            None => None,
        };
        if step.write.is_none() && fields != state.fields {
            step.store_record();
        }
        // A field that is being given up may not have its earlier value back yet.
        if !fields.iter().any(|it| it.is_released) {
            step.state = ChildState::Ready;
        }
        PatchStep {
            target: self.target,
            is_recorded: step.existing.is_some() && fields == state.fields,
            fields,
            patched,
            peers: state.peers.into_iter().map(|it| it.record).collect(),
            drifted,
        }
    }
}

/// The error is the end of a sentence about the patch.
fn leaves_of(json: &str, target: &ObjectKey) -> Result<Vec<(FieldPath, Value)>, String> {
    let mut partial = manifest::parse(json)?;
    let mut fields = partial
        .as_object_mut()
        .map(std::mem::take)
        .unwrap_or_default();
    if target.kind.is_secret() {
        manifest::fold_string_data(&mut fields)?;
    }
    // A typed object has the fields that identify it, though the plugin does not mean to set them.
    fields.retain(|name, _| !["apiVersion", "kind"].contains(&name.as_str()));
    if let Some(Value::Object(metadata)) = fields.get_mut("metadata") {
        metadata.retain(|name, _| !["name", "namespace"].contains(&name.as_str()));
    }
    let leaves = FieldPath::leaves(&fields);
    match leaves.len() {
        0 => Err("sets no field".into()),
        1..=MOST_FIELDS => Ok(leaves),
        count => Err(format!(
            "sets {count} fields, and the limit is {MOST_FIELDS}"
        )),
    }
}

fn rules_for<'a>(
    api_version: &str,
    target: &ObjectKey,
    context: PlanContext<'a>,
) -> Vec<&'a PatchRule> {
    let covers = |rule: &&PatchRule| {
        (&*rule.api_version, &*rule.kind) == (api_version, &*target.kind.kind)
            && *target.kind.group != *GROUP
            && (context.grant).may_read(&rule.targets(), target, &context.family.own_namespaces)
    };
    context.grant.patches.iter().filter(covers).collect()
}

/// Fails unless one of the rules allows the field. Returns it with the length of the shortest pointer that does.
fn grant(
    (path, value): &(FieldPath, Value),
    rules: &[&PatchRule],
    target: &ObjectKey,
    context: PlanContext<'_>,
) -> Result<(PatchedField, usize), Problem> {
    let controller = &context.grant.controller;
    let refuse = |cause: &str| {
        Problem::not_granted(format!(
            "patching {path} of {target} is outside spec.patches of WasmController {controller}: {cause}"
        ))
    };
    if path.field_at(0) == Some("metadata") {
        let is_entry = matches!(path.field_at(1), Some("labels" | "annotations"));
        if !is_entry || path.field_at(2).is_none_or(marks::is_reserved) {
            return Err(refuse(
                "of the metadata, only labels and annotations that are not Oarlock's can be patched",
            ));
        }
    }
    let pointers = rules
        .iter()
        .flat_map(|rule| rule.fields.iter().map(|it| (it, rule.on_release)));
    let granting = pointers
        .clone()
        .filter_map(|(it, on_release)| Some((path.depth_under(it)?, on_release)));
    let granting: Vec<(usize, OnRelease)> = granting.collect();
    // The most specific pointer says what becomes of the field.
    let Some((_, on_release)) = granting.iter().max_by_key(|it| it.0) else {
        return Err(match rules.is_empty() {
            true => refuse("no rule has that kind, namespace and name"),
            false => refuse(&format!(
                "its fields are {}",
                text::some_of(pointers.map(|it| it.0))
            )),
        });
    };
    let field = PatchedField {
        path: path.clone(),
        value: value.clone(),
        stored: value.clone(),
        outdated: Vec::new(),
        before: Value::Null,
        depth_before: 0,
        since: context.now.as_millisecond(),
        on_release: *on_release,
        is_released: false,
    };
    Ok((
        field,
        granting.iter().map(|it| it.0).min().unwrap_or_default(),
    ))
}

fn read_target(
    target: &ObjectRef,
    key: &ObjectKey,
    context: PlanContext<'_>,
) -> Result<Option<Object>, Problem> {
    let view = context.view;
    view.check_readable(&target.api_version, &target.kind)?;
    let mut found = view.read(&Query::Get(key.clone()));
    found.retain(|it| *it.api_version == *target.api_version);
    // Several caches may hold the object.
    let latest = found.into_iter().max_by_key(|it| it.version);
    Ok(view.with_content(Vec::from_iter(latest))?.pop())
}

fn state_of(
    key: &ObjectKey,
    target: &Object,
    context: PlanContext<'_>,
) -> Result<PatchState, Problem> {
    let view = context.view;
    view.check_readable(crate::api::API_VERSION, &key.kind.kind)?;
    let records = view.read(&Query::patches_like(key));
    let own = context.family.get(key).map(|(record, _)| record);
    PatchState::new(key, own, target, records, context.outside)
}

impl PatchState {
    /// `key` is that of the parent's `own` record. `records` are all that there are for the target.
    pub fn new(
        key: &ObjectKey,
        own: Option<&Object>,
        target: &Object,
        mut records: Vec<Object>,
        outside: &dyn crate::model::Outside,
    ) -> Result<Self, Problem> {
        let fields_in = |record: &Object| PatchedField::all_in(record, &target.uid, outside);
        records.retain(|it| it.key != *key && record::prefix_of(&it.key) == record::prefix_of(key));
        records.sort_by(|one, other| one.key.cmp(&other.key));
        records.dedup_by(|one, other| one.key == other.key);
        let peers = records.into_iter().map(|record| {
            let fields = fields_in(&record)?;
            Ok(Peer { record, fields })
        });
        Ok(Self {
            key: key.clone(),
            object: target.value(),
            fields: own.map(fields_in).transpose()?.unwrap_or_default(),
            peers: peers.collect::<Result<_, Problem>>()?,
        })
    }
}
