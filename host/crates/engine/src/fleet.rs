//! Rehearses a candidate on every parent, for a rollout or for `oarlock diff`.

use std::sync::Arc;

use futures::StreamExt;
use oarlock_core::model::{Object, reason};

use crate::{DecisionInput, Effect, Revision, rehearse};

const CHUNK: usize = 8;
/// A candidate that spins would take the whole time limit on every parent.
const MOST_TIMEOUTS: usize = 10;

/// `ask` makes the question, with the candidate in it, for one parent.
pub async fn rehearse_fleet(
    parents: Vec<Object>,
    ask: impl Fn(Object) -> DecisionInput + Send + Sync + 'static,
    current: Option<Revision>,
    mut each: impl FnMut(Effect),
) -> Result<(), tokio::task::JoinError> {
    let (is_first, shared) = (current.is_none(), Arc::new((ask, current)));
    let chunks: Vec<_> = parents.chunks(CHUNK).map(<[Object]>::to_vec).collect();
    let run = |chunk: Vec<Object>| {
        let shared = shared.clone();
        let effect = move |parent| rehearse(&shared.0(parent), shared.1.as_ref());
        tokio::task::spawn_blocking(move || {
            chunk.into_iter().filter_map(effect).collect::<Vec<_>>()
        })
    };
    let (mut effects, mut timeouts) = (
        futures::stream::iter(chunks)
            .map(run)
            .buffered(std::thread::available_parallelism().map_or(1, usize::from)),
        0,
    );
    while timeouts < MOST_TIMEOUTS
        && let Some(chunk) = effects.next().await
    {
        for effect in chunk? {
            let timed_out = effect
                .failure
                .as_ref()
                .is_some_and(|failure| failure.reason == reason::PLUGIN_TIMEOUT);
            timeouts += usize::from(timed_out && (effect.works || is_first));
            each(effect);
        }
    }
    Ok(())
}
