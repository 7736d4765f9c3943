//! The webhooks through which the API server calls one policy.

use std::collections::BTreeSet;

use oarlock_core::api::{
    AppliesTo, LabelSelector, MatchRule, Mode, Operator, PolicySpec, Requirement,
};
use oarlock_core::model::Workload;
use oarlock_engine::{Part, Policy, Review};
use serde_json::{Value, json};

use super::{Address, guards};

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
    /// The Pod templates of workloads. They have their own webhooks, since the policy's selector and conditions are for Pods.
    ValidateTemplate,
    AdviseTemplate,
    /// See [`guards::of_namespaces`].
    GuardNamespaces,
    /// See [`guards::of_exceptions`].
    GuardExceptions,
}

impl Purpose {
    /// Those of the validating webhook configuration.
    pub const VALIDATING: [Self; 6] = [
        Self::Validate,
        Self::Advise,
        Self::ValidateTemplate,
        Self::AdviseTemplate,
        Self::GuardNamespaces,
        Self::GuardExceptions,
    ];

    pub fn of_verb(verb: &str) -> Option<Self> {
        Self::VALIDATING
            .into_iter()
            .chain([Self::Mutate])
            .find(|it| it.verb() == verb)
    }

    /// The first segment of the webhook's URL path.
    fn verb(self) -> &'static str {
        match self {
            Self::Mutate => "mutate",
            Self::Validate => "validate",
            Self::Advise => "advise",
            Self::ValidateTemplate => "validate-template",
            Self::AdviseTemplate => "advise-template",
            Self::GuardNamespaces => "guard",
            Self::GuardExceptions => "guard-exceptions",
        }
    }

    pub fn webhook_name(self, policy: &str) -> String {
        let group = match self {
            Self::Mutate | Self::Validate => "policy",
            Self::Advise => "advisory",
            Self::ValidateTemplate => "template",
            Self::AdviseTemplate => "template-advisory",
            Self::GuardNamespaces => "exemption",
            Self::GuardExceptions => "exception",
        };
        format!("{policy}.{group}.oarlock.dev")
    }

    pub fn is_advisory(self) -> bool {
        matches!(self, Self::Advise | Self::AdviseTemplate)
    }

    pub fn part(self) -> Part {
        match self {
            Self::ValidateTemplate | Self::AdviseTemplate => Part::PodTemplate,
            _ => Part::Object,
        }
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
        Purpose::GuardNamespaces => guards::of_namespaces(policy)?,
        Purpose::GuardExceptions => guards::of_exceptions(policy)?,
        _ => judging_webhook(policy, purpose)?,
    };

    let mut namespaces = match purpose {
        Purpose::GuardNamespaces => LabelSelector::default(),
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
    let advisory = purpose.is_advisory();
    let mut rules: Vec<_> = spec.matches.rules_with(advisory).cloned().collect();
    let mut object_selector = spec.matches.object_selector.clone();
    let mut own: Vec<_> = spec
        .matches
        .match_conditions
        .iter()
        .map(|it| json!(it))
        .collect();
    if purpose.part() == Part::PodTemplate {
        rules.iter().find(|it| it.is_for_new_pods())?;
        (rules, own) = template_match(spec, advisory);
        object_selector = LabelSelector::default();
    }
    rules.first()?;
    // The API server does not know the field `advisory`. Setting it to false leaves it out of the JSON.
    rules.iter_mut().for_each(|rule| rule.advisory = false);

    let exemptions =
        EXEMPTIONS.map(|(name, expression)| json!({"name": name, "expression": expression}));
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
        "objectSelector": object_selector,
        "matchConditions": Vec::from_iter(exemptions.into_iter().chain(own)),
        "failurePolicy": if spec.fails_closed() && !advisory { "Fail" } else { "Ignore" },
        "timeoutSeconds": timeout,
    });
    if purpose == Purpose::Mutate {
        webhook["reinvocationPolicy"] = "IfNeeded".into();
    }
    Some(webhook)
}

/// The rules and the match conditions for the workloads whose Pod templates are judged. Without `podTemplates`, those are only
/// the ReplicaSets and Jobs that could pass on the exception of a Deployment or a CronJob.
fn template_match(spec: &PolicySpec, advisory: bool) -> (Vec<MatchRule>, Vec<Value>) {
    // An update that leaves the template alone is allowed, so it need not wait for a host.
    let template = |object| {
        format!(
            "(request.kind.kind == 'CronJob' ? {object}.spec.jobTemplate : {object}).spec.?template"
        )
    };
    let changes = format!(
        "oldObject == null || {} != {}",
        template("object"),
        template("oldObject")
    );
    let mut conditions = vec![json!({"name": "changes-template", "expression": changes})];
    if spec.matches.pod_templates {
        return (MatchRule::for_workloads(|_| true), conditions);
    }

    let exceptions_of = |workload: &Workload| {
        let maker = Workload::ALL
            .iter()
            .find(|it| it.makes == Some(workload.kind));
        spec.exceptions
            .iter()
            .filter(move |it| !advisory && maker.is_some_and(|maker| it.is_for_kind(maker.kind)))
    };
    let namespaces: BTreeSet<_> = Workload::ALL
        .iter()
        .flat_map(exceptions_of)
        .flat_map(|it| &it.namespaces)
        .collect();
    if !namespaces.iter().any(|it| *it == "*") {
        conditions.push(json!({"name": "has-exceptions", "expression": format!("request.namespace in {}", json!(namespaces))}));
    }
    (
        MatchRule::for_workloads(|it| exceptions_of(it).next().is_some()),
        conditions,
    )
}
