//! Takes the actions that a controller's sync has decided on.

use std::sync::Arc;

use oarlock_core::{
    controller::Action,
    model::{Namespaces, Object, Problem, reason},
};

use super::Leadership;
use crate::operator::{
    controller::{child_crds, child_crds::ChildCrdWork, input::SyncInput, rehearsal, sweep},
    reconciler::ServingConfig,
};

/// How the writes among one sync's actions went.
#[derive(Default)]
pub(super) struct ActionResults {
    pub has_released_parents: bool,
    pub failure: Option<Problem>,
}

impl Leadership {
    /// Takes the actions that write to the cluster. Returns `None` if there are none.
    pub(super) async fn write(
        &self,
        actions: &[Action],
        input: &SyncInput<'_>,
        config: &ServingConfig,
    ) -> Option<ActionResults> {
        let mut written = None;
        for action in actions {
            let result = match action {
                Action::ReleaseParents { kept } => self.release_parents(input, config, kept).await,
                Action::AddFinalizer => self.add_finalizer(input.object).await,
                _ => continue,
            };
            let written = written.get_or_insert_with(ActionResults::default);
            match result {
                Ok(()) if matches!(action, Action::AddFinalizer) => {}
                Ok(()) => written.has_released_parents = true,
                Err(failure) => written.failure = Some(failure),
            }
        }
        written
    }

    /// Takes an action that needs no waiting: it configures the reconciler, or starts or ends background work.
    pub(super) fn act_in_memory(
        &mut self,
        action: &Action,
        input: &SyncInput<'_>,
        config: &Arc<ServingConfig>,
    ) {
        match action {
            Action::Serve { cohort, is_open } => {
                debug_assert_eq!(*cohort, config.fleet.assignment.cohort);
                self.reconciler.serve(config.clone(), *is_open);
            }
            Action::MoveCrd(crd_move) => {
                let Some(crd) = &mut self.crd else { return };
                let client_config = self.host.conversion_client(input.controller.name());
                crd.make(*crd_move, &input.crd_revisions(), &client_config, || {
                    input.mover(&self.host, config)
                });
            }
            Action::MoveChildCrds if self.child_crd_job_for(input).is_some() => {}
            Action::MoveChildCrds => self.child_crds = child_crds::start(input, &self.wake),
            Action::Rehearse if self.rehearsal_for(config).is_some() => {}
            Action::Rehearse => {
                let crds = ChildCrdWork::for_candidate(input);
                self.rehearsal = crds
                    .and_then(|crds| rehearsal::start(config, &self.reconciler, crds, &self.wake));
            }
            Action::EndRehearsal => self.rehearsal = None,
            // `write` takes these.
            Action::ReleaseParents { .. } | Action::AddFinalizer => {}
            // The controller's task keeps the timers.
            Action::Retry | Action::WatchClock => {}
        }
    }

    async fn release_parents(
        &self,
        input: &SyncInput<'_>,
        config: &ServingConfig,
        kept: &Namespaces,
    ) -> Result<(), Problem> {
        // A reconcile that began under the earlier, wider spec could still add a finalizer.
        self.reconciler.wait_for_reconciles().await;
        if config.has_release_parents_finalizer {
            let released = sweep::sweep(&input.api, input.controller, kept).await;
            released.map_err(|error| sweep::cannot_release(input.controller, &error))?;
        }
        Ok(())
    }

    async fn add_finalizer(&self, object: &Object) -> Result<(), Problem> {
        let patched = sweep::add_release_parents_finalizer(&self.host.api, object.clone()).await;
        let patched = patched.map_err(|error| {
            Problem::waiting(
                reason::APPLY_FAILED,
                format!("its finalizer cannot be added: {error}"),
            )
        })?;
        if let Some(patched) = patched {
            self.controllers.learn(&patched);
        }
        Ok(())
    }
}
