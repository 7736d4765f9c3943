//! A second version of a parent kind: the conversion webhook, the there-and-back check and the
//! storage migration.

use std::{collections::BTreeMap, time::Duration};

use crate::support::*;

const ROUTES: (&str, &str) = ("WasmController", "scheduled-route");
const ROUTE_CRD: (&str, &str) = ("CustomResourceDefinition", "busroutes.examples.oarlock.dev");

/// A cluster, and the port on which its API server calls the webhook.
fn stage() -> (World, u16) {
    let world = World::new();
    world.allow_webhook();
    (world, free_port())
}

/// Like [`stage`], but a storage migration hardly waits for other API servers, since there are none.
fn stage_with_quick_migration() -> (World, u16) {
    let (world, port) = stage();
    (world.with_timers("migration=500ms"), port)
}

/// The path of an object in `shop`, or of the collection if `name` is empty, in another version.
fn path_in(version: &str, kind: &str, name: &str) -> String {
    Client::path(kind, &format!("shop/{name}")).replace("/v1/", &format!("/{version}/"))
}

fn read_in(world: &World, version: &str, kind: &str, name: &str) -> Value {
    until("it can be read", || {
        world.call("GET", &path_in(version, kind, name), None)
    })
}

fn specs_in(world: &World, version: &str) -> BTreeMap<String, Value> {
    let list = read_in(world, version, "BusRoute", "");
    let items = list["items"].as_array().unwrap().iter();
    items
        .map(|it| (text(&it["metadata"]["name"]).to_owned(), it["spec"].clone()))
        .collect()
}

fn apply_in(world: &World, version: &str, manager: &str, name: &str, spec: Value) -> Value {
    let api_version = format!("examples.oarlock.dev/{version}");
    let route = object(
        "BusRoute",
        &format!("shop/{name}"),
        json!({"apiVersion": api_version, "spec": spec}),
    );
    let path = format!(
        "{}?fieldManager={manager}&force=true",
        path_in(version, "BusRoute", name)
    );
    until("it can be applied", || {
        world.call("PATCH", &path, Some(("apply-patch+yaml", &route)))
    })
}

fn v1_spec(index: usize) -> Value {
    json!({"number": index.to_string(), "active": !index.is_multiple_of(10), "schedule": format!("{} 3 * * *", index % 60)})
}

fn v2_spec(index: usize) -> Value {
    let old = v1_spec(index);
    json!({"line": old["number"], "inService": old["active"], "report": {"schedule": old["schedule"]}})
}

fn route(index: usize) -> Value {
    object(
        "BusRoute",
        &format!("shop/r{index}"),
        json!({"spec": v1_spec(index)}),
    )
}

fn stored_versions(world: &World) -> Value {
    world.get(ROUTE_CRD.0, ROUTE_CRD.1)["status"]["storedVersions"].take()
}

