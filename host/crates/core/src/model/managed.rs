//! A WasmController or a WasmPolicy as it is stored in a cluster. This is where their JSON becomes types, and where
//! an earlier format is [migrated](crate::migration).

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Object, Problem, marks, reason};
use crate::{
    api::{
        AppliesTo, Condition, ControllerStatus, Delegate, Holds, Phase, PluginSource, PolicyStatus,
        RevisionRecord, WasmController, WasmPolicy,
    },
    children::{status, status::obstacle_in},
    delegation,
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
    /// For a delegated controller: why its spec names no module to load. See [`delegation::apply`].
    pub refusal: Option<Problem>,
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
    mut value: Value,
) -> Result<(Result<R, Problem>, S), Problem> {
    let status: Option<S> = serde_path_to_error::deserialize(value["status"].take()).map_err(|error| {
        let message = format!("its status cannot be read, so nothing moves on; has a later release written it? {error}");
        Problem::stalled("InvalidStatus", message)
    })?;
    let resource = serde_path_to_error::deserialize(value)
        .map_err(|error| Problem::stalled("InvalidSpec", error.to_string()));
    Ok((resource, status.unwrap_or_default()))
}

impl StoredController {
    /// Takes a WasmController, or a WasmRollout that describes one. Fails only if the status cannot be read.
    pub fn parse(object: &Object) -> Result<Self, Problem> {
        let is_rollout = *object.key.kind.kind == *delegation::ROLLOUT_KIND;
        let value = if is_rollout {
            delegation::controller_of(object)
        } else {
            object.value()
        };
        let is_unknown = is_rollout && value["spec"].is_null();
        let (mut resource, mut status) = parse::<WasmController, ControllerStatus>(value)?;
        if is_unknown {
            resource = Err(Problem::stalled(
                "NotDelegated",
                "no controller of this name is delegated to its namespace",
            ));
        }
        migration::resources::of_controller(&mut status);
        let mut refusal = None;
        if let Ok(controller) = &mut resource {
            controller.status = Some(status.clone());
            if object.has_unchosen_steps && !is_rollout {
                migration::resources::drop_unchosen_steps(&mut controller.spec);
            }
            refusal = delegation::apply(controller, object).err();
        }
        Ok(Self {
            object: object.clone(),
            resource,
            status,
            refusal,
        })
    }

    /// `spec.delegate`, even if another field of the spec is invalid.
    pub fn delegate(&self) -> Option<Delegate> {
        match &self.resource {
            Ok(controller) => controller.spec.delegate.clone(),
            Err(_) => spec_field(&self.object, "delegate"),
        }
    }

    /// The digest of a WasmController's current module. It is much cheaper than [`Self::parse`].
    pub fn current_module_of(object: &Object) -> Option<String> {
        serde_json::from_value(object.field("/status/current/sha256")).ok()
    }
}

impl StoredPolicy {
    /// Fails only if the status cannot be read.
    pub fn parse(object: &Object) -> Result<Self, Problem> {
        let (resource, mut status) = parse::<WasmPolicy, PolicyStatus>(object.value())?;
        let mut resource = resource.and_then(checked);
        migration::resources::of_policy(&mut status);
        if let Ok(policy) = &mut resource {
            policy.status = Some(status.clone());
        }
        Ok(Self {
            refusal: None,
            object: object.clone(),
            resource,
            status,
        })
    }

    /// The policy without its status, which need not be readable.
    pub fn parse_spec(object: &Object) -> Result<WasmPolicy, Problem> {
        parse::<WasmPolicy, Value>(object.value())?
            .0
            .and_then(checked)
    }
}

impl StoredController {
    /// See [`Managed::unfollowed`].
    pub fn unfollowed(&self) -> Option<String> {
        let controller = self.resource.as_ref().ok()?;
        unfollowed(
            &controller.metadata,
            &controller.spec.plugin,
            &controller.name_in_commands(),
        )
    }
}

impl StoredPolicy {
    /// See [`Managed::unfollowed`].
    pub fn unfollowed(&self) -> Option<String> {
        let policy = self.resource.as_ref().ok()?;
        unfollowed(
            &policy.metadata,
            &policy.spec.plugin,
            &format!("policy/{}", policy.name()),
        )
    }
}

fn unfollowed(metadata: &ObjectMeta, source: &PluginSource, name: &str) -> Option<String> {
    let annotation = metadata
        .annotations
        .as_ref()?
        .get(marks::UNFOLLOWED)
        .filter(|_| !source.is_polled())?;
    let followed: PluginSource = serde_json::from_str(annotation).unwrap_or_default();
    let polled = followed.artifacts().find(|it| it.polled_every().is_some());
    Some(format!(
        "{} is no longer followed since an undo; `oarlock rollout follow {name}` follows it again",
        polled.map_or("its tag", |it| &it.image)
    ))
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
            Self::Controller(stored) => match &stored.resource {
                Ok(controller) => controller
                    .metadata
                    .labels
                    .as_ref()?
                    .get(marks::SHARD)
                    .map(String::as_str),
                Err(_) => stored.object.label(marks::SHARD),
            },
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

    /// Every source that the spec or the status names. A delegated controller's own `spec.plugin` is among them.
    pub fn sources(&self) -> Vec<PluginSource> {
        let recorded = self.records().into_iter().map(|it| it.plugin.clone());
        recorded
            .chain(self.plugin())
            .chain(self.written_plugin())
            .collect()
    }

    /// `spec.plugin` as this very object has it, whatever a team asks for.
    pub fn written_plugin(&self) -> Option<PluginSource> {
        spec_field(self.object(), "plugin")
    }

    /// `spec.config`, even if another field of the spec is invalid.
    pub fn config(&self) -> Map<String, Value> {
        match self.controller() {
            Some(controller) => controller.spec.config.clone(),
            None => spec_field(self.object(), "config").unwrap_or_default(),
        }
    }

    /// The namespace of the team that it is delegated to.
    pub fn team(&self) -> Option<&str> {
        Some(&self.controller()?.spec.delegate.as_ref()?.namespace)
    }

    /// Says that `rollout undo` has ended the following of a tag, if it has.
    pub fn unfollowed(&self) -> Option<String> {
        match self {
            Self::Controller(stored) => stored.unfollowed(),
            Self::Policy(stored) => stored.unfollowed(),
        }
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

    /// The latest revision that the host has found for the spec's source, if the status records it. A team's revision that is
    /// held for the lack of a grant is not recorded.
    pub fn record_of_spec(&self) -> Option<&RevisionRecord> {
        let is_recorded = self
            .obstacle()
            .is_none_or(|it| it.reason != reason::NOT_GRANTED);
        let latest = self.candidate().or(self.current());
        latest.filter(|it| is_recorded && Some(&it.plugin) == self.plugin().as_ref())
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
