//! The webhooks through which the API server calls one policy.

use oarlock_core::api::{AppliesTo, LabelSelector, Mode, Operator, Requirement};
use oarlock_engine::{Policy, Review};
use serde_json::{Value, json};

use super::Address;

/// The label that the API server gives each Namespace. Nobody can change it.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// The requests that are never sent, by the name of the match condition; see `Review::is_exempt`.
const EXEMPTIONS: [(&str, &str); 3] = [
    ("not-oarlock", "request.resource.group != 'oarlock.dev'"),
    (
        "not-a-review",
        "!(request.resource.group in ['authentication.k8s.io', 'authorization.k8s.io'])",
    ),
    (
        "not-a-node-lease",
        "request.resource.group != 'coordination.k8s.io' || !has(request.namespace) || request.namespace != 'kube-node-lease'",
    ),
];

/// What one webhook of a policy is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Mutate,
    Validate,
    /// The policy's advisory rules.
    Advise,
    /// Refuses the labels that would take a Namespace out of the policy's `namespaceSelector`.
    Guard,
}

impl Purpose {
    pub const ALL: [Self; 4] = [Self::Mutate, Self::Validate, Self::Advise, Self::Guard];

    /// The first segment of the webhook's URL path.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
            Self::Advise => "advise",
            Self::Guard => "guard",
        }
    }

    pub fn webhook_name(self, policy: &str) -> String {
        let group = match self {
            Self::Mutate | Self::Validate => "policy",
            Self::Advise => "advisory",
            Self::Guard => "exemption",
        };
        format!("{policy}.{group}.oarlock.dev")
    }
}

/// Where the API server finds the host.
pub struct Endpoint<'a> {
    pub address: &'a Address,
    pub host_namespace: &'a str,
    pub bundle: &'a str,
}

/// Returns `None` if the policy needs no webhook for this purpose.
pub fn webhook(policy: &Policy, purpose: Purpose, endpoint: &Endpoint<'_>) -> Option<Value> {
    if !policy.spec.applies_to.contains(&AppliesTo::Admission) {
        return None;
    }
    let mut webhook = match purpose {
        Purpose::Mutate if !policy.spec.mutating => return None,
        Purpose::Guard => guard_webhook(policy)?,
        _ => judging_webhook(policy, purpose)?,
    };

    let mut namespaces = match purpose {
        Purpose::Guard => LabelSelector::default(),
        _ => policy.spec.matches.namespace_selector.clone(),
    };
    namespaces.match_expressions.push(Requirement {
        key: NAME_LABEL.into(),
        operator: Operator::NotIn,
        values: Review::exempt_namespaces(endpoint.host_namespace)
            .map(String::from)
            .into(),
    });
    let path = format!("/{}/{}", purpose.verb(), policy.name);
    webhook["name"] = purpose.webhook_name(&policy.name).into();
    webhook["clientConfig"] =
        endpoint
            .address
            .client_config(endpoint.host_namespace, &path, endpoint.bundle);
    webhook["namespaceSelector"] = json!(namespaces);
    webhook["sideEffects"] = "None".into();
    webhook["admissionReviewVersions"] = json!(["v1"]);
    Some(webhook)
}

/// The webhook that sends the policy the requests that it matches, or `None` if it has no rules for this purpose.
fn judging_webhook(policy: &Policy, purpose: Purpose) -> Option<Value> {
    let spec = &policy.spec;
    let advisory = purpose == Purpose::Advise;
    let mut rules: Vec<_> = spec.matches.rules_with(advisory).cloned().collect();
    rules.first()?;
    // The API server does not know the field `advisory`. Setting it to false leaves it out of the JSON.
    rules.iter_mut().for_each(|rule| rule.advisory = false);

    let exemptions =
        EXEMPTIONS.map(|(name, expression)| json!({"name": name, "expression": expression}));
    let own = spec.matches.match_conditions.iter().map(|it| json!(it));
    let seconds = spec.limits.timeout.0.as_secs();
    let timeout = if advisory || spec.mode == Mode::Warn {
        // What cannot deny must not keep a request waiting until its client gives up.
        (seconds + 2).min(5)
    } else {
        // Long enough for the policy's own limit to be the one that is reported.
        (seconds * 2 + 6).min(30)
    };
    let mut webhook = json!({
        "rules": rules,
        "objectSelector": spec.matches.object_selector,
        "matchConditions": Vec::from_iter(exemptions.into_iter().chain(own)),
        "failurePolicy": if spec.fails_closed() && !advisory { "Fail" } else { "Ignore" },
        "timeoutSeconds": timeout,
    });
    if purpose == Purpose::Mutate {
        webhook["reinvocationPolicy"] = "IfNeeded".into();
    }
    Some(webhook)
}

/// The webhook for [`Purpose::Guard`]. Its match condition makes the API server check whether the user may exempt a
/// Namespace, so the webhook is called only for a request that must be denied. Other requests therefore pass even while
/// no host runs.
fn guard_webhook(policy: &Policy) -> Option<Value> {
    let selector = &policy.spec.matches.namespace_selector;
    let equalities = selector
        .match_labels
        .iter()
        .map(|(key, value)| Requirement {
            key: key.clone(),
            operator: Operator::In,
            values: vec![value.clone()],
        });
    let requirements = equalities.chain(selector.match_expressions.iter().cloned());
    let escapes: Vec<_> = requirements.map(|it| escapes(&it)).collect();
    if escapes.is_empty() || policy.spec.mode != Mode::Enforce {
        return None;
    }

    let may_not = format!(
        "!authorizer.group('oarlock.dev').resource('wasmpolicies').name({}).check('exempt').allowed()",
        json!(policy.name)
    );
    // Labels can also be written through the subresources.
    let resources = ["namespaces", "namespaces/status", "namespaces/finalize"];
    Some(json!({
        "rules": [{"apiGroups": [""], "apiVersions": ["*"], "resources": resources, "operations": ["CREATE", "UPDATE"]}],
        "matchConditions": [{"name": "exempts", "expression": format!("({}) && {may_not}", escapes.join(" || "))}],
        "failurePolicy": "Fail",
        "timeoutSeconds": 5,
    }))
}

/// CEL for "the Namespace met this requirement, and no longer does". A new one is taken to have had no labels.
fn escapes(requirement: &Requirement) -> String {
    let [key, values] = [json!(requirement.key), json!(requirement.values)];
    let is_met_by = |object: &str| {
        let labels = format!("{object}.metadata.labels");
        let exists = format!("{object} != null && has({labels}) && {key} in {labels}");
        match requirement.operator {
            Operator::Exists => format!("({exists})"),
            Operator::DoesNotExist => format!("!({exists})"),
            Operator::In => format!("({exists} && {labels}[{key}] in {values})"),
            Operator::NotIn => format!("!({exists} && {labels}[{key}] in {values})"),
        }
    };
    format!("({} && !({}))", is_met_by("oldObject"), is_met_by("object"))
}
