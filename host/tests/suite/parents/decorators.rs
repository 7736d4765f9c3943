//! Controllers of someone else's kind: choosing parents by annotation, and setting their conditions.

use crate::support::*;

const PORTS: &str = "examples.oarlock.dev/service-per-pod";

fn condition_types(parent: &Value) -> Vec<&str> {
    let conditions = parent["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions.map(|it| text(&it["type"])).collect()
}

#[test]
fn each_pod_of_an_annotated_stateful_set_has_a_service_until_the_annotation_goes() {
    let world = World::new();
    let _host = world.host();
    for name in ["shop/db", "shop/plain"] {
        let spec = merged(
            deployment_spec(pod_spec("db")),
            json!({"spec": {"replicas": 3}}),
        );
        world.apply(object("StatefulSet", name, spec));
    }
    world.load("service-per-pod");
    let annotate = |value: Value| {
        let patch = json!({"metadata": {"annotations": {PORTS: value}}});
        world.patch("StatefulSet", "shop/db", patch);
    };
    let has_services = |names: &[&str]| {
        eventually("the Services are as wanted", || {
            let services = world.list("Service", "shop");
            services
                .iter()
                .map(|it| text(&it["metadata"]["name"]))
                .eq(names.iter().copied())
        })
    };

    annotate("80:8080, 9090".into());
    has_services(&["db-0", "db-1", "db-2"]);
    let spec = &world.get("Service", "shop/db-1")["spec"];
    assert_eq!(
        spec["selector"],
        json!({"statefulset.kubernetes.io/pod-name": "db-1"})
    );
    assert_eq!(spec["ports"][0]["targetPort"], 8080);
    world.patch("StatefulSet", "shop/db", json!({"spec": {"replicas": 2}}));
    has_services(&["db-0", "db-1"]);

    // A decorated parent has no status of the host's, and `status` must find its fault all the same.
    annotate("http".into());
    world.wait("WasmController", "service-per-pod", |it| {
        it["status"]["parents"]["stalled"] == 1
    });
    world.oarlock(&["status", "service-per-pod"]).exits(
        1,
        "InvalidPorts: 1 stalled\n  StatefulSet shop/db: \"http\" in the annotation",
    );
    world
        .oarlock(&["why", "svc/db-0", "-n", "shop"])
        .exits(1, "InvalidPorts");
    world
        .oarlock(&["why", "sts/plain", "-n", "shop"])
        .exits(2, "annotationSelector");

    annotate(Value::Null);
    has_services(&[]);
    world.wait("WasmController", "service-per-pod", |it| {
        it["status"]["parents"]["total"] == 0
    });
    world
        .oarlock(&["status"])
        .exits(0, "controller/service-per-pod  Ready");
}

#[test]
fn a_decorator_sets_the_allowed_conditions_beside_those_of_others_and_reports_the_rest() {
    let world = World::new();
    let host = world.host();
    let load = |kind: &str, script: Value| {
        let selector = json!({"matchLabels": {"scan": "yes, please"}});
        let parent = json!({"role": "Decorate", "annotationSelector": selector, "allowConditions": ["Scanned", "Signed"]});
        let name = format!("scan-{}", kind.to_lowercase());
        let description = json!({"name": name, "parent": merged(rule(kind), parent)});
        let module = world
            .scratch
            .write("scan.wasm", described("puppet", &description));
        let config = world
            .scratch
            .write("scan.json", json!({"all": script}).to_string());
        world.oarlock(&["load", &module, "--yes", "--config", &config])
    };
    let selected = json!({"metadata": {"annotations": {"scan": "yes, please"}}});

    // A Pod's conditions are a list by type, and a Puppet's are atomic and have an owner in this host.
    world.controller(json!({}));
    world.plays("p", json!({"conditions": [["Own", true]]}));
    world.apply(object("Pod", "shop/p", pod_spec("a")));
    world.set_pod_ready("shop/p");
    for (kind, theirs) in [("Pod", &["Ready"][..]), ("Puppet", &["Ready", "Own"])] {
        let has = |own: &[&str]| {
            world.wait(kind, "shop/p", |it| {
                condition_types(it) == [theirs, own].concat()
            })
        };
        let conditions = json!([
            ["Scanned", true],
            ["Signed", false],
            ["Other", true],
            ["Ready", true]
        ]);
        load(
            kind,
            json!({"conditions": conditions, "status": {"count": 1}}),
        )
        .exits(0, &format!("set the condition Scanned on its {kind}"));
        world.patch(kind, "shop/p", selected.clone());
        let parent = has(&["Scanned", "Signed"]);
        assert!(parent["status"]["count"].is_null());

        host.settle(0);
        let audit = world.audit();
        world.reconcile_all(&host, kind);
        assert_eq!(brief(&audit.writes()), NONE);

        load(kind, json!({"conditions": [["Signed", true]]})).ok();
        has(&["Signed"]);
        world.patch(
            kind,
            "shop/p",
            json!({"metadata": {"annotations": {"scan": "no"}}}),
        );
        has(&[]);
    }
    world.event(
        "StatusDropped",
        "the condition Other is not written, since spec.parent.allowConditions does not list it; status.count is not written",
    );

    world.patch("Pod", "shop/p", selected);
    eventually("a fight over the conditions is reported", || {
        let without = json!({"status": {"conditions": [{"type": "Ready", "status": "True"}]}});
        world.patch("Pod", "shop/p/status", without);
        world
            .oarlock(&["status", "scan-pod"])
            .out
            .contains("Contended")
    });
    load("ConfigMap", json!({})).exits(
        1,
        "has no status subresource, which spec.parent.allowConditions needs",
    );
}
