//! A WasmController or a WasmPolicy as it is stored in a cluster. This is where their JSON becomes types, and where
//! an earlier format is [migrated](crate::migration).

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Object, Problem, marks};
use crate::{
    api::{
        AppliesTo, Condition, ControllerStatus, Holds, Phase, PluginSource, PolicyStatus,
        RevisionRecord, WasmController, WasmPolicy,
    },
    children::{status, status::obstacle_in},
    guest::PluginType,
    migration,
    rollout::history,
};

/// One of the two kinds of resource that run a plugin.
#[derive(Clone)]
pub enum Managed {
    Controller(Box<StoredController>),
    Policy(Box<StoredPolicy>),
}

/// A resource of the type `R`, whose status has the type `S`.
#[derive(Clone)]
pub struct Stored<R, S> {
    pub object: Object,
    /// The whole resource, or what is wrong with its spec. The API server does not catch every such fault.
    pub resource: Result<R, Problem>,
    /// In today's format. A resource that has no status yet gets an empty one.
    pub status: S,
}

pub type StoredController = Stored<WasmController, ControllerStatus>;
pub type StoredPolicy = Stored<WasmPolicy, PolicyStatus>;

/// What the rollouts of a controller and of a policy have in common.
pub struct RolloutSummary<'a> {
    pub candidate: &'a RevisionRecord,
    pub phase: Phase,
    pub message: &'a str,
    /// The share of the parents that the candidate serves. A policy's is 0.
    pub percent: i64,
    /// A few of the failures, deletions or denials that the rehearsal found.
    pub samples: &'a [String],
}

/// Parses the resource without its status, and the status. Fails only if the status cannot be read.
fn parse<R: DeserializeOwned, S: DeserializeOwned + Default>(
    object: &Object,
) -> Result<(Result<R, Problem>, S), Problem> {
    let mut value = object.value();
    let status: Option<S> = serde_path_to_error::deserialize(value["status"].take()).map_err(|error| {
        let message = format!("its status cannot be read, so nothing moves on; has a later release written it? {error}");
        Problem::stalled("InvalidStatus", message)
    })?;
    let resource = serde_path_to_error::deserialize(value)
        .map_err(|error| Problem::stalled("InvalidSpec", error.to_string()));
    Ok((resource, status.unwrap_or_default()))
}

impl StoredController {
    /// Fails only if the status cannot be read.
    pub fn parse(object: &Object) -> Result<Self, Problem> {
        let (mut resource, mut status) = parse::<WasmController, ControllerStatus>(object)?;
        migration::resources::of_controller(&mut status);
        if let Ok(controller) = &mut resource {
            controller.status = Some(status.clone());
            if object.has_unchosen_steps {
                migration::resources::drop_unchosen_steps(&mut controller.spec);
            }
        }
        Ok(Self {
            object: object.clone(),
            resource,
            status,
        })
    }

    /// The digest of a WasmController's current module. It is much cheaper than [`Self::parse`].
    pub fn current_module_of(object: &Object) -> Option<String> {
        serde_json::from_value(object.field("/status/current/sha256")).ok()
    }
}

impl StoredPolicy {
    /// Fails only if the status cannot be read.
    pub fn parse(object: &Object) -> Result<Self, Problem> {
        let (resource, mut status) = parse::<WasmPolicy, PolicyStatus>(object)?;
        let mut resource = resource.and_then(checked);
        migration::resources::of_policy(&mut status);
        if let Ok(policy) = &mut resource {
            policy.status = Some(status.clone());
        }
        Ok(Self {
            object: object.clone(),
            resource,
            status,
        })
    }

    /// The policy without its status, which need not be readable.
    pub fn parse_spec(object: &Object) -> Result<WasmPolicy, Problem> {
        parse::<WasmPolicy, Value>(object)?.0.and_then(checked)
    }
}

