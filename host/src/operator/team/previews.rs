//! Takes one controller's WasmPreviews in turn, and deletes them when they are old.

use std::{collections::HashSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use oarlock_core::{
    api::{API_VERSION, PreviewPhase, PreviewStatus, WasmPreview},
    delegation::PREVIEW_KIND,
    model::{Namespaces, Object, ObjectKey, text},
};
use oarlock_kube::{Api, Cache, Resource, Scope, clock};
use serde_json::json;
use tokio::sync::{Mutex, Notify};

use super::preview;
use crate::operator::HostContext;

const KEPT_FOR: jiff::SignedDuration = jiff::SignedDuration::from_hours(1);
const CHECK_EVERY: Duration = Duration::from_secs(60);
/// No more previews than this are queued. Any others wait without a status.
const MOST_QUEUED: usize = 256;
/// The host rehearses one preview at a time, so this is how long one can keep others waiting.
const LONGEST_REHEARSAL: Duration = Duration::from_secs(600);

/// Never returns. `rollout` is the key of the controller's WasmRollout, and `api` acts for its team.
pub async fn serve(host: Arc<HostContext>, api: Api, rollout: ObjectKey) {
    let changed = Arc::new(Notify::new());
    let signal = changed.clone();
    // A preview can hold a module, so none is cached whole.
    let scope = Scope {
        namespaces: Namespaces::listed(&[rollout.namespace.to_string()]),
        metadata_only: true,
        ..Scope::all(API_VERSION, PREVIEW_KIND)
    };
    let cache = Cache::signalling(&api, scope, move || signal.notify_one());
    let desk = Desk {
        host,
        api,
        rollout,
        reading: Mutex::new(()),
        turn: Mutex::new(()),
    };
    // The UIDs of those that have been taken up.
    let mut taken = HashSet::new();
    let mut running = FuturesUnordered::new();
    loop {
        let previews = cache.all();
        taken.retain(|uid| previews.iter().any(|it| it.uid == *uid));
        for preview in previews {
            if is_old(&preview) {
                desk.api.delete(&resource(), &preview.key, None).await.ok();
            } else if running.len() < MOST_QUEUED && taken.insert(preview.uid.clone()) {
                running.push(desk.answer_or_wait(preview));
            }
        }
        tokio::select! {
            () = changed.notified() => {}
            () = tokio::time::sleep(CHECK_EVERY) => {}
            Some(failed) = running.next() => taken.retain(|uid| Some(uid) != Option::as_ref(&failed)),
        }
    }
}

fn resource() -> Resource {
    Resource::of_teams(PREVIEW_KIND)
}

fn is_old(preview: &Object) -> bool {
    let created = preview.field("/metadata/creationTimestamp");
    let created = created.as_str().and_then(|it| it.parse().ok());
    created.is_some_and(|time| clock::now().duration_since(time) > KEPT_FOR)
}

struct Desk {
    host: Arc<HostContext>,
    api: Api,
    rollout: ObjectKey,
    /// Held while a preview is read, since each may hold a module.
    reading: Mutex<()>,
    /// Held by the one preview that waits for the host's permit or has it, so that controllers take turns.
    turn: Mutex<()>,
}

impl Desk {
    /// Returns the preview's UID, after a pause, if it must be taken up again.
    async fn answer_or_wait(&self, preview: Object) -> Option<Box<str>> {
        let error = self.answer(&preview.key).await.err()?;
        tracing::warn!("{} cannot be answered: {error:#}", preview.key);
        tokio::time::sleep(Duration::from_secs(2)).await;
        Some(preview.uid.clone())
    }

    async fn answer(&self, key: &ObjectKey) -> Result<()> {
        if self.advance(key, PreviewPhase::Queued).await?.is_none() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        let _permit = self.host.preview_permits.acquire().await?;
        let Some(preview) = self.advance(key, PreviewPhase::Rehearsing).await? else {
            return Ok(());
        };
        let rehearse = async {
            let asked: WasmPreview = serde_path_to_error::deserialize(preview.value())?;
            let rehearsal = preview::rehearse(&self.host, &self.api, &self.rollout, asked.spec);
            let ended = tokio::time::timeout(
                LONGEST_REHEARSAL,
                AssertUnwindSafe(rehearsal).catch_unwind(),
            )
            .await;
            ended
                .context("it takes more than 10 minutes")?
                .ok()
                .context("the host has failed")?
        };
        let status = rehearse
            .await
            .unwrap_or_else(|error: anyhow::Error| PreviewStatus {
                phase: if error.is::<preview::UnknownCode>() {
                    PreviewPhase::UnknownCode
                } else {
                    PreviewPhase::Failed
                },
                message: text::clipped(&format!("{error:#}"), 4096),
                ..PreviewStatus::default()
            });
        match self
            .api
            .set_status(&resource(), &preview, "oarlock", &json!(status))
            .await
        {
            Err(error) if error.is_permanent() && !error.is_gone() => {
                let message = format!(
                    "its result cannot be stored: {}",
                    text::clipped(&error.message, 512)
                );
                let status = json!({"phase": PreviewPhase::Failed, "message": message});
                self.api
                    .set_status(&resource(), &preview, "oarlock", &status)
                    .await?;
            }
            Err(error) if !error.is_gone() => return Err(error.into()),
            _ => {}
        }
        Ok(())
    }

    /// Gives the preview this phase, and returns it. Returns `None` if it is gone, has ended or is another controller's.
    async fn advance(&self, key: &ObjectKey, phase: PreviewPhase) -> Result<Option<Object>> {
        let _reading = self.reading.lock().await;
        let Some(live) = self.api.get(&resource(), key).await? else {
            return Ok(None);
        };
        let status: PreviewStatus =
            serde_json::from_value(live["status"].clone()).unwrap_or_default();
        if live["spec"]["controller"] != *self.rollout.name || status.phase.has_ended() {
            return Ok(None);
        }
        let status = json!({"phase": phase});
        Ok(Some(
            self.api
                .set_status(&resource(), &Object::parse(live)?, "oarlock", &status)
                .await?,
        ))
    }
}
