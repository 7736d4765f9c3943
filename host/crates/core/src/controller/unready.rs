//! Groups the parents that are not ready by their reason. The groups go into a controller's status, and `oarlock
//! status` prints them.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    api::{UnreadyGroup, UnreadyParent},
    children::{
        status::{reported_obstacle, stored_conditions},
        take_over,
    },
    model::{Grant, Object, ObjectKey, Problem, reason, text},
    rollout::ParentProgress,
};

// The limits on a decorator's `status.unready`: groups, parents in a group, and bytes in a message.
const RECORDED_GROUPS: usize = 10;
const RECORDED_PARENTS: usize = 5;
const RECORDED_MESSAGE: usize = 512;

#[derive(Default)]
struct UnreadyGroups(BTreeMap<(String, bool), Vec<UnreadyParent>>);

impl UnreadyGroups {
    fn add(&mut self, key: &ObjectKey, obstacle: Problem, since: Option<String>) {
        let group = self.0.entry((obstacle.reason, obstacle.stalled));
        group.or_default().push(UnreadyParent {
            namespace: key.namespace.to_string(),
            name: key.name.to_string(),
            message: obstacle.message,
            since,
        });
    }

    /// The stalled groups come first, and then the largest. In each, the parent that has waited
    /// longest comes first, so that one that never gets ready stands out among many that are new.
    fn finish(self) -> Vec<UnreadyGroup> {
        let mut groups = Vec::new();
        for ((reason, stalled), mut parents) in self.0 {
            parents.sort_by(|a, b| order_of(a).cmp(&order_of(b)));
            groups.push(UnreadyGroup {
                reason,
                stalled,
                count: parents.len() as i64,
                parents,
            });
        }
        groups.sort_by_key(|group| Reverse((group.stalled, group.count)));
        groups
    }
}

fn order_of(parent: &UnreadyParent) -> impl Ord {
    let has_no_time = parent.since.is_none();
    (has_no_time, &parent.since, &parent.namespace, &parent.name)
}

/// Groups parents by what their own status reports.
pub fn from_statuses(parents: &[Object], grant: &Grant) -> Vec<UnreadyGroup> {
    let mut groups = UnreadyGroups::default();
    for parent in parents {
        let status = parent.status();
        let is_outdated = status["observedGeneration"].as_i64() != parent.generation;
        if is_outdated && parent.paused {
            let obstacle = Problem::waiting("Paused", "it is paused, and its spec has changed");
            groups.add(&parent.key, obstacle, None);
        } else if let Some(obstacle) = reported_obstacle(&status) {
            let mut conditions = stored_conditions(&status).into_iter();
            let ready = conditions.find(|condition| condition.name == "Ready");
            let since = ready.map(|ready| ready.last_transition_time);
            groups.add(&parent.key, obstacle, since);
        } else if take_over::has_traces_on_parent(parent, grant) {
            let obstacle = Problem::waiting(reason::PROGRESSING, "it has yet to be taken over");
            groups.add(&parent.key, obstacle, None);
        } else if is_outdated {
            let obstacle =
                Problem::waiting(reason::PROGRESSING, "no host has seen its new spec yet");
            groups.add(&parent.key, obstacle, None);
        }
    }
    groups.finish()
}

/// Groups parents by the result of their last reconcile, and keeps only as much as a status can hold.
pub(super) fn from_progress(parents: &[ParentProgress]) -> Vec<UnreadyGroup> {
    let mut groups = UnreadyGroups::default();
    for parent in parents {
        if let Some(obstacle) = &parent.obstacle {
            groups.add(&parent.key, obstacle.clone(), None);
        }
    }

    let mut groups = groups.finish();
    groups.truncate(RECORDED_GROUPS);
    for group in &mut groups {
        group.parents.truncate(RECORDED_PARENTS);
        for parent in &mut group.parents {
            parent.message = text::clipped(&parent.message, RECORDED_MESSAGE);
        }
    }
    groups
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::children::status::{conditions, stamp};

    fn parent(name: &str, obstacle: Option<Problem>, second: i64, generation: i64) -> Object {
        let mut conditions = conditions(obstacle.as_ref(), "");
        let time = jiff::Timestamp::from_second(second).unwrap();
        stamp(&mut conditions, &[], Some(1), time);
        let metadata = json!({"name": name, "generation": generation});
        let status = json!({"observedGeneration": 1, "conditions": conditions});
        Object::parse(
            json!({"apiVersion": "a.b/v1", "kind": "A", "metadata": metadata, "status": status}),
        )
        .unwrap()
    }

    #[test]
    fn the_stalled_come_first_and_then_those_that_have_waited_longest() {
        let waiting = || Some(Problem::waiting(reason::PROGRESSING, ""));
        let groups = from_statuses(
            &[
                parent("edited", None, 0, 2),
                parent("new", waiting(), 90, 1),
                parent("ready", None, 0, 1),
                parent("stuck", waiting(), 10, 1),
                parent("wrong", Some(Problem::invalid_output("")), 50, 1),
            ],
            &Grant::default(),
        );
        let names =
            |group: &UnreadyGroup| Vec::from_iter(group.parents.iter().map(|it| it.name.clone()));
        let names: Vec<_> = groups.iter().map(names).collect();
        assert_eq!(names, [vec!["wrong"], vec!["stuck", "new", "edited"]]);
    }
}
