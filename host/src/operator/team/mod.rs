//! What the leader does for a delegated controller in its team's namespace: it reads the WasmRollout, copies the
//! controller's status into it, and rehearses WasmPreviews. It does all of that as the team's own service account.

mod preview;
mod previews;

use std::sync::Arc;

use oarlock_core::{
    api::{API_VERSION, Delegate, TeamRequest, TeamStatus},
    children::status,
    delegation,
    delegation::ROLLOUT_KIND,
    guest::PluginType,
    model::{
        Event, Namespaces, Object, ObjectKey, Problem, StoredController, command_for, reason, text,
    },
};
use oarlock_engine::Revision;
use oarlock_kube::{Api, ApiError, Cache, Loading, Recorder, Resource, Scope};
use oarlock_manifests::install::{Draft, beyond_grant};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::{HostContext, report::Reporter};

/// The watches on one team's namespace, for one controller.
pub struct Team {
    api: Api,
    /// The WasmRollout's.
    key: ObjectKey,
    /// Holds only that WasmRollout.
    cache: Arc<Cache>,
    recorder: Recorder,
    host_namespace: String,
    _previews: AbortOnDropHandle<()>,
}

impl Team {
    /// Starts or ends the watches, if the controller's `spec.delegate` has changed.
    pub async fn follow(
        team: &mut Option<Self>,
        host: &Arc<HostContext>,
        controller: &StoredController,
        wake: &Arc<Notify>,
    ) {
        let wanted = controller
            .delegate()
            .map(|it| it.namespace)
            .filter(|_| !controller.object.deleting);
        if let Some(former) = team.take_if(|it| wanted.as_deref() != Some(&it.key.namespace)) {
            former.report_end().await;
        }
        if let Some(namespace) = wanted.filter(|_| team.is_none()) {
            *team = Some(Self::start(
                host,
                &namespace,
                &controller.object.key.name,
                wake.clone(),
            ));
        }
    }

    fn start(host: &Arc<HostContext>, namespace: &str, name: &str, wake: Arc<Notify>) -> Self {
        let api = host
            .api
            .acting_as(&host.namespace, &Delegate::account(name));
        let key = Resource::of_teams(ROLLOUT_KIND).key(namespace, name);
        let scope = Scope {
            namespaces: Namespaces::listed(&[namespace.into()]),
            names: vec![name.into()],
            ..Scope::all(API_VERSION, ROLLOUT_KIND)
        };
        let previews = previews::serve(host.clone(), api.clone(), key.clone());
        Self {
            cache: Cache::signalling(&api, scope, move || wake.notify_one()),
            recorder: Recorder::start(host.api.clone(), "oarlock".into()),
            host_namespace: host.namespace.clone(),
            _previews: oarlock_kube::task::spawn("rehearses previews", previews),
            api,
            key,
        }
    }

    fn rollout(&self) -> Option<Object> {
        let is_usable =
            self.cache.loading() == Loading::Done && *self.key.namespace != self.host_namespace;
        self.cache.get(&self.key).filter(|_| is_usable)
    }

    /// The WasmRollout with its managedFields, if it can be read.
    pub async fn read_rollout(&self) -> Option<Value> {
        self.api
            .get(&Resource::of_teams(ROLLOUT_KIND), &self.key)
            .await
            .ok()?
    }

    /// The WasmRollout as the controller's status should record it, unless that is what the status has.
    pub fn new_request(&self, controller: &StoredController) -> Option<TeamRequest> {
        let recorded = controller.status.delegated.as_ref();
        Some(TeamRequest::of(
            &self.rollout()?,
            &controller.object.field("/spec/plugin"),
            recorded,
        ))
        .filter(|it| Some(it) != recorded)
    }

    /// Creates the WasmRollout if it is missing, or else brings its status up to date. An error that is not stalled only
    /// calls for another try.
    pub async fn sync(&self, controller: &StoredController) -> Result<(), Problem> {
        if *self.key.namespace == self.host_namespace {
            return Err(Problem::stalled(
                "InvalidSpec",
                "spec.delegate.namespace cannot be the host's own",
            ));
        }
        let written = match (self.cache.loading(), self.rollout()) {
            (_, Some(rollout)) => self.copy_status(&rollout, controller).await,
            (Loading::Done, None) => self.create(controller).await,
            (Loading::Underway | Loading::Stale, None) => Ok(()),
            (Loading::NotServed, None) => Err(ApiError::new(403, "the cluster lacks its CRD")),
            (Loading::Failed(error), None) => Err(error),
        };
        written.map_err(|error| Problem {
            stalled: error.code == 403,
            ..Problem::waiting("Forbidden", format!(
                "nothing that its team asks for is seen, since the WasmRollout in {} cannot be used: {error}; an administrator's `{}` renews the rights",
                self.key.namespace,
                command_for(&self.host_namespace, "load --name", &self.key.name),
            ))
        })
    }

