//! One parent with its children and reads, and what a plugin makes of them.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use oarlock_core::{
    children::{ChildState, Family, Stage, Step},
    guest::Guest,
    model::{Grant, Object, Problem, Snapshot, View, marks, marks::unmarked},
};
use oarlock_engine::{Converter, Decision, DecisionInput, Trial, decide};
use oarlock_manifests::{crd::Schema, files::Document};
use serde_json::{Value, json};

use super::{Inputs, as_stored, replies::Replies};

const UID: &str = "00000000-0000-0000-0000-000000000000";

/// One parent, read from files, with the objects that its plugin can see.
#[derive(Clone)]
pub struct Scenario {
    /// Its view is replaced by `snapshot` at each decision.
    pub(super) input: DecisionInput,
    pub(super) snapshot: Snapshot,
    /// The parent as it stands in its file, with its defaults.
    written: Value,
}

/// What a plugin makes of a [`Scenario`]: the decision, and the objects that follow from it.
pub struct Rendered {
    /// The children, then the parent with its status.
    pub objects: Vec<Value>,
    /// What else would happen.
    pub remarks: Vec<String>,
    pub decision: Decision,
}

impl Rendered {
    pub fn failure(&self) -> Option<&Problem> {
        self.decision.plan.as_ref().err()
    }
}

impl Scenario {
    /// One scenario for each parent in `inputs.subjects`. They are made one at a time and share the
    /// readable objects, so that memory does not grow with parents times objects.
    pub fn all(
        plugin: &Arc<dyn Guest>,
        mut inputs: Inputs,
        host_namespace: &str,
    ) -> Result<impl Iterator<Item = Result<Self>>> {
        let description = plugin.description();
        let granted = inputs.granted(description);
        let grant = Arc::new(Grant {
            controller: inputs
                .options
                .controller
                .clone()
                .unwrap_or(description.name.clone()),
            host_namespace: host_namespace.into(),
            parent: granted
                .parent
                .map_or_else(|| description.required_parent().cloned(), Ok)?,
            children: granted.children,
            reads: granted.reads,
            endpoints: granted.endpoints,
            patches: granted.patches,
            ..Grant::default()
        });
        let revision = inputs.revision(plugin)?;
        // A plugin with a converter takes a parent in any version that its CRD has.
        let mut versions = vec![grant.parent.api_version.clone()];
        let mut converter = Converter::Unused;
        if plugin.converts() {
            versions.extend(revision.versions());
            converter = Converter::Plugin(revision.clone());
        }
        let mut schemas = BTreeMap::new();
        for version in versions {
            let schema = Some(description.schema(&version)).filter(|schema| !schema.is_null());
            schemas.insert(version, schema.map(Schema::new).transpose()?);
        }
        // The schema is applied when a parent is read, so this trial only adds the round trip.
        let trial = plugin.converts().then(|| Trial {
            attempt: None,
            current: Some(revision.clone()),
            checks_rules: false,
            checks_conversion: true,
        });
        let now = inputs.now()?;
        let limits = inputs.limits(description);
        let mut snapshot = inputs.take_snapshot(description)?;
        let is_only_parent = inputs.subjects.len() == 1;
        let Replies { reads, records } = Replies::parse(&inputs.replies, &grant)?;
        ensure!(
            is_only_parent || records.is_empty(),
            "the replies name an external, so there can be only one parent"
        );
        let outside = Arc::new(reads);
        // With several parents, the children are grouped by their parent's name. A single parent gets all of them.
        let mut families = BTreeMap::new();
        if !is_only_parent {
            let namespace = inputs.subjects[0].value["metadata"]["namespace"]
                .as_str()
                .unwrap_or(&inputs.namespace)
                .to_owned();
            families = sort_by_parent(
                std::mem::take(&mut inputs.children),
                &grant,
                &mut snapshot,
                &namespace,
            )?;
        }
        Ok(std::mem::take(&mut inputs.subjects)
            .into_iter()
            .map(move |mut document| {
                let (kind, version) = (&grant.parent.kind, &grant.parent.api_version);
                let found = as_stored(&mut document, &snapshot, &inputs.namespace)?;
                if *found.key.kind.kind != **kind || !schemas.contains_key(&*found.api_version) {
                    let field = if *found.key.kind.kind == **kind {
                        "apiVersion"
                    } else {
                        "kind"
                    };
                    let cause = format!(
                        "this is a {} ({}), and the plugin's parent is {kind} ({version})",
                        found.key.kind.kind, found.api_version
                    );
                    return Err(document.fault(&[field], cause));
                }
                if let Some(schema) = &schemas[&*found.api_version] {
                    schema.admit(&mut document)?;
                }
                let parent = parent_as_stored(document.value.clone(), &grant.controller, now)?;
                let input = DecisionInput {
                    limits,
                    seed: inputs.options.seed,
                    outside: outside.clone(),
                    converter: converter.clone(),
                    trial: trial.clone(),
                    ..DecisionInput::new(
                        revision.clone(),
                        grant.clone(),
                        parent,
                        Arc::new(Snapshot::default()),
                        now,
                    )
                };
                let mut scenario = Self {
                    input,
                    snapshot: snapshot.clone(),
                    written: document.value,
                };
                let family = families
                    .get_mut(&*found.key.name)
                    .map_or(&mut inputs.children, |family| family);
                for record in &records {
                    let record = scenario.as_own(record)?;
                    scenario
                        .snapshot
                        .children
                        .insert(record.key.clone(), record);
                }
                scenario.add_existing_children(family)?;
                Ok(scenario)
            }))
    }

