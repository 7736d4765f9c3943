//! Keeps the API server's two webhook configurations in step with the policies. Each policy has webhooks of
//! its own, so the API server does the matching and applies its failure policy.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use oarlock_core::{
    model::{Object, fields::items},
    timers::timers,
};
use oarlock_kube::{Api, ApiError, Cache, Patch, Resource, Scope};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};

use super::{
    Address, NAME,
    certificates::Identity,
    hooks::{Endpoint, Purpose, webhook},
    release::Release,
};
use crate::operator::{
    HostContext,
    context::Registration,
    policy::{InForce, PolicyReadiness},
};

pub const API_VERSION: &str = "admissionregistration.k8s.io/v1";
/// The kind of each webhook configuration, and what its webhooks are for.
pub const KINDS: [(&str, &[Purpose]); 2] = [
    ("MutatingWebhookConfiguration", &[Purpose::Mutate]),
    ("ValidatingWebhookConfiguration", &Purpose::VALIDATING),
];

/// The longest wait before someone else's change to a configuration is undone. The wait grows while
/// they keep making the change.
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

/// Each webhook, with the name of its policy.
type Webhooks = Vec<(String, Value)>;

/// The mutating or the validating webhook configuration.
struct Configuration {
    resource: Resource,
    purposes: &'static [Purpose],
    cache: Arc<Cache>,
    applied: Option<AppliedWebhooks>,
    /// The policies of which the API server refuses a webhook, each with its message.
    refused: BTreeMap<String, String>,
}

struct AppliedWebhooks {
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
            let may_gain_fields = field.ends_with("Selector") || field == "matchLabels";
            let has_same_size = live
                .as_object()
                .is_some_and(|live| live.len() == fields.len());
            (may_gain_fields || has_same_size)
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
    /// Applies the `wanted` webhooks unless they are in place. Returns false if it must be called again later, because
    /// a write has to wait or the API server refuses a webhook.
    async fn keep(
        &mut self,
        api: &Api,
        release: &Release,
        wanted: Webhooks,
    ) -> Result<bool, ApiError> {
        let resource = &self.resource;
        let key = resource.key("", NAME);
        let mut backoff = Duration::ZERO;
        if let Some(last) = self.applied.as_ref().filter(|last| last.wanted == wanted) {
            let live = self
                .cache
                .get(&key)
                .map(|live| live.value()["webhooks"].take());
            let is_as_stored = live.is_some_and(|live| only_adds_terms(&live, &last.stored, ""));
            if is_as_stored
                && (self.refused.is_empty() || last.at.elapsed() < timers().refused_webhook)
            {
                return Ok(self.refused.is_empty());
            }
            if last.at.elapsed() < last.backoff {
                return Ok(false);
            }
            if !is_as_stored && last.at.elapsed() < LONGEST_BACKOFF * 2 {
                backoff = (last.backoff * 2).clamp(Duration::from_secs(2), LONGEST_BACKOFF);
            }
        }

        let live = api.get(resource, &key).await?.unwrap_or_default();
        let mut metadata =
            json!({"name": NAME, "ownerReferences": release.owners_for(&live).await});
        // Send the UID, so that the apply does not recreate a configuration that has been deleted since it was read.
        if !live.is_null() {
            metadata["uid"] = live["metadata"]["uid"].clone();
        }
        let manifest = |webhooks: Vec<&Value>| {
            json!({
                "apiVersion": API_VERSION,
                "kind": *key.kind.kind,
                "metadata": metadata,
                "webhooks": webhooks,
            })
        };
        let mut refused = BTreeMap::new();
        let mut reply = api
            .patch(
                resource,
                &key,
                "oarlock",
                Patch::Apply(&manifest(wanted.iter().map(|it| &it.1).collect())),
            )
            .await;
        // One webhook that the API server or the platform refuses must not keep out the others.
        if reply.as_ref().is_err_and(is_refusal) {
            let mut valid = Vec::new();
            for (policy, webhook) in &wanted {
                let alone = manifest(vec![webhook]);
                match api
                    .dry_run()
                    .patch(resource, &key, "oarlock", Patch::Apply(&alone))
                    .await
                {
                    Ok(_) => valid.push(webhook.clone()),
                    Err(error) if is_refusal(&error) => {
                        refused.insert(policy.clone(), error.message);
                        valid.extend(with_live_match(webhook, &live));
                    }
                    Err(error) => return Err(error),
                }
            }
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
        self.refused = refused;
        self.applied = Some(AppliedWebhooks {
            wanted,
            stored: reply["webhooks"].clone(),
            at: Instant::now(),
            backoff,
        });
        if let Ok(stored) = Object::parse(reply) {
            self.cache.learn(&stored);
        }
        Ok(self.refused.is_empty())
    }

    /// The policies among `wanted` with a webhook that has not been applied.
    fn not_applied<'a>(&self, wanted: &'a Webhooks) -> impl Iterator<Item = &'a String> {
        let is_missing = |it: &&(String, Value)| {
            self.applied
                .as_ref()
                .is_none_or(|last| !last.wanted.contains(it))
        };
        wanted.iter().filter(is_missing).map(|(policy, _)| policy)
    }
}

