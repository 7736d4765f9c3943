//! Answers ConversionReviews. It needs only the WasmControllers and their modules, and no cache of
//! parents, since listing those may itself need a conversion.

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{DefaultBodyLimit, Path, State},
    routing::post,
};
use bytes::Bytes;
use http::{StatusCode, header::CONTENT_TYPE};
use oarlock_core::{
    api::{API_VERSION, Limits, WasmController},
    guest::PluginType,
    model::{Problem, StoredController, text},
    timers::timers,
};
use oarlock_engine::{Converter, Revision};
use oarlock_kube::{Cache, Resource, Scope};
use oarlock_manifests::crd::versions::CONVERT_PATH;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Semaphore, time::Instant};

use crate::operator::{HostContext, context::plugin_threads, revisions::RevisionLoader};

/// A review may hold a whole page of a list.
const LARGEST_REVIEW: usize = 64 << 20;
/// How long a request may take in all. The API server gives up after 30 s.
const TIMEOUT: Duration = Duration::from_secs(25);

/// The state that all of the webhook's requests share.
struct ConversionWebhook {
    host: Arc<HostContext>,
    /// The WasmControllers of every shard.
    controllers: Arc<Cache>,
    /// By the controller's name: the loader of its converters, and the permits for the threads that call them.
    by_controller: Mutex<HashMap<String, (RevisionLoader, Arc<Semaphore>)>>,
}

/// What converts one controller's parents.
struct ControllerConverters {
    /// The revision that `status.crd.converter` names.
    chosen: Option<Revision>,
    /// The candidate, for a parent on which the chosen one fails. Without it, such a parent would
    /// keep the parents from being listed, and so keep the fix from being rehearsed.
    fallback: Option<Revision>,
    limits: Limits,
    threads: Arc<Semaphore>,
}

pub fn routes(host: Arc<HostContext>) -> Router {
    let scope = Scope::all(API_VERSION, "WasmController");
    let conversions = Arc::new(ConversionWebhook {
        controllers: Cache::signalling(&host.api, scope, || {}),
        host,
        by_controller: Mutex::default(),
    });
    let review = async |State(conversions): State<Arc<ConversionWebhook>>,
                        Path(name): Path<String>,
                        body: Bytes| {
        let mut review: Value = serde_json::from_slice(&body).unwrap_or_default();
        let Some(request) = review
            .get_mut("request")
            .filter(|it| it.is_object())
            .map(Value::take)
        else {
            return Err((StatusCode::BAD_REQUEST, "this is not a ConversionReview"));
        };
        let response = conversions.answer(&name, request).await;
        let review = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "response": response});
        Ok(([(CONTENT_TYPE, "application/json")], review.to_string()))
    };
    Router::new()
        .route(&format!("{CONVERT_PATH}{{name}}"), post(review))
        .layer(DefaultBodyLimit::max(LARGEST_REVIEW))
        .with_state(conversions)
}

impl ConversionWebhook {
    async fn answer(&self, name: &str, mut request: Value) -> Value {
        let uid = request["uid"].take();
        let to = request["desiredAPIVersion"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let parents = request["objects"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        let converted = tokio::time::timeout(TIMEOUT, self.convert_all(name, parents, to))
            .await
            .unwrap_or_else(|_| Err("the converter is too slow".into()));
        match converted {
            Ok(parents) => {
                json!({"uid": uid, "result": {"status": "Success"}, "convertedObjects": parents})
            }
            Err(cause) => {
                let message = text::clipped(&format!("controller/{name}: {cause}"), 2048);
                tracing::warn!("a conversion has failed: {message}");
                json!({"uid": uid, "result": {"status": "Failure", "message": message}})
            }
        }
    }

    async fn convert_all(
        &self,
        name: &str,
        parents: Vec<Value>,
        to: String,
    ) -> Result<Vec<Value>, String> {
        let started = Instant::now();
        let converters = loop {
            match self.load_converters(name) {
                Some(converters) => break converters,
                None if started.elapsed() > timers().converter_load => {
                    return Err("it has no converter that is loaded".into());
                }
                None => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        };

        let permit = converters.threads.clone().acquire_owned().await;
        let work = move || {
            let _permit = permit;
            let mut converted = Vec::new();
            for parent in &parents {
                if started.elapsed() > TIMEOUT {
                    return Err("the converter is too slow".into());
                }
                let result = converters.convert(parent, &to);
                converted.push(
                    result
                        .map_err(|problem| format!("{}: {}", name_of(parent), problem.message))?,
                );
            }
            Ok(converted)
        };
        tokio::task::spawn_blocking(work)
            .await
            .map_err(|_| "the host has failed")?
    }

    /// Starts loading the controller's converters. Returns `None` until one is ready for use.
    fn load_converters(&self, name: &str) -> Option<ControllerConverters> {
        let key_of = |name: &str| Resource::own(PluginType::Reconciler).key("", name);
        let controller: WasmController =
            StoredController::parse(&self.controllers.get(&key_of(name))?)
                .ok()?
                .resource
                .ok()?;
        let status = controller.status?;

        let mut by_controller = self.by_controller.lock();
        by_controller.retain(|name, _| self.controllers.get(&key_of(name)).is_some());
        let (loader, threads) = by_controller.entry(name.into()).or_insert_with(|| {
            let loader =
                RevisionLoader::new(self.host.clone(), PluginType::Reconciler, Arc::default());
            (loader, Arc::new(plugin_threads()))
        });

        let records: Vec<_> = status
            .crd
            .converter
            .iter()
            .chain(&status.candidate)
            .collect();
        loader.keep_only(&records);
        let chosen = status.crd.converter.as_ref().map(|it| loader.recall(it));
        let fallback = status.candidate.as_ref().map(|it| loader.recall(it));
        if chosen.as_ref().is_some_and(|load| load.is_pending()) {
            return None;
        }
        let chosen = chosen.and_then(|load| load.revision());
        let is_other = |it: &Revision| chosen.as_ref().is_none_or(|chosen| chosen.id != it.id);
        let fallback = fallback
            .and_then(|load| load.revision())
            .filter(|it| it.plugin.converts() && is_other(it));
        (chosen.is_some() || fallback.is_some()).then(|| ControllerConverters {
            chosen,
            fallback,
            limits: controller.spec.limits,
            threads: threads.clone(),
        })
    }
}

impl ControllerConverters {
    fn convert(&self, parent: &Value, to: &str) -> Result<Value, Problem> {
        let from = parent["apiVersion"].as_str().unwrap_or_default();
        let converter_of = |revision: &Option<Revision>| {
            let knows_both = |it: &Revision| it.converts_between(&[from.into(), to.into()]);
            revision.clone().filter(knows_both).map(Converter::Plugin)
        };
        // `Lost` always fails, so that the fallback is tried.
        let chosen = converter_of(&self.chosen).unwrap_or(Converter::Lost);
        chosen.convert(parent, to, self.limits).or_else(|problem| {
            // The candidate may not have been rehearsed, so each of its results is checked.
            let checked = converter_of(&self.fallback)
                .filter(|it| it.check_round_trip(parent, to, self.limits).is_ok());
            checked.ok_or(problem)?.convert(parent, to, self.limits)
        })
    }
}

fn name_of(parent: &Value) -> String {
    let parts = ["namespace", "name"].map(|field| parent["metadata"][field].as_str());
    parts.into_iter().flatten().collect::<Vec<_>>().join("/")
}
