//! Finding out what is wrong with a fleet: `status`, and `why` from below.

use crate::support::*;

const HEALTHY: usize = 30;

/// Loads the controller `fleet`, and gives it one parent for each way to fail.
fn seed_failures(world: &World) {
    let kinds = rules(&["ConfigMap", "Deployment", "Service"]);
    let description = json!({"name": "fleet", "parent": rule("Puppet"), "children": kinds});
    let module = world
        .scratch
        .write("fleet.wasm", described("puppet", &description));
    world.oarlock(&["load", &module, "--yes"]).ok();
    world.load("pod-security");
    let mut role = world.get("ClusterRole", "oarlock:controller:fleet");
    for rule in role["rules"].as_array_mut().unwrap() {
        if rule["resources"] == json!(["services"]) {
            rule["verbs"] = json!(["get", "list", "watch"]);
        }
    }
    world.patch(
        "ClusterRole",
        "oarlock:controller:fleet",
        json!({"rules": role["rules"]}),
    );
    let account = "--as=system:serviceaccount:oarlock-system:controller-fleet";
    eventually("the right is gone", || {
        !world.allows(&format!("patch services {account}"))
    });

    let healthy = json!({"spec": {"children": [config_map("$name", "one")]}});
    world.apply_all(
        (0..HEALTHY).map(|it| object("Puppet", &format!("shop/p{it}"), healthy.clone())),
    );
    let deployment =
        |pod| json!({"children": [child("Deployment", "$name", deployment_spec(pod))]});
    let rogue = merged(pod_spec("a"), json!({"spec": {"hostPID": true}}));
    let exposed = json!({"children": [service("$name", json!({"ports": [{"port": 80}]}))]});
    world.fails("crashing", json!({"mischief": "panic"}), "PluginFailed", "");
    world.fails("rogue", deployment(rogue), "PolicyDenied", "");
    world.fails("stuck", deployment(pod_spec("a")), "Progressing", "");
    world.fails("exposed", exposed, "ApplyFailed", "");
    world.wait("WasmController", "fleet", |it| {
        it["status"]["parents"]["ready"] == HEALTHY
    });
}

#[test]
fn status_leads_from_a_fleet_to_each_cause_and_its_remedy() {
    let world = World::new();
    world
        .oarlock(&["status"])
        .exits(0, "no controller or policy is loaded");
    let mut host = world.host();
    seed_failures(&world);
    let watch = Process::start(
        world.command().args(["status", "--watch"]),
        world.scratch.path("watch.log").into(),
    );
    eventually("the watch has begun", || {
        watch.log().contains("policy/pod-security")
    });
    let childless = json!({"spec": {"config": {"p0": {"children": []}}}});
    world.patch("WasmController", "fleet", childless);
    world.unready("WasmController", "fleet", "Held", "");

    let overview = world
        .oarlock(&["status"])
        .exits(1, "`oarlock status controller/fleet` shows")
        .out;
    let row: Vec<_> = overview
        .lines()
        .nth(1)
        .unwrap()
        .split_whitespace()
        .collect();
    assert_eq!(row[..5], ["controller/fleet", "Held", "-", "34", "30"]);
    let table = world.kubectl(&["get", "wasmcontrollers"]).ok();
    let cell = |line: usize| {
        table
            .lines()
            .nth(line)
            .unwrap()
            .split_whitespace()
            .nth_back(1)
            .unwrap()
    };
    assert_eq!(cell(0), "STALLED");
    assert!(["2", "3"].contains(&cell(1)), "{table}");

    let details = world.oarlock(&["status", "fleet"]).exits(1, "").out;
    let paragraphs: Vec<_> = details.split("\n\n").collect();
    for (cause, remedy) in [
        ("ConfigMap shop/p0 would be deleted", "oarlock rollout undo"),
        ("the script says to", "--capture"),
        ("cannot patch resource \"services\"", "renew the RBAC"),
        (
            "denied by the policy pod-security: [no-host-pid] spec.template.spec.hostPID",
            "change the policy",
        ),
        ("waiting for Deployment shop/stuck", "kubectl describe"),
    ] {
        let has_both = |it: &&str| it.contains(cause) && it.contains(remedy);
        assert!(paragraphs.iter().any(has_both), "{cause}:\n{details}");
    }
    assert!(details.lines().count() <= 24, "{details}");

    let report = world.oarlock(&["status", "fleet", "-o", "json"]).json();
    let fleet = &report["controllers"][0];
    assert_eq!(fleet["rollout"]["phase"], "Held");
    let last_group = fleet["unready"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (&last_group["reason"], &last_group["parents"][0]["name"]),
        (&json!("Progressing"), &json!("stuck"))
    );
    world
        .oarlock(&["status", "fleet", "-n", "default"])
        .exits(1, "0 parents");
    world.oarlock(&["status", "pod-security"]).exits(0, "Ready");
    world
        .oarlock(&["status", "absent"])
        .exits(2, "no controller or policy is named absent");

    // The watch shows each step of the rollout.
    eventually("the watch shows the hold", || {
        watch.log().contains("is held")
    });
    world.set_rollout(
        "fleet",
        json!({"maxDeletes": 1, "steps": [{"percent": 50, "soak": "1h"}]}),
    );
    eventually("the watch shows the step", || {
        watch.log().contains("serves 50%")
    });

    host.process.stop();
    world
        .oarlock_without_host(&["status"])
        .exits(1, "no host is running");
}

