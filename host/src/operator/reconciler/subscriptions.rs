//! Records which reads each parent depends on, so that a change to an object queues its readers.

use std::collections::{HashMap, HashSet};

use oarlock_core::model::{Object, ObjectKey, Query};

/// The queries that each parent's plugin call has made, indexed both by parent and by what they ask for.
#[derive(Default)]
pub struct Subscriptions {
    /// For each [`topic`], its queries, each with the parents that have made it.
    by_topic: HashMap<ObjectKey, HashMap<Query, HashSet<ObjectKey>>>,
    by_parent: HashMap<ObjectKey, HashSet<Query>>,
}

/// The key under which a query is indexed. A selection has an empty name, and also an empty
/// namespace if it covers all namespaces.
fn topic(query: &Query) -> ObjectKey {
    match query {
        Query::Get(key) | Query::Patches(key) => key.clone(),
        Query::Select {
            kind, namespace, ..
        } => ObjectKey::new(kind.clone(), namespace.as_deref().unwrap_or_default(), ""),
    }
}

impl Subscriptions {
    /// Call this before the read. Otherwise a change between the read and this call would be
    /// missed.
    pub fn add(&mut self, parent: &ObjectKey, query: &Query) {
        let queries = self.by_parent.entry(parent.clone()).or_default();
        if queries.insert(query.clone()) {
            self.by_topic
                .entry(topic(query))
                .or_default()
                .entry(query.clone())
                .or_default()
                .insert(parent.clone());
        }
    }

    /// Drops the parent's subscriptions, except for those in `kept`.
    pub fn keep_only(&mut self, parent: &ObjectKey, kept: &HashSet<Query>) {
        let Some(queries) = self.by_parent.get_mut(parent) else {
            return;
        };
        for query in queries.extract_if(|query| !kept.contains(query)) {
            let topic = topic(&query);
            let Some(of_topic) = self.by_topic.get_mut(&topic) else {
                continue;
            };
            if let Some(parents) = of_topic.get_mut(&query)
                && parents.remove(parent)
                && parents.is_empty()
            {
                of_topic.remove(&query);
            }
            if of_topic.is_empty() {
                self.by_topic.remove(&topic);
            }
        }
        if queries.is_empty() {
            self.by_parent.remove(parent);
        }
    }

    /// The parents with a query that matches `object`. A parent may be listed more than once.
    pub fn readers_of(&self, object: &Object) -> Vec<ObjectKey> {
        let key = &object.key;
        let topics = [
            key.clone(),
            ObjectKey::new(key.kind.clone(), &key.namespace, ""),
            ObjectKey::new(key.kind.clone(), "", ""),
        ];
        let of_patch = key
            .kind
            .is_patch()
            .then(|| topic(&Query::patches_like(key)));
        let queries = topics
            .iter()
            .chain(&of_patch)
            .filter_map(|topic| self.by_topic.get(topic))
            .flatten();
        queries
            .filter(|(query, _)| query.matches(object))
            .flat_map(|(_, parents)| parents.iter().cloned())
            .collect()
    }
}
