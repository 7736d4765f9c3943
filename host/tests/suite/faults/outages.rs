//! A control plane that is stopped, restored or cut off under a running host.

use crate::support::{oracle::Record, *};

fn script(children: &[(&str, &str)]) -> Value {
    json!({"children": children.iter().map(|(name, value)| config_map(name, value)).collect::<Value>()})
}

/// Restores etcd under a running host. With `passes_old_versions`, the restored cluster moves past
/// the old resourceVersions before the host reaches it again, so that its watches could be resumed
/// without an error.
fn survives_a_restore(passes_old_versions: bool) {
    let mut world = World::new();
    let proxy = Proxy::start(&world, "host");
    let host = world.host_behind(&proxy);
    world.controller(json!({}));
    world.plays("p", script(&[("changed", "saved"), ("dropped", "saved")]));
    let saved = ["shop/changed", "shop/dropped"].map(|name| world.get("ConfigMap", name));
    world.save_etcd();

    let churn = |world: &World, count: usize| {
        world.apply_all(
            (0..count).map(|index| object("ConfigMap", &format!("default/c{index}"), json!({}))),
        );
    };
    churn(&world, 100);
    world.plays("p", script(&[("changed", "lost"), ("added", "lost")]));
    world.plays("lost", script(&[("of-lost", "lost")]));
    proxy.cut(true);
    world.restore_etcd();
    world.restart_api_server();
    if passes_old_versions {
        churn(&world, 300);
    }
    let audit = world.audit();
    proxy.cut(false);

    world.reconciled_again("p");
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["total"] == 1
    });
    assert_eq!(
        ["shop/changed", "shop/dropped"].map(|name| world.get("ConfigMap", name)),
        saved
    );
    assert_eq!(child_writes(&audit), NONE);
    world.patch(
        "ConfigMap",
        "shop/dropped",
        json!({"data": {"key": "drifted"}}),
    );
    world.holds("shop/dropped", "saved");
    world.plays("new", script(&[("of-new", "new")]));
    eventually("it is ready", || host.is_ready());
}

#[test]
fn after_a_restore_of_etcd_to_earlier_versions_the_host_serves_what_was_restored() {
    survives_a_restore(false);
}

#[test]
fn after_a_restore_of_etcd_that_has_passed_the_old_versions_the_host_serves_what_was_restored() {
    survives_a_restore(true);
}

#[test]
fn a_delete_is_confirmed_against_the_live_parent() {
    let world = World::new();
    let proxy = Proxy::start(&world, "host");
    let _host = world.host_behind(&proxy);
    world.controller(json!({"children": rules(&["ConfigMap", "Pod"])}));
    world.plays("p", script(&[("data", "")]));
    // The ConfigMap `data` leaves the answer, but is not pruned until the Pod is ready.
    let pod = child("Pod", "first", pod_spec("a"));
    let next = merged(config_map("next", ""), json!({"after": [0]}));
    world.fails(
        "p",
        json!({"children": [pod, next]}),
        "Progressing",
        "Pod shop/first",
    );

    let audit = world.audit();
    proxy.hold(Some("puppets"));
    world.script(
        "p",
        json!({"children": [pod, next, config_map("data", "")]}),
    );
    world.set_pod_ready("shop/first");
    world.ready("Puppet", "shop/p");
    assert_eq!(child_writes(&audit), ["patch configmaps shop/next"]);
}

#[test]
fn a_host_that_cannot_reach_the_api_server_is_not_ready_and_catches_up_when_it_can() {
    let mut world = World::new();
    let host = world.host();
    world.controller(json!({}));
    world.plays("p", script(&[("a", "one")]));
    assert!(host.is_ready());
    world.save_etcd();
    world.restore_etcd();
    eventually("it is not ready", || {
        !host.is_ready() && host.metric("oarlock_stale_watches", "") > 0.0
    });
    world.restart_api_server();
    world.plays("p", script(&[("a", "two")]));
    eventually("it is ready", || {
        host.is_ready() && host.metric("oarlock_stale_watches", "") == 0.0
    });
}

