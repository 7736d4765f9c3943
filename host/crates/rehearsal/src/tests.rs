//! What a rehearsal finds in memory, with closures in place of plugins. The dry runs are in the cluster tests.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use oarlock_core::{
    guest::Call,
    model::{Answer, Grant, Object, ObjectKey, ObjectRef, Problem, Request, Snapshot, reason},
};
use oarlock_engine::{
    DecisionInput, Revision, decide,
    fake::{answered, config_map, configured_reconciler},
};
use oarlock_executor::backend::InMemory;
use serde_json::{Map, Value, json};

use crate::{Report, effect::rehearse, fleet::Totals};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// A revision whose answer is `answer`'s. Different functions need different names.
fn revision(
    name: &str,
    answer: impl Fn(&mut Call, &Request) -> Result<Answer, Problem> + Send + Sync + 'static,
) -> Revision {
    configured_reconciler(name, &Map::new(), answer)
}

fn answer(manifests: &[Value]) -> Answer {
    Answer {
        children: manifests.iter().map(answered).collect(),
        ..Answer::default()
    }
}

fn always(answer: Answer) -> Revision {
    revision(&format!("{answer:?}"), move |_, _| Ok(answer.clone()))
}

fn deployment(image: &str, replicas: i64) -> Value {
    let template = json!({"spec": {"containers": [{"name": "app", "image": image}]}});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": {"replicas": replicas, "template": template}})
}

fn broken() -> Problem {
    Problem::stalled(reason::PLUGIN_FAILED, "it broke")
}

fn input(
    revision: &Revision,
    parent: &Object,
    children: &BTreeMap<ObjectKey, Object>,
) -> DecisionInput {
    let kinds = [
        ("v1", "ConfigMap"),
        ("batch/v1", "Job"),
        ("apps/v1", "Deployment"),
        ("v1", "PersistentVolumeClaim"),
    ];
    let kinds = kinds.map(|(version, kind)| json!({"apiVersion": version, "kind": kind}));
    let parent_kind = json!({"apiVersion": "example.com/v1", "kind": "Thing", "allowDelete": true, "allowLabels": ["tier"]});
    let grant = Grant {
        controller: "things".into(),
        parent: serde_json::from_value(parent_kind).unwrap(),
        children: serde_json::from_value(json!(kinds)).unwrap(),
        ..Grant::default()
    };
    let view = Snapshot {
        children: children.clone(),
        ..Snapshot::default()
    };
    DecisionInput::new(
        revision.clone(),
        Arc::new(grant),
        parent.clone(),
        Arc::new(view),
        Timestamp::UNIX_EPOCH,
    )
}

/// Rehearses the candidate on parents that the current revision has reconciled `reconciles` times.
fn report_after(
    reconciles: usize,
    parents: usize,
    current: &Revision,
    candidate: &Revision,
) -> Report {
    let mut totals = Totals::default();
    for index in 0..parents {
        let metadata = json!({"namespace": "shop", "name": format!("p{index}"), "uid": index.to_string(), "generation": 1});
        let mut parent = Object::parse(
            json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": metadata}),
        )
        .unwrap();
        let mut children = BTreeMap::new();
        for _ in 0..reconciles {
            let input = input(current, &parent, &children);
            InMemory::carry_out(
                decide(&input).conclusion(),
                &input.grant,
                &mut parent,
                &mut children,
            );
        }
        let effect = rehearse(input(candidate, &parent, &children), Some(current), &|_| {
            None
        });
        totals.add(effect.unwrap(), Vec::new());
    }
    totals.finish(0)
}

fn report(current: &Revision, candidate: &Revision) -> Report {
    report_after(2, 1, current, candidate)
}

/// Each group as its action, its time unless that is the rollout's, its example and its changed paths.
fn groups(report: &Report) -> Vec<String> {
    let describe = |group: &crate::Group| {
        let group = json!(group);
        let is_create = group["action"] == "create";
        let paths = group["fields"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|_| !is_create)
            .map(|it| &it["path"]);
        let parts = [&group["action"], &group["when"], &group["example"]]
            .into_iter()
            .chain(paths);
        let parts = parts
            .filter_map(Value::as_str)
            .filter(|it| *it != "rollout");
        Vec::from_iter(parts).join(" ")
    };
    report.groups.iter().map(describe).collect()
}

#[test]
fn each_create_update_and_delete_is_counted() {
    let [same, edited] = ["same", "edited"].map(|name| config_map(name, "1"));
    let current = always(answer(&[same.clone(), edited, config_map("dropped", "1")]));
    let candidate = always(answer(&[
        same,
        config_map("edited", "2"),
        config_map("new", "1"),
    ]));
    let sum = report(&current, &candidate).sum;
    assert_eq!((sum.create, sum.update, sum.delete), (1, 1, 1));
    assert_eq!((sum.parents, sum.children, sum.failed), (1, 3, 0));
    assert!(
        sum.samples[0].ends_with("dropped would be deleted"),
        "{:?}",
        sum.samples
    );
}

