//! The webhooks that keep tenants from labelling their way out of a policy.
//!
//! Each has a match condition in which the API server checks whether the user has the verb `exempt`, so the webhook is called
//! only for a request that must be denied. Other requests therefore pass even while no host runs.

use oarlock_core::{
    api::{Exception, LabelSelector, MatchRule, Mode, Operator, Requirement},
    model::Workload,
};
use oarlock_engine::Policy;
use serde_json::{Value, json};

/// Where an object has labels that are its own, or that Kubernetes copies to what it makes of the object.
const LABELS: [&str; 4] = [
    "metadata",
    "spec.?template.?metadata",
    "spec.?jobTemplate.?metadata",
    "spec.?jobTemplate.?spec.?template.?metadata",
];

/// Refuses the labels that would bring an object under one of the policy's exceptions.
pub fn of_exceptions(policy: &Policy) -> Option<Value> {
    let spec = &policy.spec;
    let selecting = Vec::from_iter(spec.exceptions.iter().filter(|it| !it.selector.is_empty()));
    let earns_any =
        |new, old| Vec::from_iter(selecting.iter().map(|it| earns(it, new, old))).join(" || ");
    if selecting.is_empty() || spec.mode != Mode::Enforce {
        return None;
    }

    let enforced = || spec.matches.rules_with(false);
    enforced().next()?;
    // Workloads pass their labels on to Pods, Jobs, claims and more, so they are guarded whatever the policy matches.
    let workloads = MatchRule::for_workloads(|_| true);
    let rule = |rule: &MatchRule| {
        let mut resources = rule.whole_resources();
        // Labels can also be written through the status.
        resources.extend(
            rule.whole_resources()
                .iter()
                .map(|it| format!("{it}/status")),
        );
        let rule = json!({"apiGroups": rule.api_groups, "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE"]});
        (!resources.is_empty()).then_some(rule)
    };
    let rules: Vec<_> = enforced().chain(&workloads).filter_map(rule).collect();

    let labels_of = |object: &str| {
        let is_workload = "request.resource.group in ['', 'apps', 'batch']";
        let at = |(place, path)| {
            let applies = if place == 0 { "true" } else { is_workload };
            format!(
                "dyn({object} != null && {applies} ? {object}.?{path}.?labels.orValue({{}}) : {{}})"
            )
        };
        format!(
            "[{}]",
            Vec::from_iter(LABELS.iter().enumerate().map(at)).join(", ")
        )
    };
    let in_templates = format!(
        "[{}].exists(new, [{}].exists(old, {}.exists(i, {})))",
        labels_of("object"),
        labels_of("oldObject"),
        json!(Vec::from_iter(0..LABELS.len())),
        earns_any("new[i]", Some("old[i]")),
    );
    // A StatefulSet's claim templates cannot change.
    let in_claims = format!(
        "oldObject == null && request.resource.resource == 'statefulsets' && \
         object.?spec.?volumeClaimTemplates.orValue([]).map(it, dyn(it.?metadata.?labels.orValue({{}}))).exists(claim, {})",
        earns_any("claim", None),
    );
    // Kubernetes' controllers only copy labels from templates, which have passed this guard.
    let expression = format!(
        "!(request.userInfo.username in {}) && ({in_templates} || {in_claims}) && {}",
        json!(Workload::CONTROLLERS),
        may_not_exempt(policy),
    );
    Some(guard(json!(rules), &expression))
}

/// CEL for "the labels `new` fit the exception, and the labels `old` did not".
fn earns(exception: &Exception, new: &str, old: Option<&str>) -> String {
    let fit = |labels: &str| {
        Vec::from_iter(requirements(&exception.selector).map(|it| is_met(&it, labels))).join(" && ")
    };
    let is_in_namespace = match exception.is_for_every_namespace() {
        true => "true".into(),
        false => format!(
            "request.?namespace.orValue('') in {}",
            json!(exception.namespaces)
        ),
    };
    format!(
        "({is_in_namespace} && {} && !({}))",
        fit(new),
        old.map_or("false".into(), fit)
    )
}

/// Refuses the labels that would take a Namespace out of the policy's `namespaceSelector`.
pub fn of_namespaces(policy: &Policy) -> Option<Value> {
    // A new Namespace is taken to have had no labels.
    let [old, new] = ["oldObject", "object"].map(|it| {
        format!("({it} != null && has({it}.metadata.labels) ? {it}.metadata.labels : {{}})")
    });
    let escapes = |requirement| {
        format!(
            "({} && !{})",
            is_met(&requirement, &old),
            is_met(&requirement, &new)
        )
    };
    let escapes: Vec<_> = requirements(&policy.spec.matches.namespace_selector)
        .map(escapes)
        .collect();
    if escapes.is_empty() || policy.spec.mode != Mode::Enforce {
        return None;
    }
    // Labels can also be written through the subresources.
    let resources = ["namespaces", "namespaces/status", "namespaces/finalize"];
    let rules = json!([{"apiGroups": [""], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE"]}]);
    Some(guard(
        rules,
        &format!("({}) && {}", escapes.join(" || "), may_not_exempt(policy)),
    ))
}

fn guard(rules: Value, expression: &str) -> Value {
    json!({
        "rules": rules,
        "matchConditions": [{"name": "exempts", "expression": expression}],
        "failurePolicy": "Fail",
        "timeoutSeconds": 5,
    })
}

fn may_not_exempt(policy: &Policy) -> String {
    let name = json!(policy.name);
    format!(
        "!authorizer.group('oarlock.dev').resource('wasmpolicies').name({name}).check('exempt').allowed()"
    )
}

fn requirements(selector: &LabelSelector) -> impl Iterator<Item = Requirement> {
    let equality = |(key, value): (&String, &String)| Requirement {
        key: key.clone(),
        operator: Operator::In,
        values: vec![value.clone()],
    };
    selector
        .match_labels
        .iter()
        .map(equality)
        .chain(selector.match_expressions.iter().cloned())
}

/// CEL for "the map `labels` meets this requirement".
fn is_met(requirement: &Requirement, labels: &str) -> String {
    let [key, values] = [json!(requirement.key), json!(requirement.values)];
    match requirement.operator {
        Operator::Exists => format!("({key} in {labels})"),
        Operator::DoesNotExist => format!("(!({key} in {labels}))"),
        Operator::In => format!("({key} in {labels} && {labels}[{key}] in {values})"),
        Operator::NotIn => format!("(!({key} in {labels} && {labels}[{key}] in {values}))"),
    }
}