#[test]
fn slow_a_thousand_parents_reach_v2_though_the_host_is_killed_and_the_rollout_is_undone_and_retried()
 {
    const PARENTS: usize = 1000;
    let (world, port) = stage();
    let mut host = Some(world.host_with_webhook(port, port));
    world.load("scheduled-route");
    world.apply_all((0..PARENTS).map(route));
    world.wait(ROUTES.0, ROUTES.1, |it| {
        it["status"]["parents"]["ready"] == PARENTS
    });
    let child_uids = || {
        world
            .list("CronJob", "shop")
            .iter()
            .map(uid)
            .collect::<Vec<_>>()
    };
    let uids_before = child_uids();
    assert_eq!(uids_before.len(), PARENTS / 10 * 9);

    // Kills the host at random moments until the status is as wanted. Each host lives longer than the
    // last, so that one of them gets through. Returns how many were killed.
    let mut random = fastrand::Rng::with_seed(15);
    let mut kill_until = |is_done: &dyn Fn(&Value) -> bool| {
        for kills in 0..12 {
            let lifetime = Duration::from_millis(random.u64(500..4000) << kills.min(5));
            let started = std::time::Instant::now();
            while started.elapsed() < lifetime {
                if is_done(&world.get(ROUTES.0, ROUTES.1)) {
                    return kills;
                }
                std::thread::sleep(Duration::from_millis(100));
            }
            drop(host.take());
            world.forget_leader();
            host = Some(world.host_with_webhook(port, port));
        }
        panic!("{:#}", world.get(ROUTES.0, ROUTES.1)["status"]);
    };
    let is_ready = |it: &Value| condition(it, "Ready")["status"] == "True";
    // Starts a command, and ends it once it has changed the spec.
    let start = |arguments: &[&str]| {
        let before = world.get(ROUTES.0, ROUTES.1)["spec"]["plugin"].take();
        let _command = Process::start(
            world.command().args(arguments),
            world.scratch.path("command.log").into(),
        );
        world.wait(ROUTES.0, ROUTES.1, |it| it["spec"]["plugin"] != before);
    };
    let v2 = plugin("scheduled-route-v2");

    world.set_rollout(
        ROUTES.1,
        json!({"steps": [{"percent": 30}, {"approval": "Manual"}]}),
    );
    start(&["load", &v2]);
    let mut kills = kill_until(&|it| it["status"]["rollout"]["awaitsApproval"] == true);
    let in_oslo = merged(v2_spec(1), json!({"report": {"timeZone": "Europe/Oslo"}}));
    apply_in(&world, "v2", "newer", "r1", in_oslo.clone());
    start(&["rollout", "undo", ROUTES.1]);
    kills += kill_until(&is_ready);
    assert_eq!(stored_versions(&world), json!(["v1"]));

    world.set_rollout(ROUTES.1, json!({"steps": [{"percent": 30}]}));
    start(&["load", &v2]);
    kills += kill_until(&|it| mentions(&condition(it, "Ready")["message"], "being rewritten"));
    kills += kill_until(&is_ready);
    assert_eq!(stored_versions(&world), json!(["v2"]));
    println!("the host was killed {kills} times");
    assert!(kills >= 5);

    let expected = |spec: fn(usize) -> Value| {
        (0..PARENTS).map(move |index| (format!("r{index}"), spec(index)))
    };
    let mut in_v2: BTreeMap<_, _> = expected(v2_spec).collect();
    in_v2.insert("r1".into(), in_oslo);
    assert_eq!(specs_in(&world, "v1"), expected(v1_spec).collect());
    assert_eq!(specs_in(&world, "v2"), in_v2);
    assert_eq!(child_uids(), uids_before);
    assert_eq!(
        world.get("CronJob", "shop/r1")["spec"]["timeZone"],
        "Europe/Oslo"
    );

    // With no converter, a parent that was still stored as v1 would read as empty.
    drop(host);
    world
        .oarlock(&["unload", ROUTES.1, "--force"])
        .exits(0, "served only as examples.oarlock.dev/v2");
    assert_eq!(specs_in(&world, "v2"), in_v2);
}