/// Whether the API server, or an admission check of the platform, has refused what was sent.
fn is_refusal(error: &ApiError) -> bool {
    matches!(error.code, 400 | 403 | 422)
}

/// Brings both configurations up to date with these policies. Returns each policy's registration, and whether to try
/// again. The registrations are `None` if a request has failed for another reason than a refusal.
async fn register(
    api: &Api,
    release: &Release,
    configurations: &mut [Configuration],
    policies: &[&InForce],
    endpoint: &Endpoint<'_>,
) -> (Option<BTreeMap<String, Registration>>, bool) {
    let mut refused = BTreeMap::new();
    let mut is_known = true;
    let mut must_retry = false;
    for configuration in configurations {
        let mut wanted = Webhooks::new();
        for InForce { policy, .. } in policies {
            let webhooks = configuration
                .purposes
                .iter()
                .filter_map(|it| webhook(policy, *it, endpoint));
            wanted.extend(webhooks.map(|it| (policy.name.clone(), it)));
        }
        let kept = configuration.keep(api, release, wanted.clone()).await;
        must_retry |= kept != Ok(true);
        let Err(error) = kept else {
            refused.extend(configuration.refused.clone());
            continue;
        };
        tracing::warn!(
            "the {} cannot be applied: {error}",
            configuration.resource.kind.kind
        );
        is_known &= is_refusal(&error);
        refused.extend(
            configuration
                .not_applied(&wanted)
                .map(|policy| (policy.clone(), error.message.clone())),
        );
    }

    let registration = |it: &&InForce| {
        let name = it.policy.name.clone();
        let refusal = refused.get(&name).cloned();
        (
            name,
            Registration {
                spec_hash: it.spec_hash,
                refusal,
            },
        )
    };
    (
        is_known.then(|| policies.iter().map(registration).collect()),
        must_retry,
    )
}

/// Keeps both configurations up to date while this host leads. Never returns.
pub async fn keep(
    host: &HostContext,
    release: &Release,
    address: &Address,
    mut identity: watch::Receiver<Option<Identity>>,
) {
    let wake = Arc::new(Notify::new());
    let mut policies = host.policies.subscribe();
    let mut leading = host.leading.clone();
    let mut configurations = KINDS.map(|(kind, purposes)| {
        let scope = Scope {
            names: vec![NAME.into()],
            ..Scope::all(API_VERSION, kind)
        };
        let signal = wake.clone();
        let cache = Cache::signalling(&host.api, scope, move || signal.notify_one());
        Configuration {
            resource: Resource::known(API_VERSION, kind, false),
            purposes,
            cache,
            applied: None,
            refused: BTreeMap::new(),
        }
    });

    release.look_up().await;
    loop {
        let set = policies.borrow_and_update().clone();
        let bundle = identity
            .borrow_and_update()
            .as_ref()
            .map(|it| it.bundle.clone());
        let mut must_retry = false;
        if let Some(set) = set
            && !set.is_stale()
            && let Some(bundle) = bundle
            && *leading.borrow_and_update()
        {
            // A policy that has ever been in force keeps its webhooks, whatever this host is waiting for.
            let is_called = |it: &&InForce| !it.is_new || it.readiness != PolicyReadiness::Loading;
            let called: Vec<_> = set.in_force.iter().filter(is_called).collect();
            let endpoint = Endpoint {
                address,
                host_namespace: &host.namespace,
                bundle: &bundle,
            };
            let registrations;
            (registrations, must_retry) =
                register(&host.api, release, &mut configurations, &called, &endpoint).await;
            if registrations.is_some() {
                host.registrations.send_if_modified(|old| {
                    std::mem::replace(old, registrations.clone()) != registrations
                });
            }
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
