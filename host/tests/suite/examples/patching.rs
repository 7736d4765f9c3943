//! The examples reloader and downtime, which patch others' Deployments.

use crate::support::*;

const WEB: &str = "shop/web";

fn add_deployment(world: &World) -> Value {
    let mut pod = pod_spec("web:1");
    pod["spec"]["containers"][0]["envFrom"] = json!([{"configMapRef": {"name": "settings"}}]);
    world.apply(object(
        "Deployment",
        WEB,
        merged(deployment_spec(pod), json!({"spec": {"replicas": 3}})),
    ))
}

#[test]
fn only_a_changed_config_map_restarts_its_deployment() {
    let world = World::new();
    let host = world.host();
    world.load("reloader");
    let set = |colour: &str| {
        world.apply(object(
            "ConfigMap",
            "shop/settings",
            json!({"data": {"colour": colour}}),
        ))
    };
    let template = || world.get("Deployment", WEB)["spec"]["template"].take();
    set("red");
    let mut templates = vec![add_deployment(&world)["spec"]["template"].take()];

    world.apply(object("Reloader", "shop/all", json!({"spec": {}})));
    world.ready("Reloader", "shop/all");
    assert_eq!(template(), templates[0]);
    for colour in ["green", "red"] {
        set(colour);
        eventually("it restarts", || !templates.contains(&template()));
        host.settle(1);
        templates.push(template());
    }

    world.delete("Reloader", "shop/all");
    world.wait_gone("Reloader", "shop/all");
    assert_eq!(template(), templates[2]);
    assert!(world.list("Patch", "").is_empty());
}

#[test]
fn a_downtime_stops_a_deployment_and_gives_it_its_replicas_back() {
    let world = World::new();
    let _host = world.host();
    world.load("downtime");
    add_deployment(&world);
    let after = |seconds: i64| {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds))
            .strftime("%T")
            .to_string()
    };
    let plan = |until: i64| {
        world.apply(object(
            "Downtime",
            "shop/nights",
            json!({"spec": {"from": after(-60), "until": after(until)}}),
        ))
    };

    plan(3600);
    world.wait("Deployment", WEB, |it| it["spec"]["replicas"] == 0);
    plan(3);
    world.wait("Deployment", WEB, |it| it["spec"]["replicas"] == 3);
    world.wait("Downtime", "shop/nights", |it| {
        it["status"]["down"] == false
    });
}
