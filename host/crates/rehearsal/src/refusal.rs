//! Judges a dry run that has not succeeded. It is made alone, and on today's cluster, so the rollout itself may remove the
//! cause.

use std::collections::BTreeMap;

use oarlock_core::{
    api::schema_of,
    model::{GroupKind, ObjectKey, Problem, nulls, text},
};
use oarlock_kube::ApiError;
use oarlock_manifests::crd::{Schema, apply_defaults};
use serde_json::Value;

use crate::{
    change::Verb,
    dry_run::{Outcome, Probe},
};

/// `error` is `None` if no request has failed, as when the kind is not served. `crd` is the name that the kind's CRD
/// would have, and `changing_crds` are those of [`crate::DryRunner`].
pub fn judge(
    probe: &Probe,
    mut problem: Problem,
    error: Option<&ApiError>,
    crd: &str,
    changing_crds: &BTreeMap<String, String>,
) -> Outcome {
    let is_about_parent = probe.key == probe.parent.key;
    let is_about_schema =
        error.is_none_or(|it| it.code != 403) && (!is_about_parent || probe.verb == Verb::Status);
    let new_crd = changing_crds.get(crd).filter(|_| is_about_schema);
    let has_crd_as_child = probe
        .others
        .iter()
        .any(|(_, it)| it.kind.is_crd() && *it.name == *crd);
    let is_unserved = error.is_none() && !problem.stalled && !probe.key.kind.is_built_in();

    let cause = if let Some(fault) = new_crd
        .zip(probe.manifest())
        .and_then(|(crd, it)| misfit(crd, it))
    {
        problem.message = format!("{} does not fit the plugin's own CRD: {fault}", probe.key);
        probe.mask.text(&mut problem.message);
        None
    } else if is_unserved {
        Some("its CRD does not exist yet")
    } else if new_crd.is_some() || (has_crd_as_child && is_about_schema) {
        Some("its CRD is changed first")
    } else {
        error.and_then(|error| excuse(probe, error))
    };
    cause.map_or_else(
        || Outcome::Refused(Problem::stalled(&problem.reason, problem.message)),
        Outcome::Untried,
    )
}

/// How the manifest breaks the schema of this CRD, which is JSON.
fn misfit(crd: &str, manifest: &Value) -> Option<String> {
    let crd: Value = serde_json::from_str(crd).ok()?;
    let schema = schema_of(&crd, manifest["apiVersion"].as_str()?);
    let mut object = manifest.clone();
    nulls::remove_all(&mut object);
    apply_defaults(schema, &mut object);
    let violations = Schema::new(schema).ok()?.violations(&object);
    (!violations.is_empty()).then(|| text::some_of(violations))
}

/// Why a refused write may succeed in the rollout all the same.
fn excuse(probe: &Probe, error: &ApiError) -> Option<&'static str> {
    let key = &probe.key;
    let says = |words: &str| error.message.contains(words);
    let any_other = |test: &dyn Fn(Verb, &ObjectKey) -> bool| {
        probe.others.iter().any(|(verb, other)| test(*verb, other))
    };
    let is_beside = |other: &ObjectKey, kind: &GroupKind| {
        other.kind == *kind && other.namespace == key.namespace
    };
    let [quota, limits] = ["ResourceQuota", "LimitRange"].map(|it| GroupKind::new("v1", it));

    let is_its_namespace = |other: &ObjectKey| *other == ObjectKey::of_namespace(&key.namespace);
    let message = error.message.to_lowercase();
    let is_missed = |verb: Verb, other: &ObjectKey| {
        let (kind, name) = (other.kind.kind.to_lowercase(), &other.name);
        // A binding whose role is missing is refused under the binding's own resource.
        let is_role = kind.ends_with("role") && key.kind.group == other.kind.group;
        let kind = if is_role { "k8s.io" } else { &kind };
        let phrases = [
            format!("{kind} \"{name}\" not found"),
            format!("no {kind} with name {name} was found"),
        ];
        verb.is_create() && phrases.iter().any(|it| message.contains(it))
    };
    let makes_room = |verb: Verb, other: &ObjectKey| {
        is_beside(other, &quota) || (verb == Verb::Update && is_beside(other, &key.kind))
    };
    let frees_address = |verb: Verb, other: &ObjectKey| other.kind == key.kind && !verb.is_create();

    if error.is_namespace_terminating() {
        Some("its Namespace is being deleted")
    } else if error.is_namespace_missing() && any_other(&|_, other| is_its_namespace(other)) {
        Some("its Namespace does not exist yet")
    } else if error.is_namespace_missing() {
        Some("its Namespace does not exist, and is not among its parent's children")
    } else if says("does not support dry run") {
        Some("an admission webhook does not take dry runs")
    } else if any_other(&is_missed) {
        Some("an object that it needs does not exist yet")
    } else if error.is_over_quota() && any_other(&makes_room) {
        Some("another of its parent's changes may make room in the quota")
    } else if says("already allocated") && any_other(&frees_address) {
        Some("another of its parent's changes may free its node port or address")
    } else if error.code == 403
        && any_other(&|_, other| is_its_namespace(other) || is_beside(other, &limits))
    {
        Some("the rules of its Namespace change too")
    } else {
        None
    }
}
