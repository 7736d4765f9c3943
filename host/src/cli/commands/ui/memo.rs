//! Keeps the data of the views that are costly to read, since a page asks for its data every second.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::Instant;

/// Nothing is kept for longer.
const LONGEST_AGE: Duration = Duration::from_secs(600);

/// Locked while its data is read, so that several tabs share one reading.
type Slot = Arc<tokio::sync::Mutex<Option<Kept>>>;

struct Kept {
    inputs: u64,
    time: Instant,
    data: Value,
}

/// The latest data of each such view, by its path.
#[derive(Default)]
pub struct Memo(Mutex<HashMap<Vec<String>, Slot>>);

impl Memo {
    /// Calls `read`, unless its last result is younger than `age` and was for the same hash of `inputs`.
    pub async fn get(
        &self,
        path: &[String],
        inputs: u64,
        age: Duration,
        read: impl Future<Output = Result<Value>>,
    ) -> Result<Value> {
        let slot = {
            let mut slots = self.0.lock();
            let is_recent = |kept: &Option<Kept>| {
                kept.as_ref()
                    .is_some_and(|it| it.time.elapsed() < LONGEST_AGE)
            };
            slots.retain(|_, slot| {
                Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|it| is_recent(&it))
            });
            slots.entry(path.to_vec()).or_default().clone()
        };
        let mut kept = slot.lock().await;
        if let Some(kept) = kept
            .as_ref()
            .filter(|it| it.inputs == inputs && it.time.elapsed() < age)
        {
            return Ok(kept.data.clone());
        }
        let data = read.await?;
        *kept = Some(Kept {
            inputs,
            time: Instant::now(),
            data: data.clone(),
        });
        Ok(data)
    }
}
