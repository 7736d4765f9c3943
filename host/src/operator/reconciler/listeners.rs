//! Turns changes in the caches and at the endpoints into parents in the queue.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use oarlock_core::model::{Object, ObjectKey};
use oarlock_endpoints::Observer;
use oarlock_kube::{CacheEvent, CacheRole, Listener, Origin, Resource};

use super::{Reconciler, queue::Priority};

struct EndpointListener(Weak<Reconciler>);

impl Observer for EndpointListener {
    fn requested(&self, endpoint: &str, method: &str, code: u16, took: Duration) {
        if let Some(reconciler) = self.0.upgrade() {
            reconciler
                .series
                .requested_endpoint(endpoint, method, code, took);
        }
    }

    fn wake(&self, parent: &ObjectKey, is_urgent: bool) {
        if let Some(reconciler) = self.0.upgrade() {
            let priority = if is_urgent {
                Priority::Event
            } else {
                Priority::Backlog
            };
            reconciler.queue.wake(parent, priority);
        }
    }
}

impl Reconciler {
    pub fn endpoint_listener(self: &Arc<Self>) -> Arc<dyn Observer> {
        Arc::new(EndpointListener(Arc::downgrade(self)))
    }

    /// Makes the listener for one cache. `role` says whether that cache holds parents, children, or
    /// objects that the plugin may read.
    pub fn listener(self: &Arc<Self>, role: CacheRole, parent_kind: &Arc<Resource>) -> Listener {
        let reconciler = Arc::downgrade(self);
        let parent_kind = parent_kind.clone();
        Arc::new(move |event| {
            let Some(reconciler) = reconciler.upgrade() else {
                return;
            };
            let CacheEvent::Changed { old, new, origin } = event else {
                return reconciler.wake_controller();
            };
            match role {
                CacheRole::Parents => reconciler.parent_changed(old, new, origin),
                CacheRole::Children => reconciler.child_changed(old, new, origin, &parent_kind),
                CacheRole::Reads => reconciler.read_changed(old, new),
            }
        })
    }

    /// Makes the listener for the Namespaces. A change of their labels can move parents into or out of
    /// a rollout step.
    pub fn namespace_listener(self: &Arc<Self>) -> Listener {
        let reconciler = Arc::downgrade(self);
        Arc::new(move |event| {
            let Some(reconciler) = reconciler.upgrade() else {
                return;
            };
            reconciler.wake_controller();
            if let CacheEvent::Changed {
                new: Some(namespace),
                ..
            } = event
                && let Some(config) = reconciler.config()
                && config
                    .fleet
                    .assignment
                    .cohort
                    .selected
                    .iter()
                    .any(|step| step.has_selector())
            {
                for parent in config.parents.in_namespace(&namespace.key.name) {
                    reconciler.queue.wake(&parent, Priority::Backlog);
                }
            }
        })
    }

    fn parent_changed(&self, old: Option<&Object>, new: Option<&Object>, origin: Origin) {
        let Some(parent) = new.or(old) else { return };
        if new.is_none() {
            self.pending.add(&parent.key, |pending| {
                pending.departed = Some(parent.clone())
            });
        }

        let is_edit = |(old, new): (&Object, &Object)| {
            old.uid != new.uid
                || old.generation != new.generation
                || old.deleting != new.deleting
                || old.paused != new.paused
                || old.plugin_version != new.plugin_version
        };
        match origin {
            // A parent that a list has found is bulk work. A `Reply` is the result of one of the host's own requests.
            Origin::List if old.is_none() => self.queue.wake(&parent.key, Priority::Backlog),
            Origin::Reply if old.is_some() => self.queue.follow_up(&parent.key),
            _ if old.zip(new).is_none_or(is_edit) => self.queue.wake(&parent.key, Priority::Edit),
            _ => self.queue.wake(&parent.key, Priority::Event),
        }
    }

    fn child_changed(
        &self,
        old: Option<&Object>,
        new: Option<&Object>,
        origin: Origin,
        parent_kind: &Resource,
    ) {
        let parent_of =
            |child: &Object| child.claimed_parent(&parent_kind.kind, parent_kind.namespaced);
        let is_record = new.or(old).is_some_and(|it| it.key.kind.is_record());
        if is_record && old.is_some() != new.is_some() {
            self.recount();
        }
        for child in old.into_iter().chain(new) {
            let Some(parent) = parent_of(child) else {
                continue;
            };
            self.note_success(&parent, child);
            // The child may be deleted, may only have lost its label, or may have followed its
            // deleted parent. The cache cannot tell, so the next reconcile asks the API server.
            let has_left_parent = new.and_then(parent_of).as_ref() != Some(&parent);
            if origin != Origin::Reply && has_left_parent {
                self.pending.add(&parent, |pending| {
                    pending.stale_keys.insert(child.key.clone());
                    if !child.deleting {
                        pending.vanished.insert(child.key.clone());
                    }
                });
            }
            match origin {
                Origin::Reply => self.queue.follow_up(&parent),
                Origin::List if old.is_none() => self.queue.wake(&parent, Priority::Backlog),
                _ => self.queue.wake(&parent, Priority::Event),
            }
        }
    }

    /// Remembers that a `once` child has succeeded, since it may be deleted before the next
    /// reconcile sees that. This covers only Jobs and Pods. For other kinds, the plugin may be the
    /// one that defines success.
    fn note_success(&self, parent: &ObjectKey, child: &Object) {
        let runs_to_an_end = child.key.kind.is_job() || child.key.kind.is_pod();
        if runs_to_an_end
            && child.has_succeeded
            && let Some(source) = child.marks.as_ref().and_then(|marks| marks.source)
        {
            self.pending.add(parent, |pending| {
                _ = pending.succeeded.insert(child.key.clone(), source)
            });
        }
    }

    fn read_changed(&self, old: Option<&Object>, new: Option<&Object>) {
        for object in old.into_iter().chain(new) {
            for reader in self.readers_of(object) {
                self.queue.wake(&reader, Priority::Event);
            }
        }
    }
}
