//! Builds the body of a child's server-side apply. This is its manifest, adjusted so that the apply
//! does not undo legitimate changes by others, such as admission webhooks and autoscalers.
//!
//! Throughout this file, `applied` is the managedFields set that the host owns at that place in the
//! object; see [`crate::model::fields`].

use serde_json::Value;

use super::{Step, content::ContentChange, manifest::NOT_BODY, once, sharing};
use crate::model::{GroupKind, Object, fields, fields::items, marks};

impl Step {
    /// The object to apply, or `None` for a kept child. `existing` is the latest version of the
    /// child. `is_scalable` says that its kind has the scale subresource.
    pub fn payload(&self, existing: Option<&Object>, is_scalable: bool) -> Option<Value> {
        let Some(object) = existing else {
            return self.manifest_to_send();
        };
        let applied = object.applied_fields();
        let live = object.value();
        let mut payload = self.without_others_values(&applied, &live)?;

        if let Some(content) = self.content.filter(|content| content.keeps_body()) {
            // An ownership patch in this reconcile may have given drifted fields back to the host, so use the
            // field set from before that.
            let applied_before_patch = self
                .existing
                .as_ref()
                .map(|before| before.applied_fields())
                .unwrap_or_default();
            let live_values = LiveValues {
                extra_fields: content.mutation_waits,
                is_built_in: self.key.kind.is_built_in(),
            };
            live_values.body(&applied_before_patch, &mut payload, &live);
            if !sharing::enforces_lists(&self.key.kind) && self.ownership_patch.is_none() {
                sharing::keep_appended(&applied, &mut payload, &live);
            }
            if content.change == ContentChange::None {
                live_values.metadata(&applied_before_patch, &mut payload, &live);
            }
        }

        if is_scalable {
            keep_replicas(&applied, &mut payload, &live);
        }
        Some(payload)
    }

    /// Whether anyone has changed a field that the plugin sets since the host applied it.
    pub(super) fn has_drifted(&self, object: &Object) -> bool {
        if object.was_edited() {
            return true;
        }
        let Some(manifest) = self
            .manifest
            .as_ref()
            .filter(|_| !object.is_as_applied(&self.ignored))
        else {
            return false;
        };
        let applied = object.applied_fields();
        let live = object.value();
        let covers = |manifest: &Value| fields::covers(&applied, manifest, &live);
        // The child has drifted if the host no longer owns every field of the manifest, apart from those that are
        // left to others. The first test is enough for nearly every child, and avoids the copy that the second makes.
        !covers(manifest)
            && !self
                .without_others_values(&applied, &live)
                .is_some_and(|manifest| covers(&manifest))
    }

    /// Whether admission removed a field when the child was written. An apply would put it back.
    pub(super) fn was_trimmed(&self, object: &Object) -> bool {
        let live = object.value();
        self.without_others_values(&object.applied_fields(), &live)
            .is_some_and(|manifest| lacks(&live, &manifest))
    }

    /// A copy of the manifest, without a Job's time to live if that is being withheld.
    fn manifest_to_send(&self) -> Option<Value> {
        let mut manifest = self.manifest.clone()?;
        if self.withholds_ttl
            && let Some(spec) = manifest["spec"].as_object_mut()
        {
            spec.remove(once::TTL);
        }
        Some(manifest)
    }

    /// The manifest to send, without the ignored fields and the empty values that someone else has filled in.
    fn without_others_values(&self, applied: &Value, live: &Value) -> Option<Value> {
        let mut manifest = self.manifest_to_send()?;
        if !grants_access(&self.key.kind, &manifest) {
            omit_filled_blanks(applied, &mut manifest, live);
        }
        for pointer in &self.ignored {
            sharing::ignore(pointer, applied, &mut manifest, live);
        }
        Some(manifest)
    }
}

/// Whether the object controls access. An empty value in such an object has a meaning of its own,
/// so it is enforced and not left for others to fill in.
fn grants_access(kind: &GroupKind, manifest: &Value) -> bool {
    let is_rbac =
        *kind.group == *"rbac.authorization.k8s.io" && manifest["aggregationRule"].is_null();
    is_rbac || kind.kind.ends_with("NetworkPolicy")
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    }
}

/// Leaves out each empty value that someone else has filled, such as a webhook's `caBundle`.
fn omit_filled_blanks(applied: &Value, wanted: &mut Value, live: &Value) {
    match wanted {
        Value::Object(fields) => fields.retain(|name, value| {
            let applied = &applied[format!("f:{name}")];
            if applied.is_null() && name != "metadata" {
                let can_omit = omit_or_copy_filled(value, &live[name]);
                return !can_omit;
            }
            // The host owns a leaf as a whole, so omitting a key from it would remove that key.
            if !fields::is_leaf(applied) {
                omit_filled_blanks(applied, value, &live[name]);
            }
            true
        }),
        Value::Array(wanted) => {
            for (id, applied) in fields::list_items(applied) {
                if let Some(index) = id.position_in(wanted.iter()) {
                    omit_filled_blanks(applied, &mut wanted[index], id.find(live));
                }
            }
        }
        _ => {}
    }
}

/// Handles a `wanted` value of which the host owns no part. It copies into `wanted` what others have filled in,
/// because the value may be atomic and the apply would then replace it whole. Returns true if the value can be left
/// out instead: either it has only blanks that others have filled, or filling them makes it equal to `live`.
fn omit_or_copy_filled(wanted: &mut Value, live: &Value) -> bool {
    if is_filled(wanted, live) {
        return true;
    }
    let unfilled = wanted.clone();
    copy_filled(wanted, live);
    *wanted != unfilled && wanted == live
}