    /// The object with the marks and the ownerReference that make it this parent's.
    fn as_own(&self, object: &Object) -> Result<Object> {
        let parent = &self.input.parent;
        let mut value = object.value();
        let metadata = &mut value["metadata"];
        metadata["labels"][marks::CONTROLLER] = self.input.grant.controller.as_str().into();
        for (name, mark) in [
            (marks::PARENT, parent.key.to_mark()),
            (marks::PARENT_UID, parent.uid.to_string()),
            (marks::IDENTITY, object.key.to_mark()),
        ] {
            metadata["annotations"][name] = mark.into();
        }
        if parent.key.can_own(&object.key)
            && !object.key.kind.is_record()
            && metadata["annotations"][marks::RETAIN] != "true"
            && metadata["annotations"][marks::NEEDED_BY_FINALIZE] != "true"
        {
            metadata["ownerReferences"] = json!([oarlock_core::children::owner_reference(parent)]);
        }
        Object::parse(value)
    }

    /// Adds the existing children to the snapshot. A child that names no parent is given to this
    /// one, and counts as up to date unless one of its fields differs from the plugin's answer. So
    /// a hand-written child needs only a name and a status.
    fn add_existing_children(&mut self, children: &mut [Document]) -> Result<()> {
        let parent = self.input.parent.clone();
        let controller = self.input.grant.controller.clone();
        for document in children {
            let mut child = as_stored(document, &self.snapshot, parent.key.default_namespace())?;
            if child.owner.is_none() && child.marks.is_none() {
                if child.key == parent.key {
                    continue;
                }
                child = self.as_own(&child)?;
            }
            self.snapshot
                .children
                .insert(child.key.clone(), child.into_applied());
        }
        self.snapshot.initial_children = Arc::new(self.snapshot.children.keys().cloned().collect());

        // Give each child without a digest mark the one that the host would have written: that of
        // the plugin's answer if the child agrees with it, and that of its own content otherwise.
        let lacks_digest = |child: &Object| {
            child
                .marks
                .as_ref()
                .is_none_or(|marks| marks.digest.is_none())
        };
        if !self.snapshot.children.values().any(lacks_digest) {
            return Ok(());
        }
        let steps = self.decide().plan.map(|plan| plan.steps);
        for step in steps.unwrap_or_default() {
            let Some(child) = step
                .existing
                .as_ref()
                .filter(|child| lacks_digest(child) && step.state != ChildState::Taken)
            else {
                continue;
            };
            let Some(manifest) = step.manifest.as_ref().map(unmarked) else {
                continue;
            };
            let digest = match differs(&child.value(), &manifest) {
                true => Some(marks::ContentDigest::of(&unmarked(&child.value()))),
                false => step.marks.digest,
            };
            let child = Object::parse(with_marks_of_step(
                &step,
                child.value(),
                &controller,
                &parent,
                digest,
            ))?;
            self.snapshot
                .children
                .insert(step.key, child.into_applied_without(&step.ignored));
        }
        Ok(())
    }

