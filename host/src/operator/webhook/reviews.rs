//! Answers AdmissionReviews.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Path, State},
    routing::post,
};
use base64::prelude::*;
use bytes::Bytes;
use http::{StatusCode, header::CONTENT_TYPE};
use oarlock_core::model::{RuleAction, text};
use oarlock_engine::{Judgement, Review, Round};
use oarlock_kube::{Resource, clock};
use serde_json::{Value, json};

use super::Purpose;
use crate::operator::{
    HostContext,
    policy::{PolicyReadiness, PolicySet, trail},
    telemetry::logs,
};

/// A review holds the new and the old object, so this allows for two of the largest size, with room
/// to spare.
const LARGEST_REVIEW: usize = 8 << 20;
/// How long a request waits for its policy to load on this replica.
const POLICY_LOAD_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request waits for its Namespace to reach the policy's cache.
const NAMESPACE_TIMEOUT: Duration = Duration::from_secs(2);
const LONGEST_WARNING: usize = 256;
/// The most bytes of warnings in one response.
const ALL_WARNINGS: usize = 4096;

/// How long a request waits for the owner of its Pod to be read.
const OWNER_TIMEOUT: Duration = Duration::from_secs(2);

pub fn routes(host: Arc<HostContext>) -> Router {
    let review = async |State(host): State<Arc<HostContext>>,
                        Path((verb, name)): Path<(String, String)>,
                        body: Bytes| {
        let response = answer(&host, &verb, &name, &body).await?;
        let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
        Ok::<_, (StatusCode, &str)>(([(CONTENT_TYPE, "application/json")], review.to_string()))
    };
    Router::new()
        .route("/{verb}/{name}", post(review))
        .layer(DefaultBodyLimit::max(LARGEST_REVIEW))
        .with_state(host)
}

async fn answer(
    host: &HostContext,
    verb: &str,
    name: &str,
    body: &[u8],
) -> Result<Value, (StatusCode, &'static str)> {
    let purpose = Purpose::of_verb(verb).ok_or((StatusCode::NOT_FOUND, "no such path"))?;

    let request = serde_json::from_slice::<Value>(body)
        .ok()
        .and_then(|mut review| Some(review.get_mut("request")?.take()));
    let mut review = request
        .and_then(Review::of_request)
        .ok_or((StatusCode::BAD_REQUEST, "this is not an AdmissionReview"))?;
    let uid = review.attributes["uid"].clone();

    // The webhook configurations exclude these requests, but a configuration from an earlier
    // release may still be in force.
    if review.is_exempt() {
        return Ok(json!({"uid": uid, "allowed": true}));
    }

    let guarded = match purpose {
        Purpose::GuardNamespaces => Some("exempt the Namespace from this policy"),
        Purpose::GuardExceptions => Some("bring the object under an exception to this policy"),
        _ => None,
    };
    if let Some(effect) = guarded {
        let message = format!(
            "{name}: these labels would {effect}, which needs the verb exempt on the WasmPolicy {name}"
        );
        trail::log(name, "exempt", RuleAction::Deny.word(), &review, &message);
        return Ok(
            json!({"uid": uid, "allowed": false, "status": {"code": 403, "message": message}}),
        );
    }

    // Wait until the policy has finished loading, or an up-to-date set shows that there is no such policy.
    let mut policies = host.policies.subscribe();
    let is_known = |set: &Option<PolicySet>| {
        set.as_ref().is_some_and(|set| {
            set.get(name).map_or(!set.is_stale(), |it| {
                it.readiness != PolicyReadiness::Loading
            })
        })
    };
    tokio::time::timeout(POLICY_LOAD_TIMEOUT, async {
        policies.wait_for(is_known).await.map(drop)
    })
    .await
    .ok();
    let advisory = purpose.is_advisory();
    let (policy, threads) = {
        let set = policies.borrow();
        match set.as_ref().map(|set| (set.get(name), set.is_stale())) {
            Some((Some(found), _))
                if found
                    .policy
                    .spec
                    .matches
                    .rules_with(advisory)
                    .next()
                    .is_some() =>
            {
                (found.policy.clone(), found.plugin_threads(advisory))
            }
            // The API server may go on calling for a moment after a policy, or such rules of it, are gone.
            Some((_, false)) => return Ok(json!({"uid": uid, "allowed": true})),
            _ => {
                let cause = "the policies are not known yet";
                trail::log(name, "", "error", &review, cause);
                return Err((StatusCode::SERVICE_UNAVAILABLE, cause));
            }
        }
    };

    // A Namespace and the first object in it are often applied within milliseconds.
    let started = tokio::time::Instant::now();
    let is_in_namespace = review.attributes["kind"]["kind"] != "Namespace";
    while is_in_namespace
        && policy.lacks_namespace(review.namespace())
        && started.elapsed() < NAMESPACE_TIMEOUT
    {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    if let Some((api_version, key)) = policy.owner_to_read(&review) {
        let resource = Resource::known(&api_version, &key.kind.kind, true);
        let read = async {
            anyhow::Ok(tokio::time::timeout(OWNER_TIMEOUT, host.api.get(&resource, &key)).await??)
        };
        match read.await {
            Ok(owner) => review.owner = owner.unwrap_or_default(),
            Err(error) => tracing::warn!(
                "{key} cannot be read, so its Pod gets no exception from it: {error}"
            ),
        }
    }

    let permit = threads.acquire_owned().await;
    let span = tracing::info_span!(
        "admit",
        policy = name,
        namespace = review.namespace(),
        name = review.attributes["name"].as_str()
    );
    let (responded, response) = tokio::sync::oneshot::channel();
    let judge = move || {
        let round = if purpose == Purpose::Mutate {
            Round::Mutating
        } else {
            Round::Validating
        };
        let judgement = policy.judge_part(purpose.part(), advisory, &review, clock::now(), None);
        // The request need not wait for its trail.
        responded
            .send(respond(&judgement, &review, round == Round::Mutating))
            .ok();
        policy.record(&review, &judgement, round);
        span.in_scope(|| judgement.log.iter().for_each(logs::relay));
    };
    tokio::task::spawn_blocking(move || {
        oarlock_sandbox::resetting_afterwards(judge);
        drop(permit);
    });
    let mut response = response
        .await
        .map_err(|_| (StatusCode::INTERNAL_SERVER_ERROR, "the host failed"))?;
    response["uid"] = uid;
    Ok(response)
}

/// Builds the response to an AdmissionReview. `mutates` is set if the request came to the mutating webhook.
fn respond(judgement: &Judgement, review: &Review, mutates: bool) -> Value {
    let mut response = json!({"allowed": true});
    // In the mutating phase, only a policy that has failed denies. Any other denial waits for the
    // validating phase, where the policy is called again on the final object.
    if judgement.denies() && (!mutates || judgement.failed) {
        let message = text::clipped(&judgement.messages(RuleAction::Deny).join("; "), 8192);
        response = json!({"allowed": false, "status": {"code": 403, "message": message}});
    }
    match &judgement.replacement {
        Some(replacement) if mutates => {
            response["patchType"] = "JSONPatch".into();
            response["patch"] = BASE64_STANDARD
                .encode(json_patch::diff(&review.object, replacement).to_string())
                .into();
        }
        _ if mutates => {}
        _ => {
            let mut room = ALL_WARNINGS;
            let mut warnings = Vec::new();
            for warning in judgement.messages(RuleAction::Warn) {
                let warning = text::clipped(warning, LONGEST_WARNING);
                if warning.len() > room {
                    break;
                }
                room -= warning.len();
                warnings.push(warning);
            }
            response["warnings"] = warnings.into();
        }
    }
    response
}