fn checked(policy: WasmPolicy) -> Result<WasmPolicy, Problem> {
    let fault = |cause| Problem::stalled("InvalidSpec", cause);
    policy.spec.check_for_cluster().map_err(fault)?;
    Ok(policy)
}

impl<R, S> Stored<R, S> {
    /// `spec.serviceAccountName`, even if another field of the spec is invalid.
    pub fn service_account_name(&self) -> Option<String> {
        spec_field(&self.object, "serviceAccountName")
    }
}

fn spec_field<T: DeserializeOwned>(object: &Object, name: &str) -> Option<T> {
    serde_json::from_value(object.field(&format!("/spec/{name}"))).ok()
}

/// Reads a field that both kinds of `Stored` have.
macro_rules! either {
    ($managed:expr, $stored:ident => $field:expr) => {
        match $managed {
            Managed::Controller($stored) => $field,
            Managed::Policy($stored) => $field,
        }
    };
}

impl Managed {
    /// Fails only if the status cannot be read.
    pub fn parse(object: &Object) -> Result<Self, Problem> {
        Ok(match *object.key.kind.kind == *PluginType::Policy.kind() {
            true => Self::Policy(StoredPolicy::parse(object)?.into()),
            false => Self::Controller(StoredController::parse(object)?.into()),
        })
    }

    /// Like [`Self::parse`], for a caller that must show or remove the resource whatever its state. A status that cannot
    /// be read is replaced by one that only says so, and must not be stored.
    pub fn parse_for_display(object: &Object) -> anyhow::Result<Self> {
        Self::parse(object).or_else(|problem| {
            let mut value = object.value();
            value["status"] = json!({"observedGeneration": object.generation, "conditions": status::conditions(Some(&problem), "")});
            Ok(Self::parse(&Object::parse(value)?)?)
        })
    }

    pub fn plugin_type(&self) -> PluginType {
        match self {
            Self::Controller(_) => PluginType::Reconciler,
            Self::Policy(_) => PluginType::Policy,
        }
    }

    pub fn object(&self) -> &Object {
        either!(self, it => &it.object)
    }

    pub fn name(&self) -> &str {
        &self.object().key.name
    }

    /// The WasmController, if this is one and its spec is valid.
    pub fn controller(&self) -> Option<&WasmController> {
        match self {
            Self::Controller(stored) => stored.resource.as_ref().ok(),
            Self::Policy(_) => None,
        }
    }

    /// The WasmPolicy, if this is one and its spec is valid.
    pub fn policy(&self) -> Option<&WasmPolicy> {
        match self {
            Self::Controller(_) => None,
            Self::Policy(stored) => stored.resource.as_ref().ok(),
        }
    }

    /// The shard that serves it. Policies are served by the hosts that have none.
    pub fn shard(&self) -> Option<&str> {
        match self {
            Self::Controller(stored) => stored.object.label(marks::SHARD),
            Self::Policy(_) => None,
        }
    }

    /// `spec.plugin`, even if another field of the spec is invalid.
    pub fn plugin(&self) -> Option<PluginSource> {
        either!(self, it => match &it.resource {
            Ok(resource) => Some(resource.spec.plugin.clone()),
            Err(_) => spec_field(&it.object, "plugin"),
        })
    }

    /// `spec.config`, even if another field of the spec is invalid.
    pub fn config(&self) -> Map<String, Value> {
        spec_field(self.object(), "config").unwrap_or_default()
    }

    /// Whether it is a policy that applies to admission, even if another field of the spec is invalid.
    pub fn may_have_webhook(&self) -> bool {
        spec_field::<Vec<AppliesTo>>(self.object(), "appliesTo")
            .is_some_and(|it| it.contains(&AppliesTo::Admission))
    }

    pub fn is_suspended(&self) -> bool {
        self.controller().is_some_and(|it| it.spec.suspend)
    }

    /// Whether the two have the very same spec, whether or not it is valid.
    pub fn has_spec_of(&self, other: &Self) -> bool {
        self.object().field("/spec") == other.object().field("/spec")
    }

