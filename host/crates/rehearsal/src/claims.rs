//! Finds the PersistentVolumeClaims that Kubernetes deletes because of a change to a StatefulSet. They are nobody's
//! children, so no write of the host's names them.

use std::ops::Range;

use oarlock_core::model::{GroupKind, ObjectKey, fields::items};
use serde_json::Value;

use crate::play::Trace;

/// No more replicas of one StatefulSet are looked at.
const MOST_REPLICAS: usize = 1000;

/// The claims that go, under the StatefulSet's `persistentVolumeClaimRetentionPolicy`, if it is written as in `trace`.
pub fn lost_with(key: &ObjectKey, trace: &Trace) -> Vec<ObjectKey> {
    let is_live_set = key.kind.is("apps", "StatefulSet") && trace.begins_with_live();
    let Some(before) = trace.before.as_ref().filter(|_| is_live_set) else {
        return Vec::new();
    };
    let before = before.field("/spec");
    let deletes =
        |spec: &Value, when: &str| spec["persistentVolumeClaimRetentionPolicy"][when] == "Delete";
    let specs: Vec<_> = trace.versions.iter().map(|it| it.field("/spec")).collect();
    let is_lost = |ordinal: &i64| match trace.was_deleted {
        true => deletes(&before, "whenDeleted"),
        false => specs
            .iter()
            .any(|it| deletes(it, "whenScaled") && !ordinals(it).contains(ordinal)),
    };

    let kind = GroupKind::new("v1", "PersistentVolumeClaim");
    let mut claims = Vec::new();
    for ordinal in ordinals(&before).take(MOST_REPLICAS).filter(is_lost) {
        for template in items(&before["volumeClaimTemplates"]) {
            let name = template["metadata"]["name"].as_str().unwrap_or_default();
            let name = format!("{name}-{}-{ordinal}", key.name);
            claims.push(ObjectKey::new(kind.clone(), &key.namespace, &name));
        }
    }
    claims
}

fn ordinals(spec: &Value) -> Range<i64> {
    let start = spec["ordinals"]["start"].as_i64().unwrap_or(0);
    start..start.saturating_add(spec["replicas"].as_i64().unwrap_or(1))
}
