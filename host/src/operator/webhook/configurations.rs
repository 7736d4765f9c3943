//! Keeps the API server's two webhook configurations in step with the policies. Each policy is a
//! webhook of its own, so the API server does the matching and applies its failure policy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use oarlock_core::{
    api::{Operator, Requirement, Target},
    model::{Object, fields::items},
};
use oarlock_engine::{Policy, Review};
use oarlock_kube::{Api, ApiError, Cache, Patch, Resource, Scope};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{Address, NAME, certificates::Identity};
use crate::operator::HostContext;

pub const API_VERSION: &str = "admissionregistration.k8s.io/v1";
/// The kind of each webhook configuration, and the first segment of its webhooks' URL path.
pub const KINDS: [(&str, &str); 2] = [
    ("MutatingWebhookConfiguration", "mutate"),
    ("ValidatingWebhookConfiguration", "validate"),
];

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
/// The longest wait before someone else's change to a configuration is undone. The wait grows while
/// they keep making the change.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Each policy's name and webhook.
type Webhooks = Vec<(String, Value)>;

/// The mutating or the validating webhook configuration.
struct Configuration {
    resource: Resource,
    verb: &'static str,
    cache: Arc<Cache>,
    applied: Option<Applied>,
    /// The policies whose webhooks the API server finds invalid, each with its message.
    refused: BTreeMap<String, String>,
}

struct Applied {
    wanted: Webhooks,
    /// The webhooks as the API server stored them.
    stored: Value,
    at: Instant,
    /// How long after `at` a change by someone else may be undone.
    backoff: Duration,
}

/// Whether `live` equals `stored`, apart from terms that were added to its selectors or match
/// conditions. Some platforms add those to every webhook, to keep it away from their own
/// namespaces.
fn only_adds_terms(live: &Value, stored: &Value, field: &str) -> bool {
    match stored {
        Value::Object(fields) => {
            let is_open = field.ends_with("Selector") || field == "matchLabels";
            let has_same_size = live
                .as_object()
                .is_some_and(|live| live.len() == fields.len());
            (is_open || has_same_size)
                && fields
                    .iter()
                    .all(|(name, stored)| only_adds_terms(&live[name], stored, name))
        }
        Value::Array(terms) if matches!(field, "matchExpressions" | "matchConditions") => terms
            .iter()
            .all(|term| items(live).any(|live| live == term)),
        Value::Array(stored) => {
            items(live).count() == stored.len()
                && items(live)
                    .zip(stored)
                    .all(|(live, stored)| only_adds_terms(live, stored, ""))
        }
        _ => live == stored,
    }
}

/// The webhook with the match that it has in the live configuration, or `None` if it is not in there.
/// This is applied when the API server refuses a new match, so that a typo does not turn a policy off.
fn with_live_match(webhook: &Value, configuration: &Value) -> Option<Value> {
    let live = items(&configuration["webhooks"]).find(|live| live["name"] == webhook["name"])?;
    let mut webhook = webhook.clone();
    for field in [
        "rules",
        "namespaceSelector",
        "objectSelector",
        "matchConditions",
    ] {
        webhook[field] = live[field].clone();
    }
    Some(webhook)
}

impl Configuration {
    /// Applies the `wanted` webhooks unless they are in place. Returns false if a write is needed
    /// but must wait for the backoff.
    async fn keep(&mut self, api: &Api, wanted: Webhooks) -> Result<bool, ApiError> {
        let resource = &self.resource;
        let key = resource.key("", NAME);
        let mut backoff = Duration::ZERO;
        if let Some(last) = self.applied.as_ref().filter(|last| last.wanted == wanted) {
            let live = self
                .cache
                .get(&key)
                .map(|live| live.value()["webhooks"].take());
            if live.is_some_and(|live| only_adds_terms(&live, &last.stored, "")) {
                return Ok(true);
            }
            if last.at.elapsed() < last.backoff {
                return Ok(false);
            }
            if last.at.elapsed() < LONGEST_BACKOFF * 2 {
                backoff = (last.backoff * 2).clamp(Duration::from_secs(2), LONGEST_BACKOFF);
            }
        }

        let manifest = |webhooks: Vec<&Value>| {
            json!({
                "apiVersion": API_VERSION,
                "kind": *key.kind.kind,
                "metadata": {"name": NAME},
                "webhooks": webhooks,
            })
        };
        self.refused.clear();
        let mut reply = api
            .patch(
                resource,
                &key,
                "oarlock",
                Patch::Apply(&manifest(wanted.iter().map(|it| &it.1).collect())),
            )
            .await;
        // One policy that the API server finds invalid must not keep out the others.
        if reply.as_ref().is_err_and(|error| error.code == 422) {
            for (name, webhook) in &wanted {
                let alone = manifest(vec![webhook]);
                let dry_run = api
                    .patch(resource, &key, "oarlock", Patch::DryApply(&alone))
                    .await;
                if let Err(ApiError {
                    code: 422, message, ..
                }) = dry_run
                {
                    self.refused.insert(name.clone(), message);
                }
            }
            let live = self
                .cache
                .get(&key)
                .map(|live| live.value())
                .unwrap_or_default();
            let usable = |(name, webhook): &(String, Value)| match self.refused.contains_key(name) {
                true => with_live_match(webhook, &live),
                false => Some(webhook.clone()),
            };
            let valid: Vec<_> = wanted.iter().filter_map(usable).collect();
            reply = api
                .patch(
                    resource,
                    &key,
                    "oarlock",
                    Patch::Apply(&manifest(valid.iter().collect())),
                )
                .await;
        }

        let reply = reply?;
        self.applied = Some(Applied {
            wanted,
            stored: reply["webhooks"].clone(),
            at: Instant::now(),
            backoff,
        });
        if let Ok(stored) = Object::parse(reply) {
            self.cache.learn(&stored);
        }
        Ok(true)
    }
}