#[test]
fn a_change_that_the_current_revision_is_about_to_make_is_not_counted() {
    let current = always(answer(&[config_map("a", "1")]));
    let candidate = always(answer(&[config_map("a", "1"), config_map("b", "1")]));
    assert_eq!(
        groups(&report_after(0, 1, &current, &candidate)),
        ["create ConfigMap shop/b"]
    );
}

#[test]
fn a_failure_counts_only_if_the_parent_works_today() {
    let failing = |name| revision(name, |_, _| Err(broken()));
    assert_eq!(report(&always(answer(&[])), &failing("new")).sum.failed, 1);

    let already_failing = report(&failing("old"), &failing("new")).sum;
    assert_eq!(
        (already_failing.failed, already_failing.failing.len()),
        (0, 1)
    );
}

#[test]
fn what_the_plugin_does_once_a_child_is_ready_is_found() {
    let staged = revision("staged", |_, request| {
        let is_up = (0..request.child_count()).any(|index| {
            request.child_target(index).unwrap().kind == "Deployment"
                && request.child_health(index).unwrap().0
        });
        let old = (!is_up).then(|| config_map("old", "1"));
        Ok(answer(&Vec::from_iter(
            [deployment("app:1", 1)].into_iter().chain(old),
        )))
    });
    assert_eq!(
        groups(&report(&always(answer(&[config_map("old", "1")])), &staged)),
        ["delete ConfigMap shop/old", "create Deployment shop/web"]
    );
}

#[test]
fn only_a_new_pod_template_counts_as_a_restart() {
    let restarts = |old, new| {
        report(&always(answer(&[old])), &always(answer(&[new])))
            .sum
            .restart
    };
    assert_eq!(restarts(deployment("app:1", 1), deployment("app:2", 1)), 1);
    assert_eq!(restarts(deployment("app:1", 1), deployment("app:1", 5)), 0);
    assert_eq!(restarts(deployment("app:1", 0), deployment("app:2", 0)), 0);
}

#[test]
fn changes_to_the_parent_itself_are_found() {
    let labelling = Answer {
        labels: [("tier".into(), "gold".into())].into(),
        status: Some(r#"{"phase": "Up"}"#.into()),
        ..Answer::default()
    };
    let report = report(&always(answer(&[])), &always(labelling));
    assert_eq!(
        groups(&report),
        [
            "edit Thing shop/p0 metadata.labels.tier",
            "status Thing shop/p0 status.phase"
        ]
    );
    assert_eq!(report.sum.edited_parents, 1);
}

#[test]
fn a_parents_deletion_takes_its_children_and_counts_even_if_it_comes_at_the_requeue() {
    let expiring = |days: u32| {
        revision(&days.to_string(), move |call, _| {
            call.reads.mark_unrepeatable();
            let left = (Timestamp::UNIX_EPOCH + DAY * days).duration_since(call.now);
            Ok(Answer {
                delete_parent: left.is_negative(),
                requeue_after: Some(left.unsigned_abs()),
                ..answer(&[config_map("a", "1")])
            })
        })
    };
    let shorter = report(&expiring(30), &expiring(2));
    assert_eq!(
        groups(&shorter),
        [
            "delete requeue ConfigMap shop/a",
            "delete requeue Thing shop/p0"
        ]
    );
    assert_eq!(
        shorter.groups[0].at.as_deref(),
        Some("1970-01-03T00:00:01Z")
    );
    assert_eq!(shorter.sum.delete, 2);
    assert!(report(&expiring(2), &expiring(30)).groups.is_empty());
}

#[test]
fn a_failure_at_the_requeue_counts() {
    let renewing = |can_renew: bool| {
        revision(&can_renew.to_string(), move |call, _| {
            call.reads.mark_unrepeatable();
            let is_due = call.now > Timestamp::UNIX_EPOCH + DAY;
            let renewed = Answer {
                requeue_after: Some(DAY),
                ..answer(&[config_map("certificate", &is_due.to_string())])
            };
            Some(renewed)
                .filter(|_| can_renew || !is_due)
                .ok_or_else(broken)
        })
    };
    assert_eq!(
        groups(&report(&renewing(true), &renewing(false))),
        ["fail requeue it broke"]
    );
    assert!(report(&renewing(false), &renewing(true)).sum.failed == 0);
}

#[test]
fn a_parent_that_never_settles_has_failed() {
    let random = revision("random", |call, _| {
        call.reads.mark_unrepeatable();
        Ok(answer(&[config_map("a", &format!("{:?}", call.seed))]))
    });
    let timed = revision("timed", |call, _| {
        call.reads.mark_unrepeatable();
        Ok(answer(&[deployment(&call.now.as_second().to_string(), 1)]))
    });
    for candidate in [random, timed] {
        let sum = report(&always(answer(&[])), &candidate).sum;
        assert_eq!(sum.failed, 1);
        assert!(
            sum.samples[0].contains("it never settles"),
            "{:?}",
            sum.samples
        );
    }
}

#[test]
fn a_long_chain_of_children_settles() {
    let named = |index: usize| {
        let mut manifest = deployment("app:1", 1);
        manifest["metadata"]["name"] = format!("d{index}").into();
        manifest
    };
    let mut chain = answer(&Vec::from_iter((0..40).map(named)));
    for (index, child) in chain.children.iter_mut().enumerate().skip(1) {
        child.options.after = vec![index - 1];
    }
    let report = report(&always(answer(&[])), &always(chain));
    assert_eq!(
        (report.sum.create, report.sum.failed, report.groups.len()),
        (40, 0, 1)
    );
}

#[test]
fn changes_behind_a_child_that_the_plugin_calls_unready_are_found_and_the_wait_is_named() {
    let mut gated = answer(&[config_map("gate", "1"), config_map("behind", "1")]);
    gated.children[0].options.ready = Some(false);
    gated.children[1].options.after = vec![0];
    assert_eq!(
        groups(&report(
            &always(answer(&[config_map("old", "1")])),
            &always(gated)
        )),
        [
            "delete waiting ConfigMap shop/old",
            "create ConfigMap shop/gate",
            "create waiting ConfigMap shop/behind",
            "wait waiting for ConfigMap shop/gate to become ready",
        ]
    );
}

#[test]
fn the_delete_of_a_claim_is_marked_as_needing_a_person() {
    let claim = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {}});
    let report = report(&always(answer(&[claim])), &always(answer(&[])));
    assert_eq!(report.sum.with_data, ["PersistentVolumeClaim shop/data"]);
    assert!(report.groups[0].needs_confirmation);
}