#[test]
fn any_replica_converts_and_a_deleted_controller_leaves_its_parents_usable() {
    let (mut world, port) = stage_with_quick_migration();
    // The API server calls only the standby.
    let leader = world.host_with_webhook(free_port(), port);
    world.load("scheduled-route");
    let _standby = world.host_with_webhook(port, port);
    world.apply(route(1));
    world.ready("BusRoute", "shop/r1");
    let ran_at = |time: &str| {
        world.patch(
            "CronJob",
            "shop/r1/status",
            json!({"status": {"lastScheduleTime": time}}),
        );
    };

    // During the steps, the candidate's status is converted to the version that is stored.
    world.set_rollout(ROUTES.1, json!({"steps": [{"percent": 100, "soak": "1h"}]}));
    let v2 = plugin("scheduled-route-v2");
    world
        .oarlock(&["diff", ROUTES.1, &v2])
        .exits(1, "1 parent: no change; 1 CRD to update");
    let load = Process::start(
        world.command().args(["load", &v2]),
        world.scratch.path("load.log").into(),
    );
    world.unready(ROUTES.0, ROUTES.1, "Progressing", "soaks");
    drop(load);
    ran_at("2026-01-02T03:00:00Z");
    world.wait("BusRoute", "shop/r1", |it| {
        it["status"]["lastRun"] == "2026-01-02T03:00:00Z"
    });
    world
        .oarlock(&["why", "busroute/r1", "-n", "shop"])
        .exits(0, "CronJob shop/r1  ready");
    assert_eq!(stored_versions(&world), json!(["v1"]));

    world.set_rollout(ROUTES.1, json!({"steps": []}));
    world.oarlock(&["rollout", "status", ROUTES.1]).ok();
    let read = read_in(&world, "v2", "BusRoute", "r1");
    assert_eq!(
        read["status"]["report"]["lastStarted"],
        "2026-01-02T03:00:00Z"
    );

    // Two managers share the parent, each in its own version.
    apply_in(
        &world,
        "v2",
        "newer",
        "r1",
        json!({"report": {"schedule": "1 3 * * *", "timeZone": "UTC"}}),
    );
    apply_in(
        &world,
        "v1",
        "test",
        "r1",
        merged(v1_spec(1), json!({"number": "1E"})),
    );
    let spec = read_in(&world, "v2", "BusRoute", "r1")["spec"].take();
    assert_eq!(
        json!([spec["line"], spec["report"]["timeZone"]]),
        json!(["1E", "UTC"])
    );
    world.wait("CronJob", "shop/r1", |it| {
        it["metadata"]["ownerReferences"][0]["apiVersion"] == "examples.oarlock.dev/v2"
    });

    world.delete(ROUTES.0, ROUTES.1);
    world.wait_gone(ROUTES.0, ROUTES.1);
    drop(leader);
    assert_eq!(
        world.get(ROUTE_CRD.0, ROUTE_CRD.1)["spec"]["conversion"]["strategy"],
        "None"
    );
    assert_eq!(
        apply_in(&world, "v2", "newer", "r1", spec.clone())["spec"],
        spec
    );
    world
        .call("DELETE", &path_in("v2", "BusRoute", "r1"), None)
        .unwrap();
    // The garbage collector starts only now, since a running one takes up to 30 s to notice that the
    // versions have changed.
    world.start_controllers();
    world.wait_gone("CronJob", "shop/r1");
}

/// Loads a Widget plugin with one version and two parents, and returns the plugin of the next, in
/// which `spec.old` has become `spec.value`.
fn widgets_before_v2(world: &World) -> String {
    let version = |name: &str, field: &str| {
        widget_version(name, json!({field: {"type": "string"}}), json!({}))
    };
    let first = world.widget_plugin("puppet", vec![version("v1", "old")], &["ConfigMap"]);
    world.load_widgets(&first, json!({})).ok();
    for name in ["common", "odd"] {
        world.apply(widget(name, json!({"old": name})));
        world.ready("Widget", &format!("shop/{name}"));
    }
    let versions = vec![version("v2", "value"), version("v1", "old")];
    world.widget_plugin("puppet-converting", versions, &["ConfigMap"])
}

fn on_odd(script: Value) -> Value {
    json!({"convert": merged(json!({"when": "odd"}), script)})
}

