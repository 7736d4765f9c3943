//! Finds out what an object would look like once it has been adopted, by carrying the adoption out in a dry run.
//! Comparing it with the plugin's manifest would miss the fields that are removed, and the defaults that return.

use oarlock_core::children::{ChildState, OwnershipPatch, Plan, Stage, Step};
use oarlock_engine::{Change, Effect, Verb};
use oarlock_executor::{Executor, backend::DryRun};
use oarlock_kube::Api;
use oarlock_live::LiveController;

/// Sets each adoption's `before` and `after` to the whole object. If a dry run fails permanently, the host would fail
/// too, so that becomes the effect's failure. The message of a temporary error is returned beside the effect.
pub async fn predict(
    api: &Api,
    live: &LiveController,
    mut effect: Effect,
) -> (Effect, Option<String>) {
    let adoptions = effect
        .changes
        .iter_mut()
        .filter_map(|change| change.step.take());
    let plan = Plan {
        steps: adoptions.map(|step| made_due(*step)).collect(),
        ..Plan::default()
    };
    let backend = DryRun::new(api, &live.caches);
    let mut executor = Executor::new(
        &backend,
        &live.fleet.grant,
        &live.parent_resource,
        &effect.parent,
    );
    executor.execute(&plan, Stage::Serve).await.ok();
    let written = executor.finish();

    let is_adopted = |change: &&mut Change| change.verb == Verb::Adopt;
    for change in effect.changes.iter_mut().filter(is_adopted) {
        if let Some(mut after) = backend.after(&change.key) {
            // The API server leaves an empty list out, and the diff should name each finalizer that goes.
            if change
                .live
                .as_ref()
                .is_some_and(|seen| !seen.finalizers.is_empty())
                && after["metadata"]["finalizers"].is_null()
            {
                after["metadata"]["finalizers"] = serde_json::json!([]);
            }
            change.before = change.live.as_ref().map(|seen| seen.value());
            change.after = Some(after);
        }
    }

    let mut fault = written
        .stale
        .then(|| format!("{} or a child of it has just changed", effect.parent.key));
    for mut failure in written.failures {
        effect.mask.text(&mut failure.message);
        if failure.stalled {
            effect.failure.get_or_insert(failure);
        } else {
            fault = Some(failure.message);
        }
    }
    (effect, fault)
}

/// The step as it will be once the children that it waits for are ready.
fn made_due(step: Step) -> Step {
    Step {
        ownership_patch: step.ownership_patch.or(Some(OwnershipPatch::Adopt)),
        state: ChildState::Progressing,
        needs: Vec::new(),
        ..step
    }
}
