//! Children with the `once` option, which run to success and may then be deleted without being
//! created again.

use crate::support::*;

fn collected_job(image: &str) -> Value {
    child(
        "Job",
        "migrate",
        merged(
            job_spec(image),
            json!({"spec": {"ttlSecondsAfterFinished": 0}}),
        ),
    )
}

fn creations(audit: &Audit) -> usize {
    audit
        .writes()
        .iter()
        .filter(|write| write.resource == "jobs" && write.code == 201)
        .count()
}

#[test]
fn a_job_that_is_collected_runs_again_only_for_new_content_even_if_it_ends_while_no_host_runs() {
    let mut world = World::new();
    world.start_controllers();
    let mut host = world.host();
    world.controller(json!({"children": rules(&["Job", "ConfigMap"])}));
    let script = |image: &str| json!({"children": [with_option(collected_job(image), "once"), merged(config_map("app", image), json!({"after": [0]}))]});
    let audit = world.audit();
    world.fails("p", script("v1"), "Progressing", "Job shop/migrate");
    host.process.stop();
    let _kubelet = Kubelet::start(&world);
    world.wait("Job", "shop/migrate", |it| {
        it["status"]["completionTime"].is_string()
    });

    host = world.host();
    world.holds("shop/app", "v1");
    world.wait_gone("Job", "shop/migrate");
    let _host = world.restart(host);
    assert_eq!(
        condition(&world.reconciled_again("p"), "Ready")["status"],
        "True"
    );
    world
        .oarlock(&["why", "puppet/p", "-n", "shop"])
        .exits(0, "has succeeded, and is gone");
    assert_eq!(creations(&audit), 1);

    world.plays("p", script("v2"));
    world.wait_gone("Job", "shop/migrate");
    world.reconciled_again("p");
    assert_eq!(creations(&audit), 2);
    assert!(
        world
            .list("Event", "shop")
            .iter()
            .all(|event| event["reason"] != "JobWillRerun")
    );
    assert!(
        world.plays("p", json!({}))["metadata"]["annotations"].is_null(),
        "the record goes with the child"
    );
}

#[test]
fn only_success_counts_however_soon_the_child_is_deleted_after_it() {
    let world = World::new();
    let proxy = Proxy::start(&world, "host");
    let _host = world.host_behind(&proxy);
    world.controller(json!({"children": rules(&["Job", "Pod"])}));
    let pod = with_option(child("Pod", "task", pod_spec("a")), "once");
    world.fails(
        "p",
        json!({"children": [with_option(collected_job("v1"), "once"), pod]}),
        "Progressing",
        "",
    );

    // A Pod that is only running has not succeeded.
    world.set_pod_ready("shop/task");
    world.reconciled_again("p");
    for (kind, name) in [("Job", "shop/migrate"), ("Pod", "shop/task")] {
        let first = uid(&world.get(kind, name));
        world.delete(kind, name);
        world.wait(kind, name, |it| uid(it) != first);
    }

    let audit = world.audit();
    proxy.hold(Some("jobs"));
    world.complete_job("shop/migrate");
    world.delete("Job", "shop/migrate");
    proxy.hold(None);
    world.patch(
        "Pod",
        "shop/task/status",
        json!({"status": {"phase": "Succeeded"}}),
    );
    world.delete("Pod", "shop/task");
    world.ready("Puppet", "shop/p");
    world.reconciled_again("p");
    assert_eq!(child_writes(&audit), NONE);
}

#[test]
fn a_create_only_job_runs_once_though_its_manifest_is_never_the_same() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Job"])}));
    let job = with_option(with_option(collected_job("$random"), "once"), "createOnly");
    world.fails("p", json!({"children": [job]}), "Progressing", "");
    world.complete_job("shop/migrate");
    let record = world.ready("Puppet", "shop/p")["metadata"]["annotations"].take();
    world.delete("Job", "shop/migrate");
    assert_eq!(
        world.reconciled_again("p")["metadata"]["annotations"],
        record
    );
    assert!(!world.has("Job", "shop/migrate"));
}

#[test]
fn a_job_that_fails_is_not_collected_and_so_runs_once() {
    let mut world = World::new();
    world.start_controllers();
    let kubelet = Kubelet::start(&world);
    kubelet.judge(|_| Fate::Failed);
    let host = world.host();
    world.controller(json!({"children": rules(&["Job"])}));
    let audit = world.audit();
    for (parent, option) in [("plain", "once"), ("create-only", "createOnly")] {
        let fields = json!({"metadata": {"name": parent}, "spec": {"backoffLimit": 0}});
        let job = merged(
            collected_job("v1"),
            json!({"manifest": fields, "once": true, option: true}),
        );
        world.fails(
            parent,
            json!({"children": [job]}),
            "ChildFailed",
            "backoff limit",
        );
    }
    world.reconcile_all(&host, "Puppet");
    assert_eq!(creations(&audit), 2);
    let times_to_live = world
        .list("Job", "shop")
        .into_iter()
        .map(|mut job| job["spec"]["ttlSecondsAfterFinished"].take());
    assert_eq!(Vec::from_iter(times_to_live), [Value::Null, Value::Null]);
}

#[test]
fn a_job_with_a_time_to_live_and_without_the_option_gets_a_warning() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Job"])}));
    world.script("p", json!({"children": [collected_job("v1")]}));
    assert_eq!(
        world.event("JobWillRerun", "Job shop/migrate will run again")["type"],
        "Warning"
    );
    assert_eq!(
        world.get("Job", "shop/migrate")["spec"]["ttlSecondsAfterFinished"],
        0
    );
}