#[test]
fn a_converter_that_loses_a_field_fails_or_spins_is_held_and_an_approval_still_loses_nothing() {
    let (world, port) = stage_with_quick_migration();
    let _host = world.host_with_webhook(port, port);
    let v2 = widgets_before_v2(&world);
    let before = world.widget_crd();
    let lossy = on_odd(json!({"forget": true}));

    for (config, words) in [
        (on_odd(json!({"mischief": "panic"})), "the script says to"),
        (on_odd(json!({"mischief": "spin"})), "PluginTimeout"),
        (
            on_odd(json!({"reads": [{"apiVersion": "v1", "kind": "ConfigMap", "name": "odd"}]})),
            "NotGranted",
        ),
        (
            lossy.clone(),
            "Widget shop/odd: ConversionFailed: spec.old comes back different from test.example/v2",
        ),
    ] {
        world
            .load_widgets(&v2, config)
            .exits(1, "1 parent that works today would fail")
            .exits(1, words);
        assert_eq!(world.widget_crd(), before);
    }
    world
        .oarlock(&["why", "widget/odd", "-n", "shop"])
        .exits(0, "Ready");
    let file = world
        .scratch
        .write("odd.json", widget("odd", json!({"old": "a"})).to_string());
    offline(&[
        "render",
        &v2,
        "-f",
        &file,
        "--config",
        &world.widget_config(lossy),
    ])
    .exits(1, "comes back different");

    world.oarlock(&["rollout", "approve", "widgets"]).exits(
        1,
        "the parents are not stored as test.example/v2, because of Widget shop/odd",
    );
    assert_eq!(
        world.widget_crd()["status"]["storedVersions"],
        json!(["v1"])
    );
    assert_eq!(world.get("Widget", "shop/odd")["spec"]["old"], "odd");

    world.load_widgets(&v2, json!({})).ok();
    assert_eq!(
        read_in(&world, "v2", "Widget", "odd")["spec"],
        json!({"value": "odd"})
    );
    world.holds("shop/odd", "odd");
}

#[test]
fn a_default_of_the_new_version_must_not_change_a_value_on_the_way_back() {
    let world = World::new();
    let text_with = |default: Value| merged(json!({"type": "string"}), json!({"default": default}));
    let render = |stored: &str| {
        let versions = vec![
            widget_version("v2", json!({"value": text_with("other".into())}), json!({})),
            widget_version("v1", json!({"old": text_with(Value::Null)}), json!({})),
        ];
        let module = world.widget_plugin("puppet-converting", versions, &["ConfigMap"]);
        let file = world
            .scratch
            .write("w.json", widget("w", json!({"old": stored})).to_string());
        offline(&[
            "render",
            &module,
            "-f",
            &file,
            "--config",
            &world.widget_config(json!({"convert": {"implied": "usual"}})),
        ])
    };
    render("special").ok();
    render("usual").exits(1, "spec.old comes back different");
}

#[test]
fn a_version_is_not_served_while_the_webhook_is_off_or_cannot_be_reached() {
    let (world, port) = stage_with_quick_migration();
    let host = world.host();
    let v2 = widgets_before_v2(&world);
    let before = world.widget_crd()["spec"].take();
    world
        .load_widgets(&v2, json!({}))
        .exits(1, "set the chart's webhook.enabled");
    assert_eq!(world.widget_crd()["spec"], before);

    drop(host);
    world.forget_leader();
    let host = world.host_with_webhook(port, free_port());
    world.unready(
        "WasmController",
        "widgets",
        "Held",
        "a parent cannot be read as test.example/v2",
    );
    assert_eq!(world.widget_crd()["spec"], before);
    world.apply(widget("later", json!({"old": "later"})));
    world.holds("shop/later", "");

    drop(host);
    world.forget_leader();
    let _host = world.host_with_webhook(port, port);
    world.oarlock(&["rollout", "approve", "widgets"]).ok();
    world.holds("shop/later", "later");
}

