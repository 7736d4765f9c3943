//! Prints what `why` has found out about one parent.

use std::collections::HashMap;

use oarlock_core::{
    children::{ChildState, Family, Stage, Step, Write, status::reported_obstacle},
    model::{Health, Object, ObjectKey, Query, marks, pods::PodReport, reason},
};
use oarlock_engine::Decision;
use oarlock_live::LiveController;

use crate::cli::{
    output::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, log_line, paint},
    remedy,
};

/// Prints the report on one parent. Returns whether nothing blocks it.
pub fn explain(
    live: &LiveController,
    parent: &Object,
    family: &Family,
    pods: &HashMap<ObjectKey, PodReport>,
    decision: Option<&Decision>,
) -> bool {
    // Only the host knows whether its writes failed, so the status that it stored is preferred to
    // the local decision, unless the local decision is stalled.
    let reported = reported_obstacle(&parent.status()).filter(|_| !live.fleet.grant.decorates());
    let found = decision.and_then(|decision| decision.obstacle(parent));
    let obstacle = match found {
        Some(found) if found.stalled => Some(found),
        found => reported.or(found),
    };
    let state = match &obstacle {
        None => paint(GREEN, "Ready"),
        Some(obstacle) if obstacle.stalled => paint(RED, "Stalled"),
        Some(_) => paint(YELLOW, "Reconciling"),
    };
    say!(
        "{}  {state}  {}",
        paint(BOLD, &parent.key),
        paint(DIM, format!("controller/{}", live.controller.name()))
    );
    print_children(family, pods, decision);

    let mut blockers = Vec::new();
    if parent.paused {
        blockers.push(format!("it is annotated {}", marks::PAUSED));
    }
    if live.controller.spec.suspend {
        blockers.push("its controller is suspended".into());
    }
    let is_ignored = decision.is_some_and(|decision| decision.stage == Stage::Ignore);
    if parent.deleting && is_ignored && !parent.paused {
        blockers.push(format!("the finalizers {}", parent.finalizers.join(", ")));
    }
    if let Some(obstacle) = &obstacle {
        blockers.push(obstacle.to_string());
    }
    let blockers: Vec<_> = blockers.iter().map(|line| paint(PLAIN, line)).collect();
    section("Blocked by", &blockers);
    let stall = obstacle.filter(|it| it.stalled || it.reason == reason::AWAITING_VERSION);
    let remedy = stall.and_then(|it| remedy::for_parent(&it.reason, &it.message));
    section("Remedy", &Vec::from_iter(remedy.map(str::to_owned)));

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
            .filter_map(|query| Some(paint(PLAIN, describe_query(query, &decision.seen)?)))
            .collect();
        reads.sort();
        for (read, reply) in decision.http.iter().flat_map(|it| &it.replies) {
            let mut line = format!("{read} ({})", reply.unpack().status);
            decision.mask.text(&mut line);
            reads.push(paint(PLAIN, line));
        }
        section("Read", &reads);
        let log: Vec<_> = decision.log.iter().map(log_line).collect();
        section("Log", &log);
    }
    blockers.is_empty()
}

/// Prints a tree of the children that the plan has a step for, and then of the others that exist. Below
/// a workload are those of its Pods that have something wrong.
fn print_children(
    family: &Family,
    pods: &HashMap<ObjectKey, PodReport>,
    decision: Option<&Decision>,
) {
    let plan = decision.and_then(|decision| decision.plan.as_ref().ok());
    let steps = plan.map_or(&[][..], |plan| &plan.steps);
    let troubles_of = |key: &ObjectKey| pods.get(key).map_or(&[][..], |report| &report.troubles);
    let mut rows: Vec<(&ObjectKey, String)> = steps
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
        let state = match &child.health {
            _ if is_held => paint(RED, "to be deleted, once that is confirmed"),
            _ if child.deleting => paint(YELLOW, "being deleted"),
            _ if will_be_deleted && child.key.kind.is_patch() => paint(YELLOW, "to be released"),
            _ if will_be_deleted => paint(YELLOW, "to be deleted"),
            _ if child.key.kind.is_record() && !child.is_retained() => paint(DIM, "not checked"),
            Health::Ready if child.is_retained() => paint(GREEN, "ready, retained"),
            Health::Ready => paint(GREEN, "ready"),
            Health::Progressing => paint(YELLOW, "not ready"),
            Health::Waiting(cause) => paint(YELLOW, format!("not ready: {cause}")),
            Health::Suspended => paint(YELLOW, "suspended"),
            Health::Failed(cause) => paint(RED, format!("failed: {cause}")),
        };
        rows.push((&child.key, state));
    }

    let width_of = |key: &ObjectKey| key.to_string().chars().count();
    let width = rows.iter().map(|(key, _)| width_of(key)).max().unwrap_or(0);
    for (index, (key, state)) in rows.iter().enumerate() {
        let is_last = index + 1 == rows.len();
        let branch = if is_last { "└─" } else { "├─" };
        let padding = " ".repeat(width - width_of(key));
        say!("{branch} {}{padding}  {state}", paint(PLAIN, key));

        let troubles = troubles_of(key);
        let trunk = if is_last { " " } else { "│" };
        for (index, trouble) in troubles.iter().enumerate() {
            let branch = if index + 1 == troubles.len() {
                "└─"
            } else {
                "├─"
            };
            let mut cause = trouble.cause.clone();
            if let Some(decision) = decision {
                decision.mask.text(&mut cause);
            }
            say!(
                "{trunk}  {branch} {}  {}",
                paint(PLAIN, &trouble.pod),
                paint(YELLOW, cause)
            );
        }
    }
}

fn section(title: &str, lines: &[String]) {
    if !lines.is_empty() {
        say!(
            "\n{}\n  {}",
            paint(BOLD, format!("{title}:")),
            lines.join("\n  ")
        );
    }
}

fn describe_step(step: &Step, has_pod_rows: bool) -> String {
    if let Some(obstacle) = step
        .record_obstacle()
        .filter(|_| step.state != ChildState::Taken)
    {
        let style = if obstacle.stalled { RED } else { YELLOW };
        return paint(style, format!("not ready: {}", obstacle.reason));
    }
    match (&step.state, step.write) {
        (ChildState::Waiting(earlier), _) => paint(DIM, format!("waits for {earlier}")),
        (ChildState::Held, _) => paint(RED, "to be recreated, once that is confirmed"),
        (ChildState::Taken, _) => paint(RED, "its name is taken"),
        (_, Some(Write::Create)) => paint(YELLOW, "missing"),
        (_, Some(Write::Repair)) => paint(YELLOW, "drifted"),
        (_, Some(Write::Update | Write::Recreate)) => paint(YELLOW, "out of date"),
        (ChildState::Ready, _) if step.existing.is_none() => {
            paint(GREEN, "has succeeded, and is gone")
        }
        (ChildState::Ready, _) => paint(GREEN, "ready"),
        (ChildState::Suspended, _) => paint(YELLOW, "suspended"),
        (ChildState::Progressing, _) => paint(YELLOW, "not ready"),
        (ChildState::Leaving, _) => paint(YELLOW, "being deleted"),
        (ChildState::Failed(_), _) if has_pod_rows => paint(RED, "failed"),
        (ChildState::Failed(cause), _) => paint(RED, format!("failed: {cause}")),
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
