//! Explains a parent to a user who may not read its controller, or all that its plugin reads. It shows what the host has
//! written into the parent's status, and those children that the user may list.

use std::collections::HashSet;

use anyhow::{Result, bail};
use futures::StreamExt;
use oarlock_core::{
    children::status::reported_obstacle,
    model::{Object, Problem, fields::items, marks, reason},
};
use oarlock_kube::{Api, Resource};
use serde_json::Value;

use super::explanation::{Explanation, Row, state_of};
use crate::cli::ancestry::{Ancestry, MOST_LEVELS};

const LISTS_AT_ONCE: usize = 16;

/// Goes up from the object that `argument` names to the first whose status a controller has written. Returns that, and the
/// controller's name.
pub async fn find_parent(
    ancestry: &Ancestry<'_>,
    argument: &str,
    namespace: &str,
) -> Result<(Object, String)> {
    let mut value = ancestry.read_named(argument, namespace).await?;
    for _ in 0..MOST_LEVELS {
        let controller = writer_of_status(&value);
        let object = Object::parse(value)?;
        if let Some(controller) = controller {
            return Ok((object, controller));
        }
        match ancestry.read_owner(&object).await? {
            Some(owner) => value = owner,
            None => break,
        }
    }
    bail!("no controller has written the status of {argument}, or of an owner of it")
}

/// The name of the controller that has written the object's status.
fn writer_of_status(object: &Value) -> Option<String> {
    let entries =
        items(&object["metadata"]["managedFields"]).filter(|it| it["subresource"] == "status");
    let mut managers = entries.filter_map(|it| it["manager"].as_str());
    managers
        .find_map(|it| it.strip_prefix(&marks::field_manager("")))
        .map(String::from)
}

pub async fn explain(api: &Api, parent: &Object, controller: &str) -> Explanation {
    let status = parent.status();
    let is_outdated = status["observedGeneration"]
        .as_i64()
        .is_some_and(|it| Some(it) != parent.generation);
    let unseen = is_outdated
        .then(|| Problem::waiting(reason::PROGRESSING, "no host has seen its new spec yet"));
    let mut explanation =
        Explanation::new(parent, controller, reported_obstacle(&status).or(unseen));
    let row = |child: &Object| Row {
        name: child.key.to_string(),
        state: state_of(child),
        pods: Vec::new(),
    };
    explanation.children = children_of(api, parent, controller)
        .await
        .iter()
        .map(row)
        .collect();
    explanation
}

/// Only the controller knows the kinds of its children, so this tries every kind.
async fn children_of(api: &Api, parent: &Object, controller: &str) -> Vec<Object> {
    let (mut resources, _) = api.stored_resources().await.unwrap_or_default();
    let mut kinds = HashSet::new();
    resources.retain(|it| kinds.insert(it.kind.clone()));
    let labels = &format!("{}={controller}", marks::CONTROLLER);
    let list = |resource: Resource| async move {
        let namespace = if resource.namespaced {
            &*parent.key.namespace
        } else {
            ""
        };
        api.list(&resource, namespace, labels)
            .await
            .unwrap_or_default()
    };
    let mut children = futures::stream::iter(resources)
        .map(list)
        .buffer_unordered(LISTS_AT_ONCE)
        .concat()
        .await;
    children.retain(|it| {
        it.marks
            .as_ref()
            .is_some_and(|marks| marks.parent_uid == parent.uid)
    });
    children.sort_by(|one, other| one.key.cmp(&other.key));
    children
}
