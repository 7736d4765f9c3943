//! What a decision sees in a play: the parent's children as the play has left them, and all else as it is live.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use oarlock_core::model::{GroupKind, Object, ObjectKey, Problem, Query, View};

/// The objects of a play, in front of the live view.
#[derive(Clone)]
pub struct PlayView {
    pub parent: ObjectKey,
    /// The parent, its children, and the objects that have the name of a wanted child.
    pub objects: BTreeMap<ObjectKey, Object>,
    /// The objects that the play has written or deleted. The live view is out of date on those.
    pub written: BTreeSet<ObjectKey>,
    pub live: Arc<dyn View>,
}

impl PlayView {
    pub fn new(parent: &Object, live: Arc<dyn View>) -> Self {
        let objects = live.claimants(&parent.key).into_iter();
        let objects = objects.chain([parent.clone()]);
        Self {
            parent: parent.key.clone(),
            objects: objects.map(|it| (it.key.clone(), it)).collect(),
            written: BTreeSet::new(),
            live,
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Object> {
        let objects = self.objects.values();
        objects.filter(|it| it.key != self.parent && it.claims(&self.parent))
    }
}

impl View for PlayView {
    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.live.is_namespaced(kind)
    }

    fn plural(&self, kind: &GroupKind) -> String {
        self.live.plural(kind)
    }

    fn claimants(&self, _: &ObjectKey) -> Vec<Object> {
        self.children().cloned().collect()
    }

    fn occupant(&self, key: &ObjectKey) -> Option<Object> {
        if self.written.contains(key) || self.objects.contains_key(key) {
            return self.objects.get(key).cloned();
        }
        // A child that the host has created since the play began must not count as a taken name.
        self.live
            .occupant(key)
            .filter(|it| !it.claims(&self.parent))
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        let mut found = self.live.read(query);
        found.retain(|it| !self.written.contains(&it.key));
        let written = self.written.iter().filter_map(|key| self.objects.get(key));
        found.extend(written.filter(|it| query.matches(it)).cloned());
        found
    }

    fn check_readable(&self, api_version: &str, kind: &str) -> Result<(), Problem> {
        self.live.check_readable(api_version, kind)
    }

    fn cluster_info(&self) -> Result<Option<Object>, Problem> {
        self.live.cluster_info()
    }

    fn has_status(&self, kind: &GroupKind) -> bool {
        self.live.has_status(kind)
    }

    fn with_content(&self, objects: Vec<Object>) -> Result<Vec<Object>, Problem> {
        self.live.with_content(objects)
    }
}