#[test]
fn commits_take_a_kind_to_v2_and_back_and_one_that_would_skip_the_converter_is_refused() {
    let (world, port) = stage_with_quick_migration();
    let _host = world.host_with_webhook(port, port);
    let git = world.scratch.path("git.yaml");
    let apply =
        |file: &str| world.kubectl(&["apply", "--server-side", "--force-conflicts", "-f", file]);
    let commit = |module: &str| {
        let printed = offline(&["load", &plugin(module), "--dry-run", "--base", &git]).ok();
        apply(&world.scratch.write("git.yaml", printed)).ok();
        world.ready(ROUTES.0, ROUTES.1);
    };
    let first = offline(&["load", &plugin("scheduled-route"), "--dry-run"]).ok();
    apply(&world.scratch.write("git.yaml", first)).ok();
    world.ready(ROUTES.0, ROUTES.1);
    world.apply(route(1));
    let child = uid(&world.wait_there("CronJob", "shop/r1"));

    let without_base = offline(&[
        "load",
        &plugin("scheduled-route-v2"),
        "--dry-run",
        "-o",
        "json",
    ])
    .json();
    let crd = world
        .scratch
        .write("crd.json", without_base["items"][0].to_string());
    apply(&crd).exits(1, "storedVersions");

    for (module, stored) in [("scheduled-route-v2", "v2"), ("scheduled-route", "v1")] {
        commit(module);
        assert_eq!(stored_versions(&world), json!([stored]));
        assert_eq!(specs_in(&world, "v1")["r1"], v1_spec(1));
        assert_eq!(specs_in(&world, "v2")["r1"], v2_spec(1));
        commit(module);
    }
    assert_eq!(uid(&world.get("CronJob", "shop/r1")), child);
}

#[test]
fn a_new_field_needs_a_converter_that_knows_it_and_that_converter_stays_in_use() {
    let (world, port) = stage_with_quick_migration();
    let _host = world.host_with_webhook(port, port);
    world
        .load_widgets(&widgets_before_v2(&world), json!({}))
        .ok();
    let version = |name: &str, field: &str| {
        widget_version(
            name,
            json!({field: {"type": "string"}, "odd": {"type": "string"}}),
            json!({}),
        )
    };
    let versions = vec![version("v2", "value"), version("v1", "old")];

    let plain = world.widget_plugin("puppet", vec![versions[0].clone()], &["ConfigMap"]);
    world
        .load_widgets(&plain, json!({}))
        .exits(1, "a field that the CRD's converter does not know");

    // The revision that knows the field converts from its first step on, and after it is given up.
    let next = world.widget_plugin("puppet-converting", versions, &["ConfigMap"]);
    world.set_rollout(
        "widgets",
        json!({"steps": [{"percent": 1}, {"approval": "Manual"}]}),
    );
    world.load_widgets(&next, json!({})).exits(1, "step 2");
    let status = || world.get("WasmController", "widgets")["status"].take();
    let candidate = status()["candidate"]["revision"].take();
    world.oarlock(&["rollout", "undo", "widgets"]).ok();
    assert_eq!(status()["crd"]["converter"]["revision"], candidate);

    // A second controller leaves the CRD to the one that converts it.
    let before = world.widget_crd();
    world
        .oarlock(&["load", &next, "--name", "others", "--yes"])
        .ok();
    assert_eq!(world.widget_crd(), before);
}

#[test]
fn a_converter_that_breaks_in_mid_migration_blocks_neither_the_start_nor_its_own_fix() {
    let (world, port) = stage();
    let host = world.host_with_webhook(port, port);
    let v2 = widgets_before_v2(&world);
    let config = world.widget_config(json!({}));
    let load = Process::start(
        world.command().args(["load", &v2, "--config", &config]),
        world.scratch.path("load.log").into(),
    );
    world.wait(WIDGET_CRD.0, WIDGET_CRD.1, |it| {
        it["status"]["storedVersions"] == json!(["v1", "v2"])
    });
    drop((load, host));
    world
        .oarlock(&["unload", "widgets", "--force"])
        .exits(2, "needs its converter");

    // The stored revision is given a config under which it cannot convert one parent.
    let broken = json!({"config": on_odd(json!({"mischief": "panic"})), "revision": "broken"});
    let status = json!({"status": {"crd": {"converter": broken}}});
    world.patch_controller_status("widgets", status);
    world.forget_leader();
    let host = world.host_with_webhook(port, port);
    eventually("the host is ready", || host.is_ready());

    world.load_widgets(&v2, json!({"fixed": true})).ok();
    assert_eq!(
        world.widget_crd()["status"]["storedVersions"],
        json!(["v2"])
    );
    assert_eq!(
        read_in(&world, "v1", "Widget", "odd")["spec"],
        json!({"old": "odd"})
    );
}