#[test]
fn connections_that_are_dropped_in_silence_are_noticed_and_replaced() {
    let world = World::new().with_timers("watch=6s");
    let nat = Nat::start(&world);
    let host = Host::start(&mut world.host_command("host", &nat.url), &world.scratch);
    world.controller(json!({}));
    world.plays("p", script(&[("a", "one")]));
    let timeouts = || host.metric_or_zero("oarlock_watch_timeouts_total", "puppet");
    let before = timeouts();
    nat.forget_connections();
    world.plays("p", script(&[("a", "two")]));
    assert!(timeouts() > before);
    world.controller(json!({"config": {"all": script(&[("a", "three")])}}));
    world.holds("shop/a", "three");
}

/// Rolls forty parents over to a new revision in two steps. `mishap` is called once the first step
/// has begun.
fn roll_out(mishap: impl FnOnce(&mut World, &Host)) -> Record {
    let mut world = World::new();
    let mut host = world.host();
    world.allow_group("narrow", "test.example", &[]);
    world.allow_group("narrow", "", &[]);
    let spec = |value: &str| {
        let gate = merged(rule("Secret"), json!({"name": "gate"}));
        let config = json!({"all": {"children": [config_map("$name", value)], "reads": [gate]}});
        json!({"serviceAccountName": "narrow", "reads": rules(&["Secret"]), "config": config, "rollout": {"approval": "Manual", "steps": [{"percent": 50}]}})
    };
    world.controller(merged(spec("old"), json!({"rollout": null})));
    world.apply_all(
        (0..40).map(|index| object("Puppet", &format!("shop/p{index}"), json!({"spec": {}}))),
    );
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["ready"] == 40
    });
    world.declare("puppet", spec("new"));
    world.unready("WasmController", "puppet", "Held", "");
    let audit = world.audit();
    mishap(&mut world, &host);
    world
        .oarlock(&["rollout", "status", "puppet"])
        .exits(0, "is Ready");
    Record::take(&world, &audit, &["Puppet", "ConfigMap"], &mut host, || {
        world.host()
    })
}

fn approve(world: &World) {
    let candidate = world.get("WasmController", "puppet")["status"]["candidate"]["revision"].take();
    world.patch(
        "WasmController",
        "puppet",
        json!({"metadata": {"annotations": {"oarlock.dev/approve": candidate}}}),
    );
}

/// Makes the controller read-only in this API group until the host has been refused for a while.
/// `provoke` must cause a write.
fn refuse_for_a_moment(world: &World, host: &Host, group: &str, provoke: impl FnOnce()) {
    let refusals = || host.metric_or_zero("oarlock_api_requests_total", "code=\"403\"");
    let before = refusals();
    let read_only =
        json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    world.patch(
        "ClusterRole",
        &format!("narrow-{group}-all"),
        json!({"rules": read_only}),
    );
    let resource = if group.is_empty() {
        "configmaps"
    } else {
        "puppets"
    };
    eventually("the right is gone", || {
        !world.allows(&format!(
            "patch {resource} --as=system:serviceaccount:oarlock-system:narrow"
        ))
    });
    provoke();
    eventually("the host has been refused again and again", || {
        refusals() > before + 30.0
    });
}

#[test]
fn a_rollout_outlasts_a_restart_of_the_api_server_and_rbac_that_is_missing_for_a_moment() {
    let undisturbed = roll_out(|world, _| approve(world));
    let disturbed = roll_out(|world, host| {
        refuse_for_a_moment(world, host, "", || approve(world));
        world.restart_api_server();
        refuse_for_a_moment(world, host, "test.example", || {
            world.allow_group("narrow", "", &[])
        });
        world.allow_group("narrow", "test.example", &[]);
    });
    disturbed.assert_equals(&undisturbed, "refusals in mid-rollout");
}

#[test]
fn a_refusal_that_lasts_stalls_the_parent() {
    let world = World::new().with_timers("patience=5s");
    let _host = world.host();
    world.controller(json!({}));
    world.apply(object(
        "Namespace",
        "shop",
        json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}}),
    ));
    world.controller(json!({"children": rules(&["Pod", "ConfigMap"])}));
    let refused = [
        ("forbidden", child("Pod", "a", pod_spec("a"))),
        ("misfit", child("ConfigMap", "a", json!({"datum": {}}))),
    ];
    for (name, child) in &refused {
        let parent = world.fails(name, json!({"children": [child]}), "ApplyFailed", "");
        assert!(condition(&parent, "Stalled").is_null(), "{name}");
    }
    for (name, _) in refused {
        world.wait("Puppet", &format!("shop/{name}"), |it| {
            condition(it, "Stalled")["reason"] == "ApplyFailed"
        });
    }
}