/// Whether `wanted` holds only empty values, and `live` has a non-empty value for each.
fn is_filled(wanted: &Value, live: &Value) -> bool {
    match wanted.as_object().filter(|fields| !fields.is_empty()) {
        Some(fields) => fields
            .iter()
            .all(|(name, wanted)| is_filled(wanted, &live[name])),
        None => is_empty(wanted) && !is_empty(live),
    }
}

/// Replaces each empty value in `wanted` with the non-empty one that `live` has in its place.
fn copy_filled(wanted: &mut Value, live: &Value) {
    match wanted {
        _ if is_empty(wanted) && !is_empty(live) => *wanted = live.clone(),
        Value::Object(fields) => {
            for (name, value) in fields {
                copy_filled(value, &live[name]);
            }
        }
        Value::Array(wanted) => {
            for (wanted, live) in wanted.iter_mut().zip(items(live)) {
                let mut filled = wanted.clone();
                copy_filled(&mut filled, live);
                // If the values disagree, the live list has a different item at this index.
                if fields::holds(live, &filled) {
                    *wanted = filled;
                }
            }
        }
        _ => {}
    }
}

/// Puts the live values of the host's fields into a payload.
///
/// A field that the host still owns has not drifted. If its value differs from the manifest's,
/// admission has rewritten it, and sending the manifest's value again could restart a Pod or be
/// refused.
#[derive(Clone, Copy)]
struct LiveValues {
    /// Whether to also keep the host's fields that the manifest lacks. An earlier mutation added
    /// them.
    extra_fields: bool,
    is_built_in: bool,
}

impl LiveValues {
    fn body(self, applied: &Value, payload: &mut Value, live: &Value) {
        for (name, applied) in
            fields::named_fields(applied).filter(|(name, _)| !NOT_BODY.contains(name))
        {
            self.field(applied, payload, name, live);
        }
    }

    fn metadata(self, applied: &Value, payload: &mut Value, live: &Value) {
        let live_values = Self {
            extra_fields: false,
            ..self
        };
        for part in ["labels", "annotations"] {
            let Some(entries) = payload["metadata"].get_mut(part) else {
                continue;
            };
            for (key, applied) in fields::named_fields(&applied["f:metadata"][format!("f:{part}")])
            {
                if !marks::is_reserved(key) {
                    live_values.field(applied, entries, key, &live["metadata"][part]);
                }
            }
        }
    }

    fn field(self, applied: &Value, parent: &mut Value, name: &str, live_parent: &Value) {
        let live = &live_parent[name];
        if !live.is_null() && (self.extra_fields || parent.get(name).is_some()) {
            self.value(applied, &mut parent[name], live);
        }
    }

    fn value(self, applied: &Value, wanted: &mut Value, live: &Value) {
        if fields::is_leaf(applied) {
            // A leaf is not always atomic. A map that was sent empty is a leaf too, and so is a
            // free-form map that has lost all of the host's keys. So the only maps that are copied
            // whole are the non-empty ones of built-in kinds.
            if !wanted.is_object() || (self.is_built_in && !is_empty(wanted)) {
                *wanted = live.clone();
            }
        } else if live.is_array() {
            self.items(applied, wanted, live);
        } else if wanted.is_object() || wanted.is_null() {
            for (name, applied) in fields::named_fields(applied) {
                self.field(applied, wanted, name, live);
            }
        }
    }

    fn items(self, applied: &Value, wanted: &mut Value, live: &Value) {
        // Each item is paired with its index in the live list, or `usize::MAX` if it has none.
        let mut kept: Vec<_> = items(wanted)
            .map(|item| (usize::MAX, item.clone()))
            .collect();
        let mut has_extra = false;
        for (id, applied) in fields::list_items(applied) {
            let Some((place, live)) = items(live).enumerate().find(|(_, item)| id.is_of(item))
            else {
                continue;
            };
            if let Some(index) = id.position_in(items(wanted)) {
                kept[index].0 = place;
                if !fields::is_leaf(applied) {
                    self.value(applied, &mut kept[index].1, live);
                }
            } else if self.extra_fields {
                let mut item = Value::Null;
                self.value(applied, &mut item, live);
                kept.push((place, item));
                has_extra = true;
            }
        }

        if has_extra {
            kept.sort_by_key(|(place, _)| *place);
        }
        *wanted = kept.into_iter().map(|(_, item)| item).collect();
    }
}

/// An apply resets a field that it no longer sets, so a plugin that hands `replicas` over to an
/// autoscaler would scale its workload to 1. The host therefore keeps sending the live count until
/// someone else sets one. It does not keep a count of 0, because an autoscaler never scales a
/// workload up from 0.
fn keep_replicas(applied: &Value, payload: &mut Value, live: &Value) {
    let count = &live["spec"]["replicas"];
    let is_dropped = payload["spec"].is_object() && payload["spec"]["replicas"].is_null();
    if is_dropped && !applied["f:spec"]["f:replicas"].is_null() && count.as_i64() > Some(0) {
        payload["spec"]["replicas"] = count.clone();
    }
}

/// Whether `live` lacks a field or a list item of `wanted`. Zero values, which the API server
/// omits, do not count.
fn lacks(live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => fields
            .iter()
            .any(|(name, wanted)| lacks(&live[name], wanted)),
        // Admission may have added items, so each is looked for in the whole list.
        Value::Array(wanted) => wanted
            .iter()
            .any(|wanted| items(live).all(|live| lacks(live, wanted))),
        _ => live.is_null() && !fields::holds(live, wanted),
    }
}