    pub(super) fn decide(&self) -> Decision {
        decide(&DecisionInput {
            view: Arc::new(self.snapshot.clone()),
            ..self.input.clone()
        })
    }

    /// Decides once, and returns the children and the parent as they would be written.
    pub fn render(&self) -> Rendered {
        let decision = self.decide();
        let parent = &self.input.parent;
        let mut objects = Vec::new();
        let mut remarks = Vec::new();
        let mut shown_parent = self.written.clone();
        let family = Family::of(parent, &self.input.grant, &self.snapshot);
        for child in self.snapshot.claimants(&parent.key) {
            if family.get(&child.key).is_none() {
                remarks.push(format!(
                    "{} is outside the grant, so the plugin is not shown it",
                    child.key
                ));
            }
        }
        if let Ok(plan) = &decision.plan {
            for step in &plan.steps {
                // A kept child stays unchanged, and so does one whose renewal is not due. Both are shown as they are.
                let awaits_renewal = step.options.epoch.is_some() && !step.renews;
                let stays = step
                    .existing
                    .as_ref()
                    .filter(|_| {
                        step.record.is_none() && (step.manifest.is_none() || awaits_renewal)
                    })
                    .map(|child| child.value());
                objects.extend(stays.as_ref().or(step.manifest.as_ref()).map(unmarked));
                objects.extend(show_record(step));
                remarks.extend(step.record_obstacle().map(|it| it.message.clone()));
                if step.renews {
                    remarks.push(format!("{} would be renewed", step.key));
                }
                if let ChildState::Waiting(earlier) = &step.state {
                    remarks.push(format!("{} waits for {earlier}", step.key));
                }
            }
            let deleted = plan
                .deletes
                .iter()
                .chain(&plan.to_prune)
                .chain(plan.delete_parent.then_some(parent));
            remarks.extend(deleted.map(|gone| format!("{} would be deleted", gone.key)));
            let held = plan.held.iter();
            remarks.extend(
                held.map(|it| format!("{} would be deleted once that is confirmed", it.key)),
            );
            for (key, value) in &plan.edit.labels {
                shown_parent["metadata"]["labels"][key] = value.as_str().into();
            }
            for (key, value) in &plan.edit.annotations {
                if value.is_some() && !marks::is_reserved(key) {
                    shown_parent["metadata"]["annotations"][key] = json!(value);
                }
            }
        }
        for event in &decision.events {
            remarks.push(format!("event {}: {}", event.reason, event.message));
        }
        if let Some(delay) = decision.requeue_after {
            let delay = humantime::format_duration(delay);
            remarks.push(format!("it asks to be called again in {delay}"));
        }
        match decision.stage {
            Stage::Ignore | Stage::Release => remarks.push(format!(
                "the plugin is not asked about {}: it is paused, leaving or not selected",
                parent.key
            )),
            _ if self.input.grant.decorates() => {
                if let Some(conditions) = decision
                    .conclusion()
                    .decorator_conditions(parent, &self.input.grant)
                {
                    shown_parent["status"]["conditions"] = conditions.into();
                }
            }
            _ => {
                let obstacle = decision.obstacle(parent);
                shown_parent["status"] =
                    decision
                        .conclusion()
                        .status(&parent.status(), parent, obstacle.as_ref());
            }
        }
        objects.push(shown_parent);
        Rendered {
            objects,
            remarks,
            decision,
        }
    }
}

