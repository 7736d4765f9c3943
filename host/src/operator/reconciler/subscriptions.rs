//! Which parents depend on which reads.

use std::collections::{HashMap, HashSet};

use oarlock_core::model::{Object, ObjectKey, Query};

#[derive(Default)]
pub struct Subscriptions {
    by_topic: HashMap<ObjectKey, HashMap<Query, HashSet<ObjectKey>>>,
    by_parent: HashMap<ObjectKey, HashSet<Query>>,
}

/// The key that is asked for, with what a selection leaves open as empty.
fn topic(query: &Query) -> ObjectKey {
    match query {
        Query::Get(key) => key.clone(),
        Query::Select {
            kind, namespace, ..
        } => ObjectKey::new(kind.clone(), namespace.as_deref().unwrap_or_default(), ""),
    }
}

impl Subscriptions {
    /// Must come before the read, or a change between the two is lost.
    pub fn add(&mut self, parent: &ObjectKey, query: &Query) {
        if self
            .by_parent
            .entry(parent.clone())
            .or_default()
            .insert(query.clone())
        {
            self.by_topic
                .entry(topic(query))
                .or_default()
                .entry(query.clone())
                .or_default()
                .insert(parent.clone());
        }
    }

    pub fn keep_only(&mut self, parent: &ObjectKey, kept: &HashSet<Query>) {
        let Some(queries) = self.by_parent.get_mut(parent) else {
            return;
        };
        for query in queries.extract_if(|query| !kept.contains(query)) {
            let topic = topic(&query);
            let Some(of_topic) = self.by_topic.get_mut(&topic) else {
                continue;
            };
            if of_topic
                .get_mut(&query)
                .is_some_and(|parents| parents.remove(parent) && parents.is_empty())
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

    pub fn readers_of(&self, object: &Object) -> Vec<ObjectKey> {
        let key = &object.key;
        let topics = [
            key.clone(),
            ObjectKey::new(key.kind.clone(), &key.namespace, ""),
            ObjectKey::new(key.kind.clone(), "", ""),
        ];
        let queries = topics
            .iter()
            .filter_map(|topic| self.by_topic.get(topic))
            .flatten();
        queries
            .filter(|(query, _)| query.matches(object))
            .flat_map(|(_, parents)| parents.iter().cloned())
            .collect()
    }
}
