//! A policy's verdicts on files. An object is taken as a create, and an AdmissionReview as it is.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Result, anyhow};
use oarlock_core::{
    api::{AppliesTo, Description, Match, PolicySpec, WasmPolicy},
    guest::Guest,
    model::{GroupKind, ObjectKey, RuleAction, Snapshot, View},
};
use oarlock_engine::{
    Finding, Judgement, Policy, Review,
    audit::{CHECKER, WRITES},
};
use oarlock_manifests::files::Document;
use serde_json::{Value, json};

use super::{Inputs, as_stored, misspelling};

/// One object from the files, with what the policy made of it.
pub struct JudgedObject {
    pub key: ObjectKey,
    /// The object that was judged, or the old one of a delete.
    pub document: Document,
    /// `None` if the policy's `match` does not select the object.
    pub judgement: Option<Judgement>,
}

/// Judges each of `inputs.subjects`. The policy's name and spec come from `resource` if it is
/// given, and otherwise from the plugin's description.
pub fn verdicts(
    plugin: &Arc<dyn Guest>,
    resource: Option<&WasmPolicy>,
    mut inputs: Inputs,
    host_namespace: &str,
) -> Result<Vec<JudgedObject>> {
    let description = plugin.description();
    let (name, spec) = match resource {
        Some(resource) => (resource.name(), resource.spec.clone()),
        None => (&*description.name, as_requested(description, &inputs)?),
    };
    spec.check()
        .and_then(|()| spec.check_rules(description))
        .map_err(|cause| anyhow!("the WasmPolicy is invalid: {cause}"))?;
    let custom_kinds = cluster_scoped_kinds(&inputs);
    inputs.options.cluster_scoped.extend(custom_kinds);
    let mut view = inputs.take_snapshot(description)?;
    let mut subjects = Vec::new();
    for document in std::mem::take(&mut inputs.subjects) {
        subjects.push(ReviewedDocument::of(document, &view, &inputs.namespace)?);
    }
    add_namespaces(&mut view, &subjects)?;

    let view = Arc::new(view);
    let now = inputs.now()?;
    let grant = Policy::grant(name, &spec, host_namespace);
    let policy = Policy::new(grant, spec, Ok(inputs.revision(plugin)?), view.clone());
    let mut verdicts = Vec::new();
    for mut subject in subjects {
        if !subject.is_request {
            subject.review.confirm_owners(&*view);
        }
        let applies = subject.is_matched_by(&policy, &*view, resource.is_some())?;
        verdicts.push(JudgedObject {
            judgement: applies.then(|| policy.judge(&subject.review, now, inputs.options.seed)),
            key: subject.key,
            document: subject.document,
        });
    }
    Ok(verdicts)
}

/// The custom kinds that have no namespace, as Kind.group. If a kind's CRD is among the files, its scope decides.
/// Otherwise a kind in `inputs.reads` counts as cluster-scoped unless one of its objects names a namespace, as in
/// Gatekeeper's inventory.
fn cluster_scoped_kinds(inputs: &Inputs) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let kind_of =
        |object: &Value| GroupKind::new(&text(&object["apiVersion"]), &text(&object["kind"]));
    let read = inputs.reads.iter().map(|it| kind_of(&it.value));
    let mut is_cluster_scoped: BTreeMap<_, _> = read
        .filter(|kind| !kind.is_built_in())
        .map(|kind| (kind, true))
        .collect();

    let all = || {
        inputs
            .reads
            .iter()
            .chain(&inputs.subjects)
            .map(|it| &it.value)
    };
    for object in all() {
        let object = object.pointer("/request/object").unwrap_or(object);
        if !text(&object["metadata"]["namespace"]).is_empty() {
            is_cluster_scoped.remove(&kind_of(object));
        }
    }
    for crd in all().filter(|it| kind_of(it).is_crd()) {
        let spec = &crd["spec"];
        let kind = GroupKind {
            group: text(&spec["group"]).into(),
            kind: text(&spec["names"]["kind"]).into(),
        };
        is_cluster_scoped.insert(kind, spec["scope"] == "Cluster");
    }
    is_cluster_scoped.retain(|_, is| *is);
    is_cluster_scoped.keys().map(ToString::to_string).collect()
}

/// The spec of a WasmPolicy that gives the plugin what it asks for.
fn as_requested(description: &Description, inputs: &Inputs) -> Result<PolicySpec> {
    Ok(serde_json::from_value(json!({
        "plugin": {},
        "reads": inputs.granted(description).reads,
        "limits": inputs.limits(description),
        "match": description.matches.clone().unwrap_or_default(),
        "mutating": description.mutating,
    }))?)
}

/// Makes the Namespaces that are being judged readable too, since they would be applied first. Each
/// Namespace gets the label that the API server gives it.
fn add_namespaces(view: &mut Snapshot, subjects: &[ReviewedDocument]) -> Result<()> {
    let objects = Arc::make_mut(&mut view.reads);
    let read = objects.values().filter(|it| it.key.kind.is_namespace());
    let judged = subjects.iter().filter(|it| it.key.kind.is_namespace());
    let namespaces: Vec<_> = read
        .map(|object| object.value())
        .chain(judged.map(|subject| subject.document.value.clone()))
        .collect();
    for mut namespace in namespaces {
        label_with_name(&mut namespace);
        let object = oarlock_core::model::Object::parse(namespace)?;
        objects.insert(object.key.clone(), object);
    }
    Ok(())
}

fn label_with_name(namespace: &mut Value) {
    let metadata = &mut namespace["metadata"];
    metadata["labels"]["kubernetes.io/metadata.name"] = metadata["name"].clone();
}