/// How an external or a patch is printed, and is written in expected.yaml.
fn show_record(step: &Step) -> Option<Value> {
    if let Some(external) = step.external() {
        let spec = &external.spec;
        let mut shown = json!({"endpoint": spec.endpoint, "external": spec.name});
        for (name, request) in [("write", &external.write), ("delete", &spec.delete)] {
            if let Some(request) = request {
                shown[name] = request.to_value();
            }
        }
        if let Some(lookup) = &spec.lookup {
            shown["lookUpId"] = json!(lookup);
            shown["lookUpId"]["fields"] = serde_json::from_str(&lookup.fields).ok()?;
        }
        return Some(shown);
    }
    let patch = step.patch()?;
    let wanted = patch.fields.iter().filter(|it| !it.is_released);
    let fields: Value = wanted
        .map(|it| (it.path.to_string(), it.value.clone()))
        .collect();
    Some(json!({"patch": patch.target.as_ref()?.key.to_string(), "fields": fields}))
}

/// Sorts the children of several parents by their parent's name, so that each parent looks only at its own.
/// All of them go into the snapshot's `all_children`. One that names no namespace is put in `namespace`.
fn sort_by_parent(
    children: Vec<Document>,
    grant: &Grant,
    snapshot: &mut Snapshot,
    namespace: &str,
) -> Result<BTreeMap<String, Vec<Document>>> {
    let kind = grant.parent.group_kind();
    let mut families = BTreeMap::<_, Vec<_>>::new();
    let mut all = BTreeMap::new();
    for mut document in children {
        let child = as_stored(&mut document, snapshot, namespace)?;
        if child.owner.is_none() && child.marks.is_none() {
            if child.key.kind == kind {
                continue;
            }
            return Err(document.fault(
                &["metadata"],
                "with several parents, each child needs an ownerReference that names its own",
            ));
        }
        if let Some(parent) = child.claimed_parent(&kind, false) {
            families
                .entry(parent.name.to_string())
                .or_default()
                .push(document);
        }
        all.insert(child.key.clone(), child);
    }
    snapshot.all_children = Arc::new(all);
    Ok(families)
}

/// Adds to a parent from a file the metadata that the API server and the host would have given it.
fn parent_as_stored(mut parent: Value, controller: &str, now: jiff::Timestamp) -> Result<Object> {
    let metadata = &mut parent["metadata"];
    let mut defaults = vec![
        ("uid", json!(UID)),
        ("generation", json!(1)),
        ("creationTimestamp", json!(format!("{now:.0}"))),
    ];
    if metadata.get("deletionTimestamp").is_some() {
        defaults.push(("finalizers", json!([marks::finalizer(controller)])));
    }
    for (field, value) in defaults {
        if metadata[field].is_null() {
            metadata[field] = value;
        }
    }
    Object::parse(parent)
}

/// Whether some field that both have has different values.
fn differs(seen: &Value, wanted: &Value) -> bool {
    match (seen, wanted) {
        (Value::Object(seen), Value::Object(wanted)) => seen
            .iter()
            .any(|(key, seen)| wanted.get(key).is_some_and(|wanted| differs(seen, wanted))),
        (Value::Array(seen), Value::Array(wanted)) => seen
            .iter()
            .zip(wanted)
            .any(|(seen, wanted)| differs(seen, wanted)),
        _ => seen != wanted,
    }
}

/// Returns the object with the step's marks and ownerReference, but with `digest` as its
/// digest mark.
fn with_marks_of_step(
    step: &Step,
    mut object: Value,
    controller: &str,
    parent: &Object,
    digest: Option<marks::ContentDigest>,
) -> Value {
    let metadata = &mut object["metadata"];
    metadata["labels"][marks::CONTROLLER] = controller.into();
    metadata["ownerReferences"] = json!(Vec::from_iter(
        step.owned
            .then(|| oarlock_core::children::owner_reference(parent))
    ));

    let mut annotations = metadata["annotations"]
        .as_object()
        .cloned()
        .unwrap_or_default();
    // The source and the digest must describe the same content.
    let source = step.marks.source.filter(|_| digest == step.marks.digest);
    let new_marks = marks::Marks {
        digest,
        source,
        epoch: step.epoch_before_write(),
        ..step.marks.clone()
    };
    annotations.extend(new_marks.annotations(&step.key));
    annotations.retain(|_, value| !value.is_null());
    metadata["annotations"] = annotations.into();
    object
}