    /// Whether a host has reported on the latest spec.
    pub fn is_observed(&self) -> bool {
        either!(self, it => it.status.observed_generation == it.object.generation)
    }

    pub fn conditions(&self) -> &[Condition] {
        either!(self, it => &it.status.conditions)
    }

    /// Why it is not ready, as its conditions say.
    pub fn obstacle(&self) -> Option<Problem> {
        obstacle_in(self.conditions())
    }

    pub fn current(&self) -> Option<&RevisionRecord> {
        either!(self, it => it.status.current.as_ref())
    }

    pub fn candidate(&self) -> Option<&RevisionRecord> {
        either!(self, it => it.status.candidate.as_ref())
    }

    pub fn holds(&self) -> &Holds {
        either!(self, it => &it.status.holds)
    }

    /// The rollout of the candidate, if there is one.
    pub fn rollout(&self) -> Option<RolloutSummary<'_>> {
        let candidate = self.candidate()?;
        match self {
            Self::Controller(stored) => stored.status.rollout.as_ref().map(|it| RolloutSummary {
                candidate,
                phase: it.phase,
                message: &it.message,
                percent: it.percent,
                samples: &it.samples,
            }),
            Self::Policy(stored) => stored.status.rollout.as_ref().map(|it| RolloutSummary {
                candidate,
                phase: it.phase,
                message: &it.message,
                percent: 0,
                samples: &it.rehearsed.samples,
            }),
        }
    }

    /// Every revision that the status names. One may come twice, and those of the history may lack their config.
    pub fn records(&self) -> Vec<&RevisionRecord> {
        let mut records: Vec<_> = self.current().into_iter().chain(self.candidate()).collect();
        match self {
            Self::Controller(stored) => {
                let status = &stored.status;
                records.extend(status.previous.iter().chain(&status.crd.converter));
                records.extend(status.history.iter().map(|entry| &entry.record));
            }
            Self::Policy(stored) => {
                records.extend(stored.status.history.iter().map(|it| &it.rollout.record));
            }
        }
        records
    }

    /// The revisions that a host may have to run for it.
    pub fn records_in_use(&self) -> Vec<&RevisionRecord> {
        let mut records: Vec<_> = self.current().into_iter().chain(self.candidate()).collect();
        if let Self::Controller(stored) = self {
            records.extend(&stored.status.crd.converter);
            records.extend(history::with_parents(&stored.status));
        }
        records
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn controller(spec: Value, status: Value) -> Object {
        let metadata = json!({"name": "a", "generation": 1});
        Object::parse(json!({"apiVersion": "oarlock.dev/v1alpha1", "kind": "WasmController", "metadata": metadata, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn an_invalid_spec_hides_neither_the_status_nor_the_module() {
        let spec = json!({"plugin": {"sha256": "new"}, "parent": {"apiVersion": "v1", "kind": "Pod"}, "resyncPeriod": "soon"});
        let status = json!({"current": {"revision": "r", "sha256": "old", "plugin": {}}});
        let managed = Managed::parse(&controller(spec, status)).unwrap();
        assert!(managed.controller().is_none());
        assert_eq!(managed.current().unwrap().sha256, "old");
        assert_eq!(managed.plugin().unwrap().sha256.unwrap(), "new");
    }

    #[test]
    fn a_status_that_cannot_be_read_is_an_error_and_is_shown_as_one() {
        let spec = json!({"plugin": {}, "parent": {"apiVersion": "v1", "kind": "Pod"}});
        let object = controller(spec, json!({"rollout": {"phase": "FromTheFuture"}}));
        let problem = Managed::parse(&object).err().unwrap();
        assert!(problem.message.contains("rollout.phase"), "{problem}");

        let shown = Managed::parse_for_display(&object).unwrap();
        assert_eq!(shown.obstacle().unwrap().reason, "InvalidStatus");
        assert!(shown.controller().is_some());
    }
}
