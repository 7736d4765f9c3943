//! Sets the fields of a patch, and releases them.

use oarlock_core::{
    api::{OnRelease, PatchSpec, Private},
    children::{
        Step,
        records::{PatchState, PatchStep, PatchedField},
    },
    model::{
        Object, ObjectKey, Problem,
        fields::{holds, merge_patch},
        reason, record,
    },
};
use oarlock_kube::{ApiError, Patch, Resource};
use serde_json::{Value, json};

use super::resource_of;
use crate::executor::{Executor, Failed};

impl Executor<'_> {
    pub(super) async fn write_patch(&self, step: &Step, patch: &PatchStep) -> Result<(), Failed> {
        let seen = step.existing.as_ref();
        let store = |spec| self.store_record(&step.key, &step.marks, spec, seen);
        let waits = step.write.is_some() && step.due().is_none();
        let Some(target) = patch.target.as_ref().filter(|_| !waits) else {
            // Only the marks change.
            return store(seen.ok_or(Failed)?.field("/spec")).await.map(drop);
        };
        if self.backend.is_real() {
            self.confirm_peers(&step.key, &patch.peers).await?;
            tracing::debug!(child = %step.key, "{:?}", step.write);
        }
        if let Some(record) = seen.filter(|_| patch.is_recorded && step.ownership_patch.is_none()) {
            self.read_as_seen(&resource_of(&step.key), record).await?;
        } else {
            let mut fields = patch.fields.clone();
            if let Some(patched) = &patch.patched {
                self.note_stored_values(target, patched, &mut fields)
                    .await?;
            }
            store(self.spec_for(target, &fields).await?).await?;
        }
        let Some(patched) = &patch.patched else {
            return Ok(());
        };
        self.write_fields(target, patched).await?;
        if patch.fields.iter().any(|it| it.is_released) {
            self.disown_fields(target).await?;
        }
        Ok(())
    }

    /// Takes the host's patches out of the object's managedFields. Otherwise whoever applies a released field next
    /// would get a conflict. The host does not need that entry, since it knows a patch's fields from its record.
    async fn disown_fields(&self, target: &Object) -> Result<(), Failed> {
        let key = &target.key;
        let resource = self.target_resource(key, &target.api_version).await?;
        let Some(resource) = resource.filter(|_| self.backend.is_real()) else {
            return Ok(());
        };
        let live = self.backend.get(&resource, key).await;
        let live = live.map_err(|error| self.failed_on_target(key, &error))?;
        let metadata = &live.unwrap_or_default()["metadata"];
        let mut entries = metadata["managedFields"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        let is_own = |it: &mut Value| it["manager"] == *self.manager && it["operation"] == "Update";
        if entries.extract_if(.., is_own).count() == 0 {
            return Ok(());
        }
        // The API server ignores an empty list, and takes one empty entry to mean none.
        let entries = if entries.is_empty() {
            json!([{}])
        } else {
            entries.into()
        };
        let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "managedFields": entries}});
        let reply = self
            .backend
            .patch_target(&resource, key, &self.manager, &patch)
            .await;
        self.backend
            .learn(&reply.map_err(|error| self.failed_on_target(key, &error))?);
        Ok(())
    }

    /// Fails unless the other records for the object are as the plan saw them. Another controller may have written
    /// one, and the watch may not have shown that yet.
    async fn confirm_peers(&self, key: &ObjectKey, seen: &[Object]) -> Result<(), Failed> {
        let mut live = self.list_records(key).await?;
        live.retain(|it| it.key != *key);
        let was_seen = |it: &Object| {
            seen.iter()
                .any(|other| (&other.key, other.version) == (&it.key, it.version))
        };
        match live.len() == seen.len() && live.iter().all(was_seen) {
            true => Ok(()),
            false => Err(self.mark_stale(key)),
        }
    }

    async fn list_records(&self, key: &ObjectKey) -> Result<Vec<Object>, Failed> {
        let listed = self.backend.patches_like(key).await;
        listed.map_err(|error| self.failed(key, "compared with other patches", &error))
    }

    /// Has a dry run show what the API server makes of each value, so that the host knows it again in the object.
    async fn note_stored_values(
        &self,
        target: &Object,
        patched: &Value,
        fields: &mut [PatchedField],
    ) -> Result<(), Failed> {
        let (key, before) = (&target.key, target.value());
        for (resource, patch) in self.patches_for(target, patched).await? {
            let reply = self
                .backend
                .try_patch(&resource, key, &self.manager, Patch::Merge(&patch));
            let after = reply
                .await
                .map_err(|error| self.failed_on_target(key, &error))?;
            let is_in_patch = |field: &&mut PatchedField| {
                let path = &field.path;
                !field.is_released
                    && path.get(&before) != path.get(patched)
                    && path.field_at(0).is_some_and(|it| patch.get(it).is_some())
            };
            for field in fields.iter_mut().filter(is_in_patch) {
                field.stored = field.path.get(&after).clone();
                if field.stored.is_null() && !holds(&Value::Null, &field.value) {
                    let message =
                        format!("{key} does not store {}; check its spelling", field.path);
                    return Err(self.fail_with(Problem::stalled(reason::APPLY_FAILED, message)));
                }
            }
        }
        Ok(())
    }

    async fn spec_for(&self, target: &Object, fields: &[PatchedField]) -> Result<Value, Failed> {
        let json = json!(fields).to_string();
        let fields = match target.key.kind.is_secret() {
            true => self.seal(json).await?,
            false => Private::plain(json),
        };
        Ok(json!(PatchSpec {
            api_version: target.api_version.to_string(),
            kind: target.key.kind.kind.to_string(),
            namespace: target.key.namespace.to_string(),
            name: target.key.name.to_string(),
            uid: target.uid.to_string(),
            fields,
        }))
    }

    /// Makes the object into `patched`, if it is still as it was `seen`.
    pub async fn write_fields(&self, seen: &Object, patched: &Value) -> Result<(), Failed> {
        let _permit = self.write_permit().await;
        let mut version = seen.version;
        for (resource, mut patch) in self.patches_for(seen, patched).await? {
            patch["metadata"]["resourceVersion"] = version.to_string().into();
            let reply = self
                .backend
                .patch_target(&resource, &seen.key, &self.manager, &patch);
            let reply = reply
                .await
                .map_err(|error| self.failed_on_target(&seen.key, &error))?;
            self.backend.learn(&reply);
            if std::mem::replace(&mut version, reply.version) != reply.version {
                self.written
                    .lock()
                    .changed
                    .push((seen.key.clone(), Some(version)));
            }
        }
        Ok(())
    }

    /// The merge patches that make the object into `patched`. Its status may need one of its own.
    async fn patches_for(
        &self,
        seen: &Object,
        patched: &Value,
    ) -> Result<Vec<(Resource, Value)>, Failed> {
        let resource = self.target_resource(&seen.key, &seen.api_version).await?;
        let resource = resource.ok_or_else(|| self.mark_stale(&seen.key))?;
        let mut body = merge_patch(&seen.value(), patched);
        let status = (body.as_object_mut().filter(|_| resource.has_status))
            .and_then(|it| it.remove("status"));
        let status = status.map(|status| (resource.status(), json!({"status": status})));
        let patches = [(resource, body)].into_iter().chain(status);
        let conditional = patches
            .filter(|it| it.1 != json!({}))
            .map(|(resource, mut patch)| {
                patch["metadata"]["resourceVersion"] = seen.version.to_string().into();
                (resource, patch)
            });
        Ok(conditional.collect())
    }

    async fn target_resource(
        &self,
        key: &ObjectKey,
        api_version: &str,
    ) -> Result<Option<Resource>, Failed> {
        let found = self.backend.target_resource(key, api_version).await;
        found.map_err(|error| self.failed(key, "patched", &error))
    }

    fn failed_on_target(&self, key: &ObjectKey, error: &ApiError) -> Failed {
        match error.is_not_found() {
            true => self.mark_stale(key),
            false => self.failed(key, "patched", error),
        }
    }

    /// Gives up every field of a patch. Returns the record as it is afterwards.
    pub(super) async fn release_patch(&self, record: &Object) -> Result<Object, Failed> {
        let key = &record.key;
        let fail = |problem| self.fail_to_undo(key, problem);
        let outside = self.backend.endpoints().outside();
        let spec: PatchSpec = record::spec_of(record).map_err(fail)?;
        let fields = PatchedField::all_in(record, &spec.uid, outside).map_err(fail)?;
        if fields.iter().all(|it| it.on_release == OnRelease::Keep) {
            return Ok(record.clone());
        }
        let Some(target) = self.read_target(key, &spec).await? else {
            return Ok(record.clone());
        };
        // The first stage marks the fields as released, and does not depend on other patches.
        let mut state =
            PatchState::new(key, Some(record), &target, Vec::new(), outside).map_err(fail)?;
        let mut record = record.clone();
        if state.mark_released() {
            let marks = record.marks.clone().ok_or(Failed)?;
            let spec = self.spec_for(&target, &state.fields).await?;
            record = self.store_record(key, &marks, spec, Some(&record)).await?;
        }
        let records = self.list_records(key).await?;
        let state = PatchState::new(key, Some(&record), &target, records, outside).map_err(fail)?;
        self.write_fields(&target, &state.advance(&[]).1).await?;
        self.disown_fields(&target).await?;
        Ok(record)
    }

    async fn read_target(
        &self,
        record: &ObjectKey,
        spec: &PatchSpec,
    ) -> Result<Option<Object>, Failed> {
        let key = spec.target();
        let Some(resource) = self.target_resource(&key, &spec.api_version).await? else {
            return Ok(None);
        };
        match self.backend.get_target(&resource, &key).await {
            Ok(live) => Ok(live.filter(|it| *it.uid == spec.uid)),
            Err(error) => Err(self.fail_to_undo(
                record,
                Problem {
                    stalled: error.lacks_rights(),
                    ..Problem::waiting(
                        reason::APPLY_FAILED,
                        format!("{key} cannot be read: {error}"),
                    )
                },
            )),
        }
    }
}
