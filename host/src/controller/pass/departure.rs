//! Deletes the children that a parent has left behind by going without waiting for its finalizer.

use std::time::Duration;

use crate::{
    controller::{
        execute::Executor,
        fleet::{Errands, Fleet, Setup},
        queue::Next,
        verify::PassView,
    },
    model::{Object, marks},
    plan::{Family, Memory, Plan, Scene, Stage},
};

const RETRY: Duration = Duration::from_secs(2);

/// `parent` is as it was last seen.
pub(super) async fn clean_up(
    fleet: &std::sync::Arc<Fleet>,
    setup: &Setup,
    parent: Object,
    errands: Errands,
) -> Next {
    let key = parent.key.clone();
    let mut doubts = errands.doubts;
    if let Ok(view) = PassView::new(fleet, setup, &key, &doubts).await {
        let family = Family::of(&parent, &setup.grant, &view);
        let memory = Memory::default();
        let scene = Scene {
            grant: &setup.grant,
            parent: &parent,
            family: &family,
            view: &view,
            memory: &memory,
            finalizes: false,
            budget: 0,
        };
        let plan = Plan::after_departure(scene);
        if plan.leaving.as_ref().is_none_or(Vec::is_empty) {
            let finalizes = setup.revision_for(&parent).is_some_and(|revision| revision.plugin.finalizes());
            if finalizes && !parent.deleting && parent.has_finalizer(&marks::finalizer(&fleet.name)) {
                fleet.report_skipped_cleanup(
                    setup,
                    &format!("{key} has gone without waiting for its finalizer"),
                );
            }
            return Next::default();
        }
        let mut executor = Executor::new(fleet, setup, parent.clone());
        executor.parent_is_gone = true;
        executor.execute(&plan, Stage::Dismantle).await.ok();
        let outcome = executor.outcome.into_inner();
        for failure in &outcome.failures {
            tracing::warn!(controller = %fleet.name, "{key} is gone, and {failure}");
        }
        doubts = outcome.doubts.into_iter().chain(view.strays.into_keys()).collect();
    }
    fleet.doubt(&key, doubts);
    fleet.errands.lock().entry(key).or_default().departed.get_or_insert(parent);
    Next { after: Some(RETRY), hold: None }
}
