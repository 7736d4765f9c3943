//! The parents that are known to need nothing. They are kept in the cache folder, so that the next
//! leader that has this folder confirms them without calling the plugin.
//!
//! A record only says that nothing was to be done for one exact input. So one that is stale never
//! matches, and losing the file costs only time.

use std::{
    collections::{HashMap, HashSet},
    sync::{
        LazyLock,
        atomic::{AtomicBool, Ordering},
    },
};

use oarlock_core::{
    model::{Object, quick_hash},
    timers::timers,
};
use oarlock_disk::DiskCache;
use oarlock_engine::Settled;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

/// Identifies this program, since another build may plan differently.
pub static BUILD: LazyLock<u64> = LazyLock::new(|| {
    let program = std::env::current_exe().and_then(std::fs::metadata).ok();
    let program = program.map(|file| (file.len(), file.modified().ok()));
    quick_hash((env!("CARGO_PKG_VERSION"), program))
});

/// What is kept of one settled parent.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub settled: Settled,
    /// See [`ParentState::recorded_events`](super::parent_states::ParentState::recorded_events).
    pub events: u64,
}

/// The [`Record`]s of one controller's settled parents, and the entry of the cache folder in which they are saved.
pub struct SettledParents {
    cache: DiskCache,
    entry: String,
    /// By the hash of the parent's UID.
    records: Mutex<HashMap<u64, Record>>,
    is_unsaved: AtomicBool,
    changed: Notify,
}

fn key_of(parent: &Object) -> u64 {
    quick_hash(&parent.uid)
}

impl SettledParents {
    pub fn new(cache: DiskCache, controller: &str) -> Self {
        Self {
            cache,
            entry: format!("{controller}.settled"),
            records: Mutex::default(),
            is_unsaved: AtomicBool::new(false),
            changed: Notify::new(),
        }
    }

    pub fn get(&self, parent: &Object) -> Option<Record> {
        self.records.lock().get(&key_of(parent)).cloned()
    }

    pub fn set(&self, parent: &Object, record: Record) {
        let old = self.records.lock().insert(key_of(parent), record.clone());
        if old != Some(record) {
            self.is_unsaved.store(true, Ordering::Relaxed);
            self.changed.notify_one();
        }
    }

    /// Drops the records of all other parents.
    pub fn keep_only(&self, parents: &[Object]) {
        let kept: HashSet<_> = parents.iter().map(key_of).collect();
        self.records.lock().retain(|key, _| kept.contains(key));
    }

    pub async fn load(&self) {
        let json = self.cache.get(&self.entry).await.unwrap_or_default();
        *self.records.lock() = serde_json::from_slice(&json).unwrap_or_default();
    }

    /// Returns some time after a record has changed.
    pub async fn save_is_due(&self) {
        self.changed.notified().await;
        tokio::time::sleep(timers().save).await;
    }

    pub async fn save(&self) {
        if !self.is_unsaved.swap(false, Ordering::Relaxed) {
            return;
        }
        let json = serde_json::to_vec(&*self.records.lock());
        if let Ok(json) = json {
            self.cache.put(&self.entry, json).await;
        }
    }
}