#[test]
fn why_goes_up_from_a_pod_also_as_a_plugin_of_kubectl_and_aggregated_roles_last() {
    let mut world = World::new();
    world.start_controllers();
    let _host = world.host();
    let load = |flags: &[&str]| world.oarlock(&[&["load", &plugin("webapp")], flags].concat());
    load(&["--yes"]).ok();
    world.apply(webapp("web", "shop:1"));
    let pod = until("there is a Pod", || {
        world.list("Pod", "shop").pop().ok_or("there is none")
    });
    let pod = format!("po/{}", text(&pod["metadata"]["name"]));

    let link = format!(
        "ln -s \"$(command -v oarlock)\" kubectl-oarlock; PATH=$PWD:$PATH; kubectl oarlock why {pod} -n shop"
    );
    let ran =
        shell(&world, &world.scratch.path(""), &link).exits(1, "waiting for Deployment shop/web");
    assert!(
        ran.out.contains(
            "Deployment shop/web belongs to WebApp shop/web\nWebApp shop/web  Reconciling"
        ),
        "{ran:?}"
    );
    shell(
        &world,
        &world.scratch.path(""),
        "PATH=$PWD:$PATH; kubectl oarlock status --help",
    )
    .exits(0, "Usage: kubectl oarlock status");
    world.oarlock(&["why", "namespace/shop"]).exits(
        2,
        "no controller has Namespace shop as a parent or below one",
    );
    world
        .oarlock(&["why", "deploymnet/web"])
        .exits(2, "no kind named deploymnet");

    for role in ["admin", "view"] {
        let binding = json!({"roleRef": {"kind": "ClusterRole", "name": role}, "subjects": [{"kind": "User", "name": role}]});
        world.apply(object("RoleBinding", &format!("shop/{role}"), binding));
    }
    let may = |user: &str, verb: &str| world.allows(&format!("{verb} webapps -n shop --as={user}"));
    assert!(!may("admin", "create"));
    load(&["--aggregate"]).exits(
        2,
        "whoever may create a parent gets what the plugin makes of it",
    );
    load(&["--aggregate", "--yes"]).ok();
    load(&[]).ok();
    eventually("the roles have the kind", || {
        may("admin", "create") && may("admin", "list") && may("view", "list")
    });
    assert!(!may("view", "create"));
    load(&["--aggregate=false"]).ok();
    eventually("the roles have lost the kind", || !may("admin", "list"));
    world
        .oarlock(&["load", &plugin("secret-mirror"), "--aggregate", "--dry-run"])
        .exits(2, "Namespace is someone else's");
}
