//! What `why` and the web view have found out about one parent, in words.

use std::collections::HashMap;

use oarlock_core::{
    children::{ChildState, Family, Stage, Step, Write, status::reported_obstacle},
    model::{
        Health, Object, ObjectKey, Problem, Query, marks,
        pods::{PodReport, Trouble},
        reason,
    },
};
use oarlock_engine::Decision;
use oarlock_live::LiveController;

use serde::Serialize;

use crate::{
    cli::remedy,
    output::{DIM, GREEN, Phrase, RED, YELLOW, log_words},
};

/// All that is shown of one parent.
#[derive(Serialize)]
pub struct Explanation {
    pub parent: String,
    pub controller: String,
    pub state: Phrase,
    pub children: Vec<Row>,
    pub blockers: Vec<String>,
    pub remedy: Option<&'static str>,
    pub reads: Vec<String>,
    pub log: Vec<String>,
}

/// A child, or a Pod of one.
#[derive(Serialize)]
pub struct Row {
    pub name: String,
    pub state: Phrase,
    /// Those of a workload's Pods that have something wrong.
    pub pods: Vec<Row>,
}

impl Explanation {
    /// What follows from the parent itself and from its obstacle.
    pub fn new(parent: &Object, controller: &str, obstacle: Option<Problem>) -> Self {
        let state = match &obstacle {
            None => Phrase::new(GREEN, "Ready"),
            Some(obstacle) if obstacle.stalled => Phrase::new(RED, "Stalled"),
            Some(_) => Phrase::new(YELLOW, "Reconciling"),
        };
        let paused = parent
            .paused
            .then(|| format!("it is annotated {}", marks::PAUSED));
        let blockers = paused
            .into_iter()
            .chain(obstacle.as_ref().map(ToString::to_string))
            .collect();
        let stall = obstacle.filter(|it| it.stalled || it.reason == reason::AWAITING_VERSION);
        Self {
            parent: parent.key.to_string(),
            controller: controller.into(),
            state,
            children: Vec::new(),
            blockers,
            remedy: stall.and_then(|it| remedy::for_parent(&it.reason, &it.message)),
            reads: Vec::new(),
            log: Vec::new(),
        }
    }
}

pub fn explain(
    live: &LiveController,
    parent: &Object,
    family: &Family,
    pods: &HashMap<ObjectKey, PodReport>,
    decision: Option<&Decision>,
) -> Explanation {
    // Only the host knows whether its writes failed, so the status that it stored is preferred to
    // the local decision, unless the local decision is stalled.
    let reported = reported_obstacle(&parent.status()).filter(|_| !live.fleet.grant.decorates());
    let found = decision.and_then(|decision| decision.obstacle(parent));
    let obstacle = match found {
        Some(found) if found.stalled => Some(found),
        found => reported.or(found),
    };
    let mut explanation = Explanation::new(parent, live.controller.name(), obstacle);
    explanation.children = child_rows(family, pods, decision);
    let is_ignored = decision.is_some_and(|decision| decision.stage == Stage::Ignore);
    if parent.deleting && is_ignored && !parent.paused {
        explanation.blockers.insert(
            0,
            format!("the finalizers {}", parent.finalizers.join(", ")),
        );
    }
    if live.controller.spec.suspend {
        explanation
            .blockers
            .insert(0, "its controller is suspended".into());
    }

    if let Some(decision) = decision {
        // The host reads a PersistentVolumeClaim's StorageClass for itself, and likewise an object that is patched.
        let steps = || decision.plan.iter().flat_map(|plan| &plan.steps);
        let is_the_hosts = |query: &Query| {
            let is_class_of = |step: &Step| {
                step.storage_class
                    .as_ref()
                    .is_some_and(|(it, _)| it == query)
            };
            let is_only_patched = |key: &ObjectKey| {
                decision.targets.iter().any(|it| it.key == *key)
                    && decision.seen.iter().all(|it| it.key != *key)
            };
            steps().any(is_class_of) || matches!(query, Query::Get(key) if is_only_patched(key))
        };
        let mut reads: Vec<_> = decision
            .queries
            .iter()
            .filter(|query| !is_the_hosts(query))
            .filter_map(|query| describe_query(query, &decision.seen))
            .collect();
        reads.sort();
        for (read, reply) in decision.http.iter().flat_map(|it| &it.replies) {
            let mut line = format!("{read} ({})", reply.unpack().status);
            decision.mask.text(&mut line);
            reads.push(line);
        }
        explanation.reads = reads;
        explanation.log = decision.log.iter().map(log_words).collect();
    }
    explanation
}

