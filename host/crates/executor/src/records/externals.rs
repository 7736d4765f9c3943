//! Sends the write or the delete of an external.

use std::time::{Duration, Instant};

use oarlock_core::{
    api::{Endpoint, ExternalSpec, Method, Private},
    children::{Step, Write, records::ExternalStep},
    model::{Event, HttpReply, HttpRequest, ID_PLACEHOLDER, Object, ObjectKey, Problem, reason},
};
use oarlock_kube::clock;
use serde_json::{Value, json};

use super::resource_of;
use crate::{
    deletes::DeleteCause,
    executor::{Executor, Failed},
};

/// Of a larger reply to a write, the body is not kept.
const LARGEST_STORED_REPLY: usize = 256 << 10;
/// For how long the host tries to store a reply while the API server is down.
const LONGEST_INSISTENCE: Duration = Duration::from_secs(120);

impl Executor<'_> {
    pub(super) async fn write_external(
        &self,
        step: &Step,
        external: &ExternalStep,
    ) -> Result<(), Failed> {
        let (key, spec) = (&step.key, &external.spec);
        let store = async |spec: &ExternalSpec, seen: Option<&Object>| {
            self.store_record(key, &step.marks, self.sealed(spec).await?, seen)
                .await
        };
        let Some(request) = external.write.as_ref().filter(|_| step.due().is_some()) else {
            return store(spec, step.existing.as_ref()).await.map(drop);
        };
        if request.method == Method::Delete {
            self.confirm_delete().await?;
        }
        // The reply may come only once, so the key must be at hand before the request is sent.
        self.seal(String::new()).await?;
        let mut announced = ExternalSpec {
            unconfirmed: Some(external.unconfirmed.clone()),
            reply: None,
            ..spec.clone()
        };
        let record = store(&announced, step.existing.as_ref()).await?;

        let reply = match self.send(key, &spec.endpoint, request).await {
            Ok(reply) => reply,
            Err((problem, is_ambiguous)) => {
                // A request that has had no effect has made nothing this parent's.
                match &step.existing {
                    _ if is_ambiguous => {}
                    Some(_) if !external.repeats_vain_creation(clock::now()) => {
                        _ = store(spec, Some(&record)).await
                    }
                    _ => self.take_back(&record).await,
                }
                return Err(self.fail_with(problem));
            }
        };
        if step.write == Some(Write::Recreate) {
            self.note_delete(key, DeleteCause::Asked);
        }
        let Some(reply) = reply else { return Ok(()) };
        announced.reply = Some(self.seal_reply(key, reply).await?);
        announced.unconfirmed.get_or_insert_default().successes += 1;
        self.insist_on_storing(step, self.sealed(&announced).await?, record)
            .await
    }

    /// The spec as it is stored. See [`ExternalSpec::open`].
    async fn sealed(&self, spec: &ExternalSpec) -> Result<Value, Failed> {
        let mut spec = spec.clone();
        if let Some(delete) = &mut spec.delete {
            let bare = HttpRequest::new(delete.method, &delete.path);
            let whole = std::mem::replace(delete, bare);
            if whole != *delete {
                spec.whole_delete = Some(self.seal(json!(whole).to_string()).await?);
            }
        }
        Ok(json!(spec))
    }

    /// The error says also whether the server may have carried the request out.
    async fn send(
        &self,
        record: &ObjectKey,
        endpoint: &str,
        request: &HttpRequest,
    ) -> Result<Option<HttpReply>, (Problem, bool)> {
        if self.backend.is_real() {
            tracing::debug!(child = %record, "{}", request.method);
        }
        let reply = self
            .backend
            .endpoints()
            .send(record, endpoint, request)
            .await;
        self.written
            .lock()
            .sent
            .push((record.clone(), request.clone()));
        reply.map_err(|it| (it.of_write(endpoint, request), it.is_ambiguous))
    }

    async fn take_back(&self, record: &Object) {
        match self.backend.delete(&resource_of(&record.key), record).await {
            Ok(_) => self.backend.forget(record),
            Err(error) => _ = self.failed(&record.key, "deleted", &error),
        }
    }

    async fn seal_reply(&self, key: &ObjectKey, mut reply: HttpReply) -> Result<Private, Failed> {
        if reply.body.len() > LARGEST_STORED_REPLY {
            reply.body.clear();
            self.findings.lock().notices.events.push(Event {
                warning: true,
                reason: "ReplyTooLarge".into(),
                message: format!("the reply to the write of {key} is larger than 256 KiB, so its body is not kept"),
            });
        }
        self.seal(reply.to_json()).await
    }

    /// Stores the reply to a write, which would be lost with this reconcile.
    async fn insist_on_storing(
        &self,
        step: &Step,
        spec: Value,
        mut seen: Object,
    ) -> Result<(), Failed> {
        let (key, started) = (&step.key, Instant::now());
        loop {
            let error = match self
                .send_record(key, &step.marks, spec.clone(), Some(&seen))
                .await
            {
                Ok(reply) => {
                    self.learn(reply, Some(&seen));
                    return Ok(());
                }
                Err(error) => error,
            };
            if error.is_permanent()
                || error.is_not_found()
                || started.elapsed() > LONGEST_INSISTENCE
            {
                return Err(self.failed(key, "recorded", &error));
            }
            tokio::time::sleep(Duration::from_millis(250)).await;
            if let Ok(Some(live)) = self.backend.get(&resource_of(key), key).await {
                // Another host may have gone on with the external meanwhile.
                let is_same_write = |live: &Object| {
                    let time = |it: &Object| it.field("/spec/unconfirmed/time");
                    live.uid == seen.uid && time(live) == time(&seen)
                };
                seen = (Object::parse(live).ok().filter(is_same_write))
                    .ok_or_else(|| self.mark_stale(key))?;
            }
        }
    }

    /// Sends the delete that the record holds, if it holds one.
    pub(super) async fn delete_external(&self, record: &Object) -> Result<(), Failed> {
        let key = &record.key;
        let fail = |problem| self.fail_to_undo(key, problem);
        let spec = ExternalSpec::open(record, self.backend.endpoints().outside()).map_err(fail)?;
        let Some(mut request) = spec.delete.clone() else {
            return Ok(());
        };
        let endpoint = self.endpoint_for(key, &spec).map_err(fail)?;
        endpoint.permit_method(&request).map_err(fail)?;
        if self.backend.is_real() && spec.may_be_underway_at(clock::now()) {
            let message = format!(
                "{key} is deleted once its last write, which has had no reply, can no longer arrive"
            );
            return Err(self.fail_with(Problem::waiting(reason::DELETING, message)));
        }
        if let Some(lookup) = &spec.lookup {
            let found = self
                .backend
                .endpoints()
                .look_up(&endpoint.name, lookup)
                .await;
            let get = HttpRequest::new(Method::Get, &lookup.path);
            let Some(id) = found.map_err(|it| fail(it.of_write(&endpoint.name, &get)))? else {
                return Ok(());
            };
            // The rest of the path was granted when it was stored. The id must not lead out of it.
            let as_stored = Endpoint {
                paths: vec![request.path.replace(ID_PLACEHOLDER, "*")],
                ..endpoint.clone()
            };
            request.path = request.path.replace(ID_PLACEHOLDER, &id);
            let bare = HttpRequest::new(request.method, &request.path);
            as_stored.permit(&bare, &self.parent.key).map_err(fail)?;
        }
        let sent = self.send(key, &endpoint.name, &request).await;
        sent.map(drop).map_err(|(problem, _)| fail(problem))
    }

    /// A delete goes only to the system at which the external was made.
    fn endpoint_for(&self, key: &ObjectKey, spec: &ExternalSpec) -> Result<&Endpoint, Problem> {
        let endpoints = self.grant.endpoints_of(key);
        endpoints.max_by_key(|it| it.name == spec.endpoint).ok_or_else(|| {
            Problem::not_granted(format!(
                "{key} cannot be deleted: it was made at {}, and no endpoint has that as its url or its sameAs",
                spec.url
            ))
        })
    }
}
