//! Rehearses a candidate on a controller's parents, for a rollout or for `oarlock diff`.

use std::sync::Arc;

use futures::StreamExt;
use oarlock_core::model::{Object, reason};

use crate::{DecisionInput, Effect, FindStray, Revision, rehearse};

/// How many parents one blocking task rehearses.
const CHUNK: usize = 8;
/// The rehearsal stops after this many timeouts. Otherwise a candidate that loops for ever would use up its whole
/// time limit on every parent.
const MOST_TIMEOUTS: usize = 10;

/// Rehearses the candidate on each parent in turn, and passes each effect to `on_effect`.
/// `input_for` builds one parent's input, with the candidate as its revision.
///
/// It stops early, and still returns `Ok`, once the candidate has timed out on ten parents
/// (`MOST_TIMEOUTS`). The remaining parents are then not reported. If there is a current revision,
/// only the parents that work with it count towards the ten.
pub async fn rehearse_fleet(
    parents: Vec<Object>,
    input_for: impl Fn(Object) -> DecisionInput + Send + Sync + 'static,
    current: Option<Revision>,
    find_stray: Arc<FindStray<'static>>,
    mut on_effect: impl FnMut(Effect),
) -> Result<(), tokio::task::JoinError> {
    let has_no_baseline = current.is_none();
    let input_for = Arc::new(input_for);
    let current = current.map(Arc::new);
    let chunks: Vec<_> = parents.chunks(CHUNK).map(<[Object]>::to_vec).collect();
    let spawn_chunk = |chunk: Vec<Object>| {
        let input_for = input_for.clone();
        let current = current.clone();
        let find_stray = find_stray.clone();
        let rehearse_parent =
            move |parent: Object| rehearse(&input_for(parent), current.as_deref(), &*find_stray);
        tokio::task::spawn_blocking(move || {
            chunk
                .into_iter()
                .filter_map(rehearse_parent)
                .collect::<Vec<_>>()
        })
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    let mut effects = futures::stream::iter(chunks)
        .map(spawn_chunk)
        .buffered(threads);
    let mut timeouts = 0;
    while timeouts < MOST_TIMEOUTS
        && let Some(chunk) = effects.next().await
    {
        for effect in chunk? {
            let timed_out = effect
                .failure
                .as_ref()
                .is_some_and(|failure| failure.reason == reason::PLUGIN_TIMEOUT);
            if timed_out && (effect.works || has_no_baseline) {
                timeouts += 1;
            }
            on_effect(effect);
        }
    }
    Ok(())
}
