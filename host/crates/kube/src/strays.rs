//! Finds *strays*: objects that have the name of a wanted child but lack the controller's label, so
//! that no cache holds them. A reconcile learns of a stray when its create fails. A rehearsal writes
//! nothing, so it has to ask the API server.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use oarlock_core::model::{GroupKind, Object, ObjectKey, marks, quick_hash};
use parking_lot::Mutex;

use crate::{Api, ApiError, Caches, Resource, caches::block_on};

/// The hashes of the strays' names, for each kind and namespace that has been listed.
type Names = HashMap<(GroupKind, Arc<str>), HashSet<u64>>;

/// Looks up the strays of one controller, for a rehearsal, a preview or `why`.
pub struct Strays {
    api: Api,
    caches: Arc<Caches>,
    controller: String,
    /// Most names are free, so one list saves a request for each child.
    names: Mutex<Names>,
    fault: Mutex<Option<String>>,
}

impl Strays {
    pub fn new(api: &Api, caches: &Arc<Caches>, controller: &str) -> Arc<Self> {
        Arc::new(Self {
            api: api.clone(),
            caches: caches.clone(),
            controller: controller.into(),
            names: Mutex::default(),
            fault: Mutex::default(),
        })
    }

    /// [`Self::find`] as a function that a rehearsal's threads can share.
    pub fn finder(self: &Arc<Self>) -> Arc<impl Fn(&ObjectKey) -> Option<Object> + use<>> {
        let strays = self.clone();
        Arc::new(move |key: &ObjectKey| strays.find(key))
    }

    /// Blocks while it asks the API server. A name that cannot be looked up counts as free, and
    /// [`Self::fault`] then says why.
    pub fn find(&self, key: &ObjectKey) -> Option<Object> {
        let resource = self.caches.children(&key.kind)?.resource()?;
        match self.look_up(&resource, key) {
            Ok(stray) => stray,
            Err(error) if error.is_gone() => None,
            Err(error) => {
                let fault = format!("whether {key} exists is not known: {error}");
                self.fault.lock().get_or_insert(fault);
                None
            }
        }
    }

    pub fn fault(&self) -> Option<String> {
        self.fault.lock().clone()
    }

    fn look_up(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Object>, ApiError> {
        if !self.list_once_and_check(resource, key)? {
            return Ok(None);
        }
        let live = block_on(self.api.get(resource, key))?;
        let live = live.and_then(|live| Object::parse(live).ok());
        // A running host may have adopted it since the list.
        Ok(live.filter(|live| live.label(marks::CONTROLLER) != Some(&self.controller)))
    }

    /// Returns whether the list of strays has this key's name. The first call for a kind and namespace makes
    /// that list, and later calls reuse it, even if it failed.
    fn list_once_and_check(&self, resource: &Resource, key: &ObjectKey) -> Result<bool, ApiError> {
        let mut all = self.names.lock();
        let place = (key.kind.clone(), key.namespace.clone());
        let is_new = !all.contains_key(&place);
        let names = all.entry(place).or_default();
        if is_new {
            let labels = format!("{}!={}", marks::CONTROLLER, self.controller);
            let note = |stray: Object| _ = names.insert(quick_hash(&stray.key.name));
            block_on(
                self.api
                    .list_metadata(resource, &key.namespace, &labels, note),
            )?;
        }
        Ok(names.contains(&quick_hash(&key.name)))
    }
}