/// Keeps both configurations up to date while this host leads. Never returns.
pub async fn keep(
    host: &HostContext,
    address: &Address,
    mut identity: watch::Receiver<Option<Identity>>,
) {
    let wake = Arc::new(Notify::new());
    let mut policies = host.policies.subscribe();
    let mut leading = host.leading.clone();
    let mut configurations = KINDS.map(|(kind, verb)| {
        let scope = Scope {
            names: vec![NAME.into()],
            ..Scope::all(API_VERSION, kind)
        };
        let signal = wake.clone();
        let cache = Cache::signalling(&host.api, scope, move || signal.notify_one());
        Configuration {
            resource: Resource::known(API_VERSION, kind, false),
            verb,
            cache,
            applied: None,
            refused: BTreeMap::new(),
        }
    });

    let mut has_started = false;
    loop {
        let set = policies.borrow_and_update().clone();
        let bundle = identity
            .borrow_and_update()
            .as_ref()
            .map(|it| it.bundle.clone());
        // After a restart, a policy that is only loading must not drop out of the configurations.
        has_started |= set
            .as_ref()
            .is_some_and(|set| set.past_first_load().count() == set.policies.all.len());

        let mut must_retry = false;
        if let Some(set) = set
            && !set.is_stale()
            && let Some(bundle) = bundle
            && has_started
            && *leading.borrow_and_update()
        {
            for configuration in &mut configurations {
                let verb = configuration.verb;
                let called = set.past_first_load().filter(|it| {
                    it.spec.applies_to.contains(&Target::Admission)
                        && (it.spec.mutating || verb == "validate")
                });
                let wanted = called
                    .map(|it| {
                        (
                            it.name.clone(),
                            webhook(it, verb, address, &host.namespace, &bundle),
                        )
                    })
                    .collect();
                match configuration.keep(&host.api, wanted).await {
                    Ok(is_kept) => must_retry |= !is_kept,
                    Err(error) => {
                        tracing::warn!(
                            "the {} cannot be applied: {error}",
                            configuration.resource.kind.kind
                        );
                        must_retry = true;
                    }
                }
            }

            let refused = Some(
                configurations
                    .iter()
                    .flat_map(|it| it.refused.clone())
                    .collect(),
            );
            host.refused_webhooks
                .send_if_modified(|old| std::mem::replace(old, refused.clone()) != refused);
        }
        tokio::select! {
            () = wake.notified() => {}
            Ok(()) = policies.changed() => {}
            Ok(()) = identity.changed() => {}
            Ok(()) = leading.changed() => {}
            () = tokio::time::sleep(Duration::from_secs(2)), if must_retry => {}
        }
    }
}

pub fn name_of(policy: &str) -> String {
    format!("{policy}.policy.oarlock.dev")
}

fn webhook(
    policy: &Policy,
    verb: &str,
    address: &Address,
    host_namespace: &str,
    bundle: &str,
) -> Value {
    let spec = &policy.spec;
    let path = format!("/{verb}/{}", policy.name);
    let client = address.client_config(host_namespace, &path, bundle);

    let mut namespaces = spec.matches.namespace_selector.clone();
    let values = Review::exempt_namespaces(host_namespace)
        .map(String::from)
        .into();
    namespaces.match_expressions.push(Requirement {
        key: "kubernetes.io/metadata.name".into(),
        operator: Operator::NotIn,
        values,
    });

    let exemptions =
        EXEMPTIONS.map(|(name, expression)| json!({"name": name, "expression": expression}));
    let own = spec.matches.match_conditions.iter().map(|it| json!(it));
    let conditions: Vec<_> = exemptions.into_iter().chain(own).collect();

    let mut webhook = json!({
        "name": name_of(&policy.name),
        "clientConfig": client,
        "rules": spec.matches.rules,
        "namespaceSelector": namespaces,
        "objectSelector": spec.matches.object_selector,
        "matchConditions": conditions,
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