#[test]
fn two_parents_cannot_both_create_one_name() {
    let shared = always(answer(&[config_map("shared", "1")]));
    let sum = report_after(1, 3, &always(answer(&[])), &shared).sum;
    assert_eq!((sum.create, sum.failed), (1, 2));
}

#[test]
fn each_group_has_a_representative_up_to_a_tenth_of_the_parents() {
    let named = |changed: bool| {
        revision(&changed.to_string(), move |_, request| {
            let parent: Value = serde_json::from_str(&request.parent_without_status()).unwrap();
            let uid: usize = parent["metadata"]["uid"].as_str().unwrap().parse().unwrap();
            let mut child = config_map(&format!("c{uid}"), "1");
            if changed {
                child["data"][format!("new-{}", uid % 3)] = "1".into();
            }
            Ok(answer(&[child]))
        })
    };
    let chosen = |parents| {
        report_after(1, parents, &named(false), &named(true))
            .sum
            .representatives
            .len()
    };
    assert_eq!([chosen(5), chosen(20), chosen(100)], [1, 2, 3]);
}

/// Whether the request has a child of this kind that is ready.
fn has_ready(request: &Request, kind: &str) -> bool {
    let is_it = |index| {
        request.child_target(index).unwrap().kind == kind && request.child_health(index).unwrap().0
    };
    (0..request.child_count()).any(is_it)
}

fn field_of_deployment(request: &Request, pointer: &str) -> Option<String> {
    let target = ObjectRef {
        api_version: "apps/v1".into(),
        kind: "Deployment".into(),
        namespace: None,
        name: "web".into(),
    };
    request.child_field(target, pointer.into())
}

#[test]
fn a_job_that_has_not_succeeded_is_lost_when_it_is_replaced_even_after_a_wait() {
    let migrating = |image: &str| {
        let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": {"template": image}});
        let mut answer = answer(&[deployment(image, 1), job]);
        answer.children[1].options.once = true;
        answer.children[1].options.update_after = vec![0];
        always(answer)
    };
    let found = groups(&report(&migrating("1"), &migrating("2")));
    assert_eq!(found[0], "recreate Job shop/migrate spec.template");
}

#[test]
fn a_child_that_only_the_first_answer_leaves_out_counts_as_the_delete_gate_would_count_it() {
    let returning = revision("returning", |_, request| {
        let mut manifests = vec![deployment("app:1", 1), config_map("behind", "1")];
        manifests.extend(has_ready(request, "Deployment").then(|| config_map("old", "1")));
        let mut answer = answer(&manifests);
        answer.children[1].options.after = vec![0];
        Ok(answer)
    });
    let report = report(&always(answer(&[config_map("old", "1")])), &returning);
    assert_eq!(
        (&*groups(&report)[0], report.sum.deleted.len()),
        ("delete maybe ConfigMap shop/old", 1)
    );
}

