//! Asks the API server, by dry runs, what an object would look like once it has been adopted. Comparing
//! it with the plugin's manifest would miss the fields that are removed, and the defaults that return.

use oarlock_core::{
    children::{Claim, Step, hand_over::HandOver},
    model::{Object, Problem, fields, marks, reason},
};
use oarlock_engine::Effect;
use oarlock_kube::{Api, ApiError, Patch};
use serde_json::{Value, json};

use crate::operator::{
    live::Live,
    reconciler::claim::{applied_entry, dry_run_apply},
};

/// Sets each adoption's `before` and `after` to the whole object. If a dry run fails for good, the host
/// would fail too, so that becomes the effect's failure. Any other error is returned beside the effect.
pub async fn predict(api: &Api, live: &Live, mut effect: Effect) -> (Effect, Option<String>) {
    let mut fault = None;
    for change in &mut effect.changes {
        let (Some(step), Some(seen)) = (change.step.take(), &change.live) else {
            continue;
        };
        match adopted(api, live, &step, seen).await {
            Ok(Some(mut after)) => {
                if let Some(others) = live.grant.take_over.finalizers_without_old(seen) {
                    after["metadata"]["finalizers"] = json!(others);
                }
                change.before = Some(seen.value());
                change.after = Some(after);
            }
            Ok(None) => {}
            Err(error) if error.is_permanent() => {
                let mut message = format!("{} cannot be changed in place: {error}", seen.key);
                effect.mask.text(&mut message);
                let failure = Problem::stalled(reason::APPLY_FAILED, message);
                effect.failure.get_or_insert(failure);
            }
            Err(error) => fault = Some(format!("{} cannot be tried: {error}", seen.key)),
        }
    }
    (effect, fault)
}

/// The object after the step's claim and apply, or `None` if no dry run can show that.
async fn adopted(
    api: &Api,
    live: &Live,
    step: &Step,
    seen: &Object,
) -> Result<Option<Value>, ApiError> {
    if step.write.is_none() {
        return Ok(Some(seen.value()));
    }
    let Some(resource) = api.find(&seen.api_version, &seen.key.kind.kind).await? else {
        return Ok(None);
    };
    let manager = marks::field_manager(live.controller.name());
    let Some(applied) = dry_run_apply(api, &resource, step, seen, &manager)
        .await
        .transpose()?
    else {
        return Ok(None);
    };

    // An adoption that waits for other children has no claim yet.
    let claim = step.claim.unwrap_or(Claim::Adopt);
    let Some(ours) = applied_entry(&applied, &manager).filter(|_| claim != Claim::Mark) else {
        return Ok(Some(applied));
    };
    let before = api.get(&resource, &seen.key).await?.unwrap_or_default();
    let entries = &before["metadata"]["managedFields"];
    let hand_over = HandOver::new(entries, ours.clone(), claim, &live.grant.take_over);

    let mut kept = ours["fieldsV1"].clone();
    for other in &hand_over.others {
        fields::add(&mut kept, &other["fieldsV1"]);
    }
    // The host keeps a live count that the plugin does not set, unless it is 0.
    if resource.has_scale && before["spec"]["replicas"] != 0 {
        fields::add(&mut kept, &json!({"f:spec": {"f:replicas": {}}}));
    }
    let mut pruned = applied.clone();
    fields::prune(&mut pruned, &hand_over.ours["fieldsV1"], &kept);
    if pruned == applied {
        return Ok(Some(applied));
    }

    // Most of the removed fields are defaults, which the API server puts back.
    let replace = json!([{"op": "replace", "path": "", "value": pruned}]);
    let patch = Patch::DryJson(&replace);
    api.patch(&resource, &seen.key, &manager, patch)
        .await
        .map(Some)
}