/// The children that the plan has a step for, and then the others that exist.
fn child_rows(
    family: &Family,
    pods: &HashMap<ObjectKey, PodReport>,
    decision: Option<&Decision>,
) -> Vec<Row> {
    let plan = decision.and_then(|decision| decision.plan.as_ref().ok());
    let steps = plan.map_or(&[][..], |plan| &plan.steps);
    let troubles_of = |key: &ObjectKey| pods.get(key).map_or(&[][..], |report| &report.troubles);
    let mut rows: Vec<(&ObjectKey, Phrase)> = steps
        .iter()
        .map(|step| {
            (
                &step.key,
                describe_step(step, !troubles_of(&step.key).is_empty()),
            )
        })
        .collect();
    for child in family.members() {
        if steps.iter().any(|step| step.key == child.key) {
            continue;
        }
        let will_be_deleted = plan.is_some_and(|plan| {
            plan.deletes
                .iter()
                .chain(&plan.to_prune)
                .any(|it| it.key == child.key)
        });
        let is_held = decision.is_some_and(|it| it.held.iter().any(|held| held.key == child.key));
        let state = if is_held {
            Phrase::new(RED, "to be deleted, once that is confirmed")
        } else if !will_be_deleted || child.deleting {
            state_of(child)
        } else if child.key.kind.is_patch() {
            Phrase::new(YELLOW, "to be released")
        } else {
            Phrase::new(YELLOW, "to be deleted")
        };
        rows.push((&child.key, state));
    }

    let pod_row = |trouble: &Trouble| {
        let mut cause = trouble.cause.clone();
        if let Some(decision) = decision {
            decision.mask.text(&mut cause);
        }
        Row {
            name: trouble.pod.to_string(),
            state: Phrase::new(YELLOW, cause),
            pods: Vec::new(),
        }
    };
    let row = |(key, state): (&ObjectKey, Phrase)| Row {
        name: key.to_string(),
        state,
        pods: troubles_of(key).iter().map(pod_row).collect(),
    };
    rows.into_iter().map(row).collect()
}

/// What a child itself shows.
pub fn state_of(child: &Object) -> Phrase {
    match &child.health {
        _ if child.deleting => Phrase::new(YELLOW, "being deleted"),
        _ if child.key.kind.is_record() && !child.is_retained() => Phrase::new(DIM, "not checked"),
        Health::Ready if child.is_retained() => Phrase::new(GREEN, "ready, retained"),
        Health::Ready => Phrase::new(GREEN, "ready"),
        Health::Progressing => Phrase::new(YELLOW, "not ready"),
        Health::Waiting(cause) => Phrase::new(YELLOW, format!("not ready: {cause}")),
        Health::Suspended => Phrase::new(YELLOW, "suspended"),
        Health::Failed(cause) => Phrase::new(RED, format!("failed: {cause}")),
    }
}

fn describe_step(step: &Step, has_pod_rows: bool) -> Phrase {
    if let Some(obstacle) = step
        .record_obstacle()
        .filter(|_| step.state != ChildState::Taken)
    {
        let style = if obstacle.stalled { RED } else { YELLOW };
        return Phrase::new(style, format!("not ready: {}", obstacle.reason));
    }
    match (&step.state, step.write) {
        (ChildState::Waiting(earlier), _) => Phrase::new(DIM, format!("waits for {earlier}")),
        (ChildState::Held, _) => Phrase::new(RED, "to be recreated, once that is confirmed"),
        (ChildState::Taken, _) => Phrase::new(RED, "its name is taken"),
        (_, Some(Write::Create)) => Phrase::new(YELLOW, "missing"),
        (_, Some(Write::Repair)) => Phrase::new(YELLOW, "drifted"),
        (_, Some(Write::Update | Write::Recreate)) => Phrase::new(YELLOW, "out of date"),
        (ChildState::Ready, _) if step.existing.is_none() => {
            Phrase::new(GREEN, "has succeeded, and is gone")
        }
        (ChildState::Ready, _) => Phrase::new(GREEN, "ready"),
        (ChildState::Suspended, _) => Phrase::new(YELLOW, "suspended"),
        (ChildState::Progressing, _) => Phrase::new(YELLOW, "not ready"),
        (ChildState::Leaving, _) => Phrase::new(YELLOW, "being deleted"),
        (ChildState::Failed(_), _) if has_pod_rows => Phrase::new(RED, "failed"),
        (ChildState::Failed(cause), _) => Phrase::new(RED, format!("failed: {cause}")),
    }
}

fn describe_query(query: &Query, seen: &[Object]) -> Option<String> {
    let found = seen.iter().filter(|object| query.matches(object)).count();
    Some(match query {
        Query::Patches(_) => return None,
        Query::Get(key) => format!("{key}{}", if found == 0 { " (absent)" } else { "" }),
        Query::Select {
            kind,
            namespace,
            selector,
        } => format!(
            "every {} in {} matching \"{selector}\" ({found} found)",
            kind.kind,
            namespace.as_deref().unwrap_or("any namespace")
        ),
    })
}
