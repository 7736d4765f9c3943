//! Writes the status of a WasmController or a WasmPolicy, and records events for what is new in it.

use std::{sync::Arc, time::Duration};

use oarlock_core::{
    api::Condition,
    children::status,
    guest::PluginType,
    migration,
    model::{Event, Object, Problem, reason::LOADING, text},
};
use oarlock_kube::{Api, ApiError, Cache, Recorder, Resource, clock};
use serde::Serialize;
use tokio::time::Instant;

use super::HostContext;

/// What the task of a controller or a policy reports through: it writes the resource's status and its events.
pub struct Reporter {
    api: Api,
    resource: Resource,
    /// The cache of the resources of this kind.
    cache: Arc<Cache>,
    recorder: Recorder,
    loading_since: Option<Instant>,
}

impl Reporter {
    pub fn new(host: &HostContext, plugin_type: PluginType, cache: &Arc<Cache>) -> Self {
        Self {
            api: host.api.clone(),
            resource: Resource::own(plugin_type),
            cache: cache.clone(),
            recorder: Recorder::start(host.api.clone(), "oarlock".into()),
            loading_since: None,
        }
    }

    /// Whether the obstacle is a load that is still too short to be worth a status write, as the one
    /// after a restart usually is. Call this at every sync, since it times the load.
    pub fn is_short_load(
        &mut self,
        object: &Object,
        old: &[Condition],
        obstacle: Option<&Problem>,
    ) -> bool {
        let is_loading = obstacle.is_some_and(|obstacle| obstacle.reason == LOADING);
        if is_loading {
            self.loading_since.get_or_insert_with(Instant::now);
        } else {
            self.loading_since = None;
        }

        let is_reported = old
            .iter()
            .any(|it| it.name == "Ready" && it.observed_generation == object.generation);
        let patience = Duration::from_secs(if is_reported { 120 } else { 1 });
        self.loading_since
            .is_some_and(|since| since.elapsed() < patience)
    }

    /// The host's conditions for this obstacle, followed by those of `old` that others have set.
    pub fn conditions(
        object: &Object,
        old: &[Condition],
        obstacle: Option<&Problem>,
        ready: &str,
    ) -> Vec<Condition> {
        let mut conditions = status::conditions(obstacle, ready);
        status::stamp(&mut conditions, old, object.generation, clock::now());
        conditions.extend(
            old.iter()
                .filter(|others| !status::HOST_CONDITIONS.contains(&&*others.name))
                .cloned(),
        );
        conditions
    }

    /// Writes the status. A stalled `warning` is also logged and recorded as an event, unless the
    /// old status already held its message.
    pub async fn write(
        &self,
        object: &Object,
        status: &impl Serialize,
        warning: Option<&Problem>,
    ) -> Result<(), ApiError> {
        let status = serde_json::json!(status);
        let send = async |status| {
            self.api
                .set_status(&self.resource, object, "oarlock", status)
                .await
        };
        let mut reply = send(&status).await;
        let refusal = reply.as_ref().err();
        // If the CRD of an earlier release refuses the status, send it again in a form that this CRD accepts.
        let reduced = refusal
            .and_then(|error| migration::resources::for_earlier_crd(&status, &error.message));
        if let Some(reduced) = &reduced {
            reply = send(reduced).await;
        }
        let reply = match reply {
            Err(error) if error.is_conflict() => {
                // Update the cache, so that the retry starts from the live object.
                let live = self.api.get(&self.resource, &object.key).await?;
                if let Some(live) = live
                    && let Ok(live) = Object::parse(live)
                {
                    self.cache.learn(&live);
                }
                return Err(error);
            }
            Err(error) if error.is_permanent() || error.is_unexplained() => {
                self.report_refusal(object, &error).await;
                return Err(error);
            }
            reply => reply?,
        };
        self.cache.learn(&reply);

        let was_reported = |it: &&Problem| {
            let old = status::stored_conditions(&object.status());
            old.first().is_some_and(|ready| {
                ready
                    .message
                    .contains(text::printable(&it.message).as_str())
            })
        };
        if let Some(problem) = warning.filter(|it| it.stalled && !was_reported(it)) {
            self.warn(object, problem);
        }
        Ok(())
    }

    async fn report_refusal(&self, object: &Object, error: &ApiError) {
        let message = format!(
            "its status cannot be stored, so nothing moves on; shrink spec.config, or check that Oarlock's CRDs \
             are those of this release: {}",
            text::clipped(&error.message, 512)
        );
        self.write_problem(object, &Problem::stalled("StatusRefused", message))
            .await;
    }

    /// Reports a problem that keeps the whole status from being read or written: in the log, in an event and, if the
    /// API server accepts that, in the conditions. The rest of the status is left as it is stored.
    pub async fn write_problem(&self, object: &Object, problem: &Problem) {
        let mut status = object.status();
        let old = status::stored_conditions(&status);
        let conditions = Self::conditions(object, &old, Some(problem), "");
        if conditions == old {
            return;
        }
        self.warn(object, problem);
        status["conditions"] = serde_json::json!(conditions);
        status["observedGeneration"] = object.generation.into();
        if let Ok(reply) = self
            .api
            .set_status(&self.resource, object, "oarlock", &status)
            .await
        {
            self.cache.learn(&reply);
        }
    }

    fn warn(
        &self,
        object: &Object,
        Problem {
            reason, message, ..
        }: &Problem,
    ) {
        tracing::warn!("{reason}: {}", text::printable(message));
        let event = Event {
            warning: true,
            reason: reason.clone(),
            message: message.clone(),
        };
        self.recorder.record(object, &event, false);
    }

    pub fn announce(&self, object: &Object, revision: &str) {
        tracing::info!(revision, "the revision serves");
        let event = Event {
            warning: false,
            reason: "Loaded".into(),
            message: format!("the revision {revision} serves"),
        };
        self.recorder.record(object, &event, false);
    }
}
