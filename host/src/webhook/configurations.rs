//! Keeps the API server's two webhook configurations in step with the policies. Each policy is a
//! webhook of its own, so the API server does the matching and applies its failure policy.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::{Address, NAME, certificates::Identity};
use crate::{
    api::{Operator, Requirement, Target},
    cluster::{Cache, Patch, Resource, Scope},
    controller::Host,
    engine::Policy,
    model::Object,
};

pub const API_VERSION: &str = "admissionregistration.k8s.io/v1";
pub const KINDS: [(&str, &str); 2] =
    [("MutatingWebhookConfiguration", "mutate"), ("ValidatingWebhookConfiguration", "validate")];

/// Never returns.
pub async fn keep(host: &Host, address: &Address, mut identity: watch::Receiver<Option<Identity>>) {
    let poke = Arc::new(Notify::new());
    let (mut policies, mut leading) = (host.policies.subscribe(), host.leading.clone());
    let watch = |(kind, _)| {
        let (scope, signal) =
            (Scope { names: vec![NAME.into()], ..Scope::all(API_VERSION, kind) }, poke.clone());
        Cache::signalling(&host.api, scope, move || signal.notify_one())
    };
    // For each, what was last applied and the version that this gave.
    let (caches, mut applied, mut has_started) = (KINDS.map(watch), [const { None }; 2], false);
    loop {
        let (set, bundle) = (
            policies.borrow_and_update().clone(),
            identity.borrow_and_update().as_ref().map(|it| it.bundle.clone()),
        );
        // After a restart, a policy that is only loading must not drop out of the configurations.
        has_started |= set.as_ref().is_some_and(|set| set.settled().count() == set.policies.all.len());
        let mut failed = false;
        if let Some((set, bundle)) = set.zip(bundle).filter(|_| has_started && *leading.borrow_and_update()) {
            for (((kind, verb), cache), applied) in KINDS.iter().zip(&caches).zip(&mut applied) {
                let is_called = |it: &&Arc<Policy>| {
                    it.spec.applies_to.contains(&Target::Admission)
                        && (it.spec.mutating || *verb == "validate")
                };
                let webhooks: Vec<_> = set
                    .settled()
                    .filter(is_called)
                    .map(|it| webhook(it, verb, address, &host.namespace, &bundle))
                    .collect();
                let resource = Resource::known(API_VERSION, kind, false);
                let (key, manifest) = (
                    resource.key("", NAME),
                    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": NAME}, "webhooks": webhooks}),
                );
                if applied.as_ref() == Some(&(manifest.clone(), cache.get(&key).map(|live| live.version))) {
                    continue;
                }
                match host
                    .api
                    .patch(&resource, &key, "oarlock", Patch::Apply(&manifest))
                    .await
                    .map(Object::parse)
                {
                    Ok(reply) => {
                        *applied = Some((
                            manifest,
                            reply.ok().filter(|reply| cache.learn(reply)).map(|reply| reply.version),
                        ))
                    }
                    Err(error) => {
                        tracing::warn!("{key} cannot be applied: {error}");
                        failed = true;
                    }
                }
            }
        }
        tokio::select! {
            () = poke.notified() => {}
            Ok(()) = policies.changed() => {}
            Ok(()) = identity.changed() => {}
            Ok(()) = leading.changed() => {}
            () = tokio::time::sleep(Duration::from_secs(2)), if failed => {}
        }
    }
}

pub fn name_of(policy: &str) -> String {
    format!("{policy}.policy.oarlock.dev")
}

fn webhook(policy: &Policy, verb: &str, address: &Address, host_namespace: &str, bundle: &str) -> Value {
    let (spec, path) = (&policy.spec, format!("/{verb}/{}", policy.name));
    let mut client = match address {
        Address::Service => json!({"service": {"namespace": host_namespace, "name": NAME, "path": path}}),
        Address::Url(url) => json!({"url": format!("{}{path}", url.to_string().trim_end_matches('/'))}),
    };
    client["caBundle"] = bundle.into();
    // A policy must not be able to keep the host or the control plane from starting.
    let mut namespaces = spec.matches.namespace_selector.clone();
    let values = vec![host_namespace.into(), "kube-system".into()];
    namespaces.match_expressions.push(Requirement {
        key: "kubernetes.io/metadata.name".into(),
        operator: Operator::NotIn,
        values,
    });
    let mut webhook = json!({
        "name": name_of(&policy.name),
        "clientConfig": client,
        "rules": spec.matches.rules,
        "namespaceSelector": namespaces,
        "objectSelector": spec.matches.object_selector,
        "matchConditions": [{"name": "not-oarlock", "expression": "request.resource.group != 'oarlock.dev'"}],
        "failurePolicy": if spec.fails_closed() { "Fail" } else { "Ignore" },
        // Long enough for the policy's own limit to be the one that is reported.
        "timeoutSeconds": (spec.limits.timeout.0.as_secs() * 2 + 6).min(30),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    if verb == "mutate" {
        webhook["reinvocationPolicy"] = "IfNeeded".into();
    }
    webhook
}
