//! Deletes objects for a plan. Each delete leaves a line in the log, and an event on the parent.

use oarlock_core::model::{Event, Object, ObjectKey};
use oarlock_kube::{ApiError, Resource};

use crate::executor::{Executor, Failed};

/// The most bytes of names in one event, whose message is cut to 1,024.
const LONGEST_NAMES: usize = 640;

/// Why an object is deleted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DeleteCause {
    LeftOut,
    Asked,
    Recreated,
    Teardown,
}

impl DeleteCause {
    fn describe(self) -> &'static str {
        match self {
            Self::LeftOut => "left out of the plugin's answer",
            Self::Asked => "the plugin has asked for that",
            Self::Recreated => "to be created again with new content",
            Self::Teardown => "the parent is being deleted, or is no longer selected",
        }
    }
}

impl Executor<'_> {
    pub(crate) async fn delete_child(
        &self,
        child: &Object,
        cause: DeleteCause,
    ) -> Result<(), Failed> {
        self.confirm_delete().await?;
        let resource = self.resource(&child.key, &child.api_version).await?;
        self.delete_as(&resource, child, cause).await
    }

    /// Undoes what a record stands for, and then deletes the record.
    pub(crate) async fn delete_record(
        &self,
        record: &Object,
        cause: DeleteCause,
    ) -> Result<(), Failed> {
        self.confirm_delete().await?;
        let record = self.undo(record).await?;
        let _permit = self.write_permit().await;
        self.delete_child(&record, cause).await
    }

    /// Fails unless the parent is still what the plan was made from. The backend is asked only once.
    pub(crate) async fn confirm_delete(&self) -> Result<(), Failed> {
        let may_delete = self.may_delete.get_or_init(|| self.is_parent_as_planned());
        may_delete.await.then_some(()).ok_or(Failed)
    }

    pub(crate) fn note_delete(&self, key: &ObjectKey, cause: DeleteCause) {
        if self.backend.is_real() {
            tracing::info!("deleting {key}: {}", cause.describe());
        }
        self.findings.lock().deleted.push((cause, key.clone()));
    }

    /// Asks the backend whether the parent is still what the plan was made from, or is still absent if
    /// `parent_is_gone`. A delete cannot be undone, so the cache alone is not trusted. If the result is false, this
    /// has also recorded a failure or marked the plan as stale.
    async fn is_parent_as_planned(&self) -> bool {
        if !self.parent_is_gone {
            return self
                .read_as_seen(self.parent_resource, &self.parent)
                .await
                .is_ok();
        }
        match self
            .backend
            .get(self.parent_resource, &self.parent.key)
            .await
        {
            Ok(None) => return true,
            Ok(Some(_)) => self.mark_stale(&self.parent.key),
            Err(error) => self.failed(&self.parent.key, "read", &error),
        };
        false
    }

    /// Deletes a child or the parent through `resource`. Unlike `delete_child`, it does not check the live parent
    /// first.
    pub(crate) async fn delete_as(
        &self,
        resource: &Resource,
        object: &Object,
        cause: DeleteCause,
    ) -> Result<(), Failed> {
        let reply = self.backend.delete(resource, object).await;
        // A delete whose reply is lost may have happened, and no later reconcile would know of it.
        if reply.as_ref().err().is_none_or(ApiError::is_ambiguous) {
            self.note_delete(&object.key, cause);
        }
        // `Some` holds an error, or the object if it is still terminating. `None` means that the object is gone.
        match reply.transpose() {
            Some(reply) => {
                self.learn(self.accept(&object.key, "deleted", reply)?, Some(object));
            }
            None => {
                self.backend.forget(object);
                self.written.lock().changed.push((object.key.clone(), None));
            }
        }
        Ok(())
    }
}

/// Events that name every one of the deleted objects.
pub(crate) fn events_for(mut deleted: Vec<(DeleteCause, ObjectKey)>) -> Vec<Event> {
    deleted.sort();
    let mut events = Vec::new();
    for of_one_cause in deleted.chunk_by(|one, other| one.0 == other.0) {
        let cause = of_one_cause[0].0.describe();
        let lines = in_lines(of_one_cause.iter().map(|(_, key)| key));
        events.extend(lines.into_iter().map(|names| Event {
            warning: false,
            reason: "Deleted".into(),
            message: format!("deleting {names}: {cause}"),
        }));
    }
    events
}

/// Joins the keys with commas, and starts a new line whenever one would grow beyond about `LONGEST_NAMES` bytes.
fn in_lines<'a>(keys: impl Iterator<Item = &'a ObjectKey>) -> Vec<String> {
    let mut lines = Vec::<String>::new();
    for key in keys.map(ToString::to_string) {
        match lines.last_mut() {
            Some(line) if line.len() + key.len() < LONGEST_NAMES => *line += &format!(", {key}"),
            _ => lines.push(key),
        }
    }
    lines
}
