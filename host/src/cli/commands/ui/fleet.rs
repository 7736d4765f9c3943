//! A controller's parents by state and by revision, in few enough bytes to send ten thousand every second.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use oarlock_core::{
    api::{UnreadyGroup, WasmController},
    model::{Object, text},
    rollout::assignment::{Assigned, Assignment},
};
use oarlock_kube::{Api, Resource};
use serde_json::{Value, json};

use crate::cli::remedy;

const NAMED_PARENTS: usize = 5;
const LONGEST_MESSAGE: usize = 400;

/// The parents that are not ready by their reason, each with a few examples and a remedy.
pub fn groups(unready: &[UnreadyGroup]) -> Value {
    let group = |group: &UnreadyGroup| {
        let mut parents = Vec::from_iter(group.parents.iter().take(NAMED_PARENTS).cloned());
        for parent in &mut parents {
            parent.message = text::clipped(&parent.message, LONGEST_MESSAGE);
        }
        let remedy =
            remedy::for_parent(&group.reason, parents.first().map_or("", |it| &it.message));
        json!({"reason": group.reason, "stalled": group.stalled, "count": group.count, "parents": parents, "remedy": remedy})
    };
    unready.iter().map(group).collect()
}

/// For each revision, its parents as `[namespace, name, group]`. The group is an index into `unready`, or -1 for a
/// parent that is ready.
pub async fn by_revision(
    api: &Api,
    controller: &WasmController,
    parents: &[Object],
    unready: &[UnreadyGroup],
) -> Result<Value> {
    let status = controller.status.clone().unwrap_or_default();
    let assignment = Assignment::new(controller, &status);
    let mut namespaces = HashMap::new();
    if assignment
        .cohort
        .selected
        .iter()
        .any(|it| !it.namespace_selector.is_empty())
    {
        let listed = api
            .list(&Resource::known("v1", "Namespace", false), "", "")
            .await?;
        namespaces.extend(listed.into_iter().map(|it| (it.key.name.clone(), it)));
    }
    let mut group_of = HashMap::new();
    for (index, group) in (0..).zip(unready) {
        group_of.extend(
            group
                .parents
                .iter()
                .map(|it| ((&*it.namespace, &*it.name), index)),
        );
    }

    let [current, candidate] = [&status.current, &status.candidate]
        .map(|it| it.as_ref().map_or("", |record| &record.revision));
    let mut revisions = BTreeMap::<(u8, &str), Vec<(&str, &str, i32)>>::new();
    for parent in parents {
        let revision = match assignment.of(parent, namespaces.get(&parent.key.namespace)) {
            Assigned::Candidate => (0, candidate),
            Assigned::Earlier(id) if id != current => (2, id),
            Assigned::Current | Assigned::Earlier(_) => (1, current),
            Assigned::Waiting => (3, ""),
        };
        let name = (&*parent.key.namespace, &*parent.key.name);
        revisions.entry(revision).or_default().push((
            name.0,
            name.1,
            group_of.get(&name).copied().unwrap_or(-1),
        ));
    }
    let describe = |((rank, id), parents): ((u8, &str), Vec<_>)| {
        let role = ["candidate", "current", "earlier", "waiting"][usize::from(rank)];
        let mut records = status.history.iter().map(|it| &it.record);
        let version = records
            .find(|it| it.revision == id)
            .map_or("", |it| &it.version);
        json!({"revision": id, "role": role, "version": version, "parents": parents})
    };
    Ok(revisions.into_iter().map(describe).collect())
}