#[test]
fn a_delete_that_waits_for_a_child_which_the_candidate_mends_is_the_candidates() {
    let moving = |image: &'static str| {
        revision(image, move |_, request| {
            let old = (!has_ready(request, "Deployment")).then(|| config_map("old", "1"));
            Ok(answer(&Vec::from_iter(
                [deployment(image, 1)].into_iter().chain(old),
            )))
        })
    };
    assert_eq!(
        groups(&report(&moving("broken"), &moving("mended")))[0],
        "delete ConfigMap shop/old"
    );
}

#[test]
fn a_workload_that_is_stopped_and_started_again_restarts() {
    let migrating = revision("migrating", |_, request| {
        let is_done = has_ready(request, "ConfigMap");
        Ok(answer(&[
            deployment("app:1", i64::from(is_done)),
            config_map("done", "1"),
        ]))
    });
    let report = report(&always(answer(&[deployment("app:1", 1)])), &migrating);
    assert_eq!(
        (&*groups(&report)[1], report.sum.restart),
        ("update Deployment shop/web spec.replicas", 1)
    );
}

#[test]
fn a_field_that_leaves_the_pod_template_restarts_though_the_current_revision_fails() {
    let mut placed = deployment("app:1", 1);
    placed["spec"]["template"]["spec"]["nodeName"] = "big".into();
    let fails_once_placed = revision("placing", move |_, request| match request.child_count() {
        0 => Ok(answer(&[placed.clone()])),
        _ => Err(broken()),
    });
    let report = report(
        &fails_once_placed,
        &always(answer(&[deployment("app:1", 1)])),
    );
    assert_eq!(
        groups(&report),
        ["update Deployment shop/web spec.template.spec.nodeName"]
    );
    assert_eq!(report.sum.restart, 1);
}

#[test]
fn a_plugin_may_take_many_steps_but_not_go_round_in_a_circle() {
    let scaling = |name: &str, next: fn(i64) -> i64| {
        revision(name, move |_, request| {
            let replicas = field_of_deployment(request, "/spec/replicas").unwrap();
            Ok(answer(&[deployment(
                "app:1",
                next(replicas.parse().unwrap()),
            )]))
        })
    };
    let current = always(answer(&[deployment("app:1", 1)]));
    assert_eq!(
        report(&current, &scaling("walk", |it| (it + 1).min(100)))
            .sum
            .failed,
        0
    );
    for (next, words) in [
        ((|it| 3 - it) as fn(i64) -> i64, "in a circle"),
        (|it| it + 1, "calls for another"),
    ] {
        let samples = report(&current, &scaling(words, next)).sum.samples;
        assert!(samples[0].contains(words), "{samples:?}");
    }
}

#[test]
fn each_parent_gets_other_random_bytes() {
    let naming = revision("naming", |call, request| {
        call.reads.mark_unrepeatable();
        let name = request
            .child_target(0)
            .map_or(format!("c{}", call.seed.unwrap()), |it| it.name);
        Ok(answer(&[config_map(&name, "1")]))
    });
    let sum = report_after(1, 3, &always(answer(&[])), &naming).sum;
    assert_eq!((sum.create, sum.failed), (3, 0));
}

/// A revision whose one child is `manifest`'s result, which changes after a day.
fn daily(name: &str, manifest: impl Fn(bool) -> Value + Send + Sync + 'static) -> Revision {
    revision(name, move |call, _| {
        call.reads.mark_unrepeatable();
        Ok(Answer {
            requeue_after: Some(DAY),
            ..answer(&[manifest(call.now > Timestamp::UNIX_EPOCH + DAY)])
        })
    })
}

#[test]
fn a_change_is_not_shown_again_at_the_requeue() {
    let with_replicas = |count: i64| {
        daily(&count.to_string(), move |is_due| {
            deployment(&is_due.to_string(), count)
        })
    };
    assert_eq!(
        groups(&report(&with_replicas(1), &with_replicas(2))),
        ["update Deployment shop/web spec.replicas"]
    );
}

#[test]
fn a_child_that_is_made_immutable_fails_when_it_is_due_to_change() {
    let renewing = |is_immutable: bool| {
        daily(&is_immutable.to_string(), move |is_due| {
            let mut manifest = config_map("certificate", &is_due.to_string());
            manifest["immutable"] = is_immutable.into();
            manifest
        })
    };
    let found = groups(&report(&renewing(false), &renewing(true)));
    assert!(
        found[0].starts_with("fail requeue ConfigMap shop/certificate cannot be changed"),
        "{found:?}"
    );
}
