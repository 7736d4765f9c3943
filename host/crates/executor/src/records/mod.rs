//! Carries out the steps and the deletes of externals and patches.
//!
//! The record is always written first, on condition that it is as the plan saw it. So what the host needs in order to
//! undo a write is stored before that write is made, and a host that has been replaced makes none.

mod externals;
mod patches;

use oarlock_core::{
    api::{API_VERSION, Private},
    children::{Step, records::Work},
    model::{Object, ObjectKey, Problem, marks, marks::Marks, nulls, record},
};
use oarlock_kube::{ApiError, Patch, Resource};
use serde_json::{Value, json};

use crate::executor::{Executor, Failed, conditional};

pub(crate) fn resource_of(record: &ObjectKey) -> Resource {
    Resource::known(API_VERSION, &record.kind.kind, true)
}

impl Executor<'_> {
    pub(crate) async fn run_record_step(&self, step: &Step, work: &Work) -> Result<(), Failed> {
        match work {
            Work::External(external) => self.write_external(step, external).await,
            Work::Patch(patch) => self.write_patch(step, patch).await,
        }
    }

    /// Undoes what a record stands for. Returns the record as it is afterwards.
    pub(crate) async fn undo(&self, record: &Object) -> Result<Object, Failed> {
        // Someone may have deleted the record, so that the host forgets it.
        self.read_as_seen(&resource_of(&record.key), record).await?;
        if record.key.kind.is_patch() {
            return self.release_patch(record).await;
        }
        self.delete_external(record).await?;
        Ok(record.clone())
    }

    /// Creates the record, or replaces its marks and its spec if it is still as it was `seen`.
    async fn store_record(
        &self,
        key: &ObjectKey,
        marks: &Marks,
        spec: Value,
        seen: Option<&Object>,
    ) -> Result<Object, Failed> {
        let reply = self.send_record(key, marks, spec, seen).await;
        let reply = self.accept(key, "recorded", reply)?;
        self.learn(reply.clone(), seen);
        Ok(reply)
    }

    async fn send_record(
        &self,
        key: &ObjectKey,
        marks: &Marks,
        spec: Value,
        seen: Option<&Object>,
    ) -> Result<Object, ApiError> {
        let _permit = self.write_permit().await;
        let mut labels = json!({marks::CONTROLLER: self.grant.controller});
        if key.kind.is_patch() {
            labels[record::TARGET_LABEL] = record::prefix_of(key).into();
        }
        let mut annotations = Value::from(marks.annotations(key));
        nulls::remove_all(&mut annotations);
        let body;
        let patch = match seen {
            None => {
                let metadata = json!({"namespace": *key.namespace, "name": *key.name, "labels": labels, "annotations": annotations});
                let manifest = json!({"apiVersion": API_VERSION, "kind": *key.kind.kind, "metadata": metadata, "spec": spec});
                body = conditional(&manifest, None);
                Patch::Apply(&body)
            }
            Some(seen) => {
                body = json!([
                    {"op": "add", "path": "/metadata/resourceVersion", "value": seen.version.to_string()},
                    {"op": "add", "path": "/metadata/labels", "value": labels},
                    {"op": "add", "path": "/metadata/annotations", "value": annotations},
                    {"op": "add", "path": "/spec", "value": spec},
                ]);
                Patch::Json(&body)
            }
        };
        self.backend
            .patch(&resource_of(key), key, record::MANAGER, patch)
            .await
    }

    /// Makes JSON that may hold a secret fit for a record.
    async fn seal(&self, json: String) -> Result<Private, Failed> {
        let sealed = self.backend.endpoints().seal(json).await;
        sealed.map_err(|it| self.fail_with(it))
    }

    fn fail_with(&self, problem: Problem) -> Failed {
        self.written.lock().failures.push(problem.retried());
        Failed
    }

    /// Like [`Self::fail_with`], for a record that cannot be undone. The message says how a person can give up.
    fn fail_to_undo(&self, record: &ObjectKey, mut problem: Problem) -> Failed {
        let command = record::command_to_forget(record);
        problem.message += &format!("; to leave {record} as it is, run `{command}`");
        self.fail_with(problem)
    }
}
