//! A delegated controller takes its module, its config and its approvals from a team's WasmRollout.
//!
//! The host records the WasmRollout in the WasmController's status as a [`TeamRequest`], and [`apply`] lays that over the
//! spec wherever a WasmController is parsed. So all other code sees an ordinary controller, and the controller serves on
//! whatever becomes of the WasmRollout. The WasmController's own spec is the *ceiling*, which no request can pass.

mod ceiling;
#[cfg(test)]
mod tests;

use serde_json::{Map, Value, json};

pub use self::ceiling::{has_keys, signed_source, source_in};
use crate::{
    api::{
        Approval, ControllerStatus, TeamRequest, TeamSpec, TeamStatus, WasmController,
        check_config_size,
    },
    model::{Digest, Object, Problem, StoredController, marks, reason},
};

pub const ROLLOUT_KIND: &str = "WasmRollout";
pub const PREVIEW_KIND: &str = "WasmPreview";
/// The reason of a WasmRollout that passes the ceiling.
pub const REFUSED: &str = "NotAllowed";

/// The annotations that come from the WasmRollout alone.
const ANNOTATIONS: [&str; 2] = [marks::APPROVE, marks::UNFOLLOWED];
/// No such annotation is longer, unless it is meant to fill the WasmController's status.
const LONGEST_ANNOTATION: usize = 32 << 10;
/// For all of the spec but its config. The status repeats the source for each revision.
const LARGEST_REST: usize = 24 << 10;

impl TeamRequest {
    /// The record of this WasmRollout. `own_plugin` is the WasmController's `spec.plugin`, and `last` is the record before.
    pub fn of(rollout: &Object, own_plugin: &Value, last: Option<&Self>) -> Self {
        let mut spec = rollout
            .field("/spec")
            .as_object()
            .cloned()
            .unwrap_or_default();
        let config = spec.get("config").and_then(Value::as_object);
        let fault = match check_config_size(config.unwrap_or(&Map::new()), [].into_iter()) {
            Err(error) => error.to_string(),
            Ok(())
                if json!([spec.get("plugin"), spec.get("rollout")])
                    .to_string()
                    .len()
                    > LARGEST_REST =>
            {
                "spec.plugin and spec.rollout are larger than 24 KiB".into()
            }
            Ok(()) => String::new(),
        };
        if !fault.is_empty() {
            spec.clear();
        }
        let annotation = |key: &str| {
            let value = rollout.annotation(key)?;
            (value.len() <= LONGEST_ANNOTATION).then(|| (key.to_owned(), value))
        };
        let namespace = rollout.key.namespace.to_string();
        let is_same =
            |it: &Self| (&it.spec, &it.fault, &it.namespace) == (&spec, &fault, &namespace);
        Self {
            uid: rollout.uid.to_string(),
            start: Digest::of(own_plugin.to_string()).short(),
            generation: rollout.generation.unwrap_or_default(),
            changes: last.map_or(1, |it| it.changes + i64::from(!is_same(it))),
            annotations: ANNOTATIONS.into_iter().filter_map(annotation).collect(),
            namespace,
            spec,
            fault,
        }
    }

    /// Whether the WasmController's own `spec.plugin` was this when the record was made.
    pub fn starts_from(&self, own_plugin: &Value) -> bool {
        self.start == Digest::of(own_plugin.to_string()).short()
    }

    pub fn is_about(&self, rollout: &Object) -> bool {
        *self.uid == *rollout.uid && Some(self.generation) == rollout.generation
    }
}

/// Lays the request in the status over the spec of a delegated controller. After an error the spec names no module that
/// should be loaded: the error waits if there is no request yet, and is stalled if the request is refused.
pub fn apply(controller: &mut WasmController, object: &Object) -> Result<(), Problem> {
    let Some(team) = controller.spec.delegate.clone() else {
        // Someone has ended the delegation and has named no new module, so the spec may be long out of date.
        let last = controller
            .status
            .as_ref()
            .and_then(|it| it.delegated.as_ref());
        if last.is_some_and(|it| it.starts_from(&object.field("/spec/plugin"))) {
            controller.spec.rollout.approval = Approval::Manual;
        }
        return Ok(());
    };
    let annotations = controller.metadata.annotations.get_or_insert_default();
    annotations.retain(|key, _| !ANNOTATIONS.contains(&key.as_str()));

    let status = controller.status.as_ref();
    let request = status.and_then(|it| it.delegated.clone());
    let Some(request) = request.filter(|it| it.namespace == team.namespace) else {
        let message = format!("its WasmRollout in {} is being read", team.namespace);
        return Err(Problem::waiting(reason::LOADING, message));
    };
    annotations.extend(request.annotations.clone());
    // Whatever is worked out for one generation of the spec must be worked out again for another request.
    if let Some(generation) = &mut controller.metadata.generation {
        *generation += request.changes << 32;
    }

    overlay(controller, request).map_err(|cause| {
        controller.spec.plugin = Default::default();
        Problem::stalled(
            REFUSED,
            format!("the WasmRollout in {} is refused: {cause}", team.namespace),
        )
    })
}

fn overlay(controller: &mut WasmController, request: TeamRequest) -> Result<(), String> {
    if !request.fault.is_empty() {
        return Err(request.fault);
    }
    let asked: TeamSpec = serde_path_to_error::deserialize(Value::from(request.spec))
        .map_err(|error| format!("spec.{error}"))?;
    let spec = &mut controller.spec;
    spec.config = asked.config;
    spec.rollout = ceiling::tightened(&spec.rollout, asked.rollout)?;
    if let Some(source) = asked.plugin {
        let no_status = ControllerStatus::default();
        let status = controller.status.as_ref().unwrap_or(&no_status);
        spec.plugin = ceiling::source(&spec.plugin, status, source, &request.namespace)?;
    }
    Ok(())
}

/// The status for a controller's WasmRollout. It counts as observed only once the controller's own status is about it.
pub fn status_for(rollout: &Object, controller: &StoredController) -> TeamStatus {
    let mut status = controller.status.clone();
    let request = status.delegated.take();
    let is_observed = status.observed_generation == controller.object.generation
        && request.is_some_and(|it| it.is_about(rollout));
    status.observed_generation = rollout.generation.filter(|_| is_observed);
    for condition in &mut status.conditions {
        condition.observed_generation = Some(status.observed_generation.unwrap_or(0));
    }

    let mut ceiling = controller
        .object
        .field("/spec")
        .as_object()
        .cloned()
        .unwrap_or_default();
    ceiling.remove("config");
    let endpoints = ceiling.get_mut("endpoints").and_then(Value::as_array_mut);
    for endpoint in endpoints
        .into_iter()
        .flatten()
        .filter_map(Value::as_object_mut)
    {
        endpoint.retain(|field, _| !["auth", "caBundle"].contains(&field.as_str()));
    }
    TeamStatus {
        controller: status,
        ceiling,
        shard: controller.object.label(marks::SHARD).map(Into::into),
    }
}

/// The JSON of the WasmController that a WasmRollout's status describes, with the WasmRollout's own metadata. A team's
/// commands parse this, since they cannot read the real one.
pub(crate) fn controller_of(rollout: &Object) -> Value {
    let mut value = rollout.value();
    let status = value["status"].take();
    value["kind"] = "WasmController".into();
    value["spec"] = status["ceiling"].clone();
    if status["shard"].is_string() {
        value["metadata"]["labels"][marks::SHARD] = status["shard"].clone();
    }
    value["status"] = status;
    value["status"]["delegated"] = json!(TeamRequest::of(rollout, &Value::Null, None));
    value
}