    /// A WasmRollout that was deleted comes back as it was, so that no deletion starts a rollout.
    async fn create(&self, controller: &StoredController) -> Result<(), ApiError> {
        let last = controller.status.delegated.as_ref();
        let recorded = last.filter(|it| *it.namespace == *self.key.namespace);
        let own = controller.object.field("/spec");
        // A controller that has moved here from another team goes on with what serves, unless it has a new module of its own.
        let keeps_current =
            recorded.is_some() || last.is_some_and(|it| it.starts_from(&own["plugin"]));
        let spec = match (
            recorded.filter(|it| it.fault.is_empty()),
            &controller.status.current,
        ) {
            (Some(request), _) => json!(request.spec),
            (None, Some(current)) if keeps_current => {
                json!({"plugin": {"sha256": current.sha256}, "config": current.config})
            }
            _ if own["config"].is_null() => json!({}),
            _ => json!({"config": own["config"]}),
        };
        let metadata = json!({"namespace": *self.key.namespace, "name": *self.key.name, "annotations": recorded.map(|it| &it.annotations)});
        let rollout = json!({"apiVersion": API_VERSION, "kind": ROLLOUT_KIND, "metadata": metadata, "spec": spec});
        let created = self
            .api
            .create_as(&Resource::of_teams(ROLLOUT_KIND), &rollout, "oarlock")
            .await;
        created.map(drop)
    }

    async fn copy_status(
        &self,
        rollout: &Object,
        controller: &StoredController,
    ) -> Result<(), ApiError> {
        let status = delegation::status_for(rollout, controller);
        let old: TeamStatus = serde_json::from_value(rollout.status()).unwrap_or_default();
        if status == old {
            return Ok(());
        }
        self.write_status(rollout, &json!(status)).await?;

        let [old, new] = [old.controller, status.controller];
        let obstacle = status::obstacle_in(&new.conditions).filter(|it| it.stalled);
        if let Some(Problem {
            reason, message, ..
        }) = obstacle.filter(|it| Some(it) != status::obstacle_in(&old.conditions).as_ref())
        {
            self.recorder.record(
                rollout,
                &Event {
                    warning: true,
                    reason,
                    message,
                },
                false,
            );
        }
        let [before, serving] =
            [old.current, new.current].map(|it| it.map(|record| record.revision));
        if let Some(revision) = serving.filter(|it| Some(it) != before.as_ref()) {
            let message = format!("the revision {revision} serves");
            self.recorder.record(
                rollout,
                &Event {
                    warning: false,
                    reason: "Loaded".into(),
                    message,
                },
                false,
            );
        }
        Ok(())
    }

    async fn write_status(&self, rollout: &Object, status: &Value) -> Result<(), ApiError> {
        let resource = Resource::of_teams(ROLLOUT_KIND);
        self.cache.learn(
            &self
                .api
                .set_status(&resource, rollout, "oarlock", status)
                .await?,
        );
        Ok(())
    }

    /// Tells the team that the controller is no longer theirs, if the host still has the right to.
    pub async fn report_end(self) {
        if let Some(rollout) = self.rollout() {
            let problem = Problem::stalled(
                "NotDelegated",
                "the controller is no longer delegated to this namespace",
            );
            let conditions = Reporter::conditions(&rollout, &[], Some(&problem), "");
            let status =
                json!({"conditions": conditions, "observedGeneration": rollout.generation});
            self.write_status(&rollout, &status).await.ok();
        }
    }
}

/// Holds a team's revision that asks for more than the controller grants. No approval releases that.
pub fn check_grant(
    controller: &Object,
    revision: &Revision,
    host_namespace: &str,
) -> Result<(), Problem> {
    let granted = Draft::parse(PluginType::Reconciler, controller.value())
        .map_err(|error| Problem::stalled("InvalidSpec", error.to_string()))?;
    let beyond = beyond_grant(revision.plugin.description(), &granted);
    if beyond.is_empty() {
        return Ok(());
    }
    let message = format!(
        "the revision {} is held, since it asks for more than is granted. An administrator must run `{}` to let it {}",
        revision.id,
        command_for(host_namespace, "load --name", &controller.key.name),
        text::clipped(&beyond.join("; "), 1024),
    );
    Err(Problem::stalled(reason::NOT_GRANTED, message))
}