struct ReviewedDocument {
    key: ObjectKey,
    document: Document,
    review: Review,
    /// Whether it was given as an AdmissionReview rather than as a plain object.
    is_request: bool,
}

impl ReviewedDocument {
    /// Makes the review for one document. For an AdmissionReview, `document` is narrowed to the request's object, or
    /// to its old object if it has no other.
    fn of(mut document: Document, view: &dyn View, default_namespace: &str) -> Result<Self> {
        let mut request = None;
        if document.is_admission_review() {
            let given = Review::of_request(document.value["request"].clone());
            let given = given.filter(|it| it.object.is_object() || it.old_object.is_object());
            let cause = "this AdmissionReview has neither request.object nor request.oldObject";
            let given = given.ok_or_else(|| document.fault(&["request"], cause))?;
            document.descend("request");
            document.descend(if given.object.is_object() {
                "object"
            } else {
                "oldObject"
            });
            request = Some(given);
        }

        let attribute = |name: &str| request.as_ref()?.attributes[name].as_str();
        let metadata = &mut document.value["metadata"];
        if !metadata.is_null() && !metadata.is_object() {
            return Err(document.fault(&["metadata"], "metadata is not a map"));
        }
        let fallback_name = metadata["generateName"].as_str().or(attribute("name"));
        if let Some(name) = fallback_name
            .map(Value::from)
            .filter(|_| metadata["name"].is_null())
        {
            metadata["name"] = name;
        }
        let namespace = attribute("namespace").filter(|name| !name.is_empty());
        let object = as_stored(&mut document, view, namespace.unwrap_or(default_namespace))?;
        let key = object.key.clone();
        if request.is_none()
            && let Some(meant) = misspelling::meant_by(&key.kind)
        {
            let cause = format!("Kubernetes has no kind {}; did you mean {meant}?", key.kind);
            return Err(document.fault(&["kind"], cause));
        }

        let old_object = request.as_ref().map(|it| it.old_object.clone());
        let mut review = Review::of_write(
            &key,
            &view.plural(&key.kind),
            document.value.clone(),
            old_object.unwrap_or_default(),
            CHECKER,
        );
        let is_request = request.is_some();
        // A request that was written by hand may leave out what follows from its objects.
        if let Some(request) = request {
            if request.object.is_null() {
                review.object = Value::Null;
                review.attributes["operation"] = "DELETE".into();
            }
            for (name, value) in request.attributes.as_object().into_iter().flatten() {
                review.attributes[name] = value.clone();
            }
        }
        Ok(Self {
            key,
            document,
            review,
            is_request,
        })
    }

    /// Whether the policy's `match` selects this object. `is_exact` says that the spec comes from a
    /// WasmPolicy, so the result must be the cluster's: the webhook's exemptions apply, and an
    /// unknown Namespace is an error instead of a match.
    fn is_matched_by(&self, policy: &Policy, view: &dyn View, is_exact: bool) -> Result<bool> {
        let spec = &policy.spec;
        if spec.matches == Match::default() {
            return Ok(true);
        }
        let operation = [self.review.operation()];
        let operations: &[&str] = if self.is_request { &operation } else { &WRITES };
        // The webhook's exemptions do not apply to children, so an exempt object is still judged if it may be one.
        let may_be_child = !self.is_request && spec.applies_to.contains(&AppliesTo::Children);
        let escapes = is_exact && self.review.escapes_admission(policy.host_namespace());
        if !policy.fits(&self.review, operations) || (escapes && !may_be_child) {
            return Ok(false);
        }

        let mut review = self.review.clone();
        if self.key.kind.is_namespace() && !review.object.is_null() {
            label_with_name(&mut review.object);
        }
        match review.is_in(&spec.matches, view) {
            None if is_exact => Err(self.document.fault(
                &["metadata", "namespace"],
                format!(
                    "the policy selects namespaces by their labels, so pass the Namespace {} with --reads",
                    review.namespace()
                ),
            )),
            found => Ok(found.unwrap_or(true)),
        }
    }
}

impl JudgedObject {
    pub fn word(&self) -> &'static str {
        self.judgement.as_ref().map_or("skipped", Judgement::word)
    }

    pub fn findings(&self, action: RuleAction) -> impl Iterator<Item = &Finding> {
        self.judgement
            .iter()
            .flat_map(move |it| it.with_action(action))
    }

    /// The file and the line that a finding is about. Without a finding, those of the object.
    pub fn place_of(&self, finding: Option<&Finding>) -> (&str, usize) {
        let field = finding.and_then(|it| it.field.as_ref());
        let steps = field.into_iter().flat_map(|it| it.split(['.', '[', ']']));
        let path: Vec<_> = steps.filter(|step| !step.is_empty()).collect();
        self.document.place(&path)
    }

    /// The verdict in the form that `oarlock check -o` prints and expected.yaml holds.
    pub fn to_value(&self) -> Value {
        let key = &self.key;
        let mut value = json!({"kind": *key.kind.kind, "namespace": *key.namespace, "name": *key.name, "verdict": self.word()});
        if let Some(judgement) = &self.judgement {
            let parts = [
                ("denials", json!(judgement.messages(RuleAction::Deny))),
                ("warnings", json!(judgement.messages(RuleAction::Warn))),
                ("logged", json!(judgement.messages(RuleAction::Log))),
                ("skipped", json!(judgement.messages(RuleAction::Skip))),
                ("object", json!(judgement.replacement)),
            ];
            for (name, part) in parts {
                if !part.is_null() && part != json!([]) {
                    value[name] = part;
                }
            }
        }
        value
    }
}
