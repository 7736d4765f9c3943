//! Charts as controllers, beside the real `helm`. The chart is `plugins/helm/testdata/shop`.

use std::{collections::BTreeMap, process::Command};

use crate::support::*;

#[test]
fn a_chart_gives_the_objects_that_helm_template_gives() {
    let scratch = Scratch::default();
    let chart = chart(&scratch, "shop", &[]);
    let module = pack(&chart);

    // Generated values differ between any two renders, so only their keys are compared.
    let comparable = |objects: Vec<Value>| -> BTreeMap<String, Value> {
        let entry = |mut it: Value| {
            it["metadata"].as_object_mut()?.remove("namespace");
            let name = format!("{} {}", text(&it["kind"]), text(&it["metadata"]["name"]));
            if it["kind"] == "Secret" {
                let data = it["data"].as_object().or(it["stringData"].as_object())?;
                it = json!(Vec::from_iter(data.keys()));
            }
            if it["kind"] == "Deployment" {
                it["spec"]["template"]["metadata"]["annotations"]["checksum/secret"].take();
            }
            Some((name, it))
        };
        objects.into_iter().filter_map(entry).collect()
    };
    for values in [
        json!({"owner": "ann"}),
        json!({"owner": "é: #", "replicas": 3, "storage": true, "voucher": true, "cache": {"enabled": true, "port": 1}}),
    ] {
        let file = scratch.write("values.json", values.to_string());
        let template = [
            "template",
            "main",
            &chart,
            "-n",
            "shop",
            "--skip-tests",
            "-f",
            &file,
        ];
        let printed = run(Command::new("helm").args(template)).ok();
        let documents = oarlock_manifests::files::documents_in("helm template", &printed).unwrap();
        let mut wanted = comparable(documents.into_iter().map(|it| it.value).collect());
        for delete_hook in ["Job main-backup", "Pod main-farewell"] {
            wanted.remove(delete_hook).unwrap();
        }

        let parent = scratch.write("parent.json", shop("main", values).to_string());
        let rendered = offline(&["render", &module, "-f", &parent, "-o", "json"]).json();
        let mut given = comparable(rendered["items"].as_array().unwrap().clone());
        for own in [
            "Shop main",
            "Secret generated.shop.main",
            "Secret release.shop.main",
        ] {
            given.remove(own).unwrap();
        }
        assert_eq!(given, wanted);
    }

    let parent = scratch.write("parent.json", shop("main", json!({})).to_string());
    offline(&["render", &module, "-f", &parent]).exits(
        1,
        "(shop/templates/settings.yaml:8:12): name the shop's owner",
    );
}

#[test]
fn an_archive_of_a_chart_is_the_same_plugin_and_what_cannot_work_fails_at_pack() {
    let scratch = Scratch::default();
    let folder = chart(&scratch, "shop", &[]);
    run(Command::new("helm").args(["package", &folder, "-d", &scratch.path("")])).ok();
    let described = |module: &str| {
        let mut description = offline(&["inspect", module, "-o", "json"]).json();
        ["children", "reads", "crd"].map(|key| description[key].take())
    };
    let [children, reads, crd] = described(&pack(&folder));
    assert_eq!(
        described(&pack(&scratch.path("shop-1.0.0.tgz"))),
        [children, reads.clone(), crd]
    );
    assert_eq!(reads.as_array().unwrap().len(), 1, "{reads}");
    assert_eq!(reads[0]["names"], json!(["region"]));

    let edit = ("Chart.yaml", "name: cache", "name: queue");
    try_pack(&chart(&scratch, "broken", &[edit])).exits(2, "lacks the dependencies queue");
    assert!(!std::path::Path::new(&scratch.path("broken.wasm")).exists());
}

#[test]
fn a_release_is_installed_repaired_upgraded_and_deleted_with_its_hooks_in_order() {
    let (world, _kubelet, host) = running_world();
    let module = pack(&chart(&world.scratch, "shop", &[]));
    world
        .oarlock(&["load", &module, "--yes"])
        .exits(0, "is Ready");
    let refusal = world.try_apply(shop("main", json!({"tier": "gold"})));
    assert!(refusal.unwrap_err().to_string().contains("spec.tier"));

    let audit = world.audit();
    world.apply(shop("main", json!({"owner": "ann", "tier": null})));
    world.ready("Shop", "shop/main");
    assert_in_order(
        &steps(&audit),
        &[
            "create secrets shop/generated.shop.main",
            "create serviceaccounts shop/main-setup",
            "create jobs shop/main-migrate",
            "create secrets shop/main",
            "create configmaps shop/main",
            "create clusterroles shop-main",
            "create deployments shop/main",
            "create widgets shop/main",
            "create jobs shop/main-announce",
        ],
    );
    let secret = world.get("Secret", "shop/main")["data"].take();

    // It settles, and neither a new host nor the loss of either Secret changes a generated value.
    host.settle(0);
    let audit = world.audit();
    let host = world.restart(host);
    host.settle(1);
    assert_eq!(brief(&audit.writes()), NONE);
    for name in ["shop/main", "shop/generated.shop.main"] {
        world.delete("Secret", name);
        world.wait_there("Secret", name);
        world.reconcile_all(&host, "Shop");
        assert_eq!(world.get("Secret", "shop/main")["data"], secret);
    }
    assert_eq!(steps(&audit).len(), 2, "{:?}", steps(&audit));

    // What `lookup` has read is tracked, and is no new revision.
    world.apply(object(
        "ConfigMap",
        "shop/region",
        json!({"data": {"name": "north"}}),
    ));
    world.wait("ConfigMap", "shop/main", |it| {
        it["data"]["region"] == "north"
    });

    // The voucher is generated before the password, and must not take its value.
    let audit = world.audit();
    world.apply(shop(
        "main",
        json!({"owner": "ann", "image": "shop:2", "voucher": true}),
    ));
    assert_eq!(world.ready("Shop", "shop/main")["status"]["revision"], 2);
    host.settle(0);
    assert_in_order(
        &steps(&audit),
        &[
            "create jobs shop/main-migrate",
            "update deployments shop/main",
            "create jobs shop/main-announce",
        ],
    );
    let upgraded = world.get("Secret", "shop/main")["data"].take();
    assert_eq!(merged(upgraded, json!({"voucher": null})), secret);
    assert!(world.has("ServiceAccount", "shop/main-setup"));

    let audit = world.audit();
    world.delete("Shop", "shop/main");
    world.wait_gone("Shop", "shop/main");
    assert_in_order(
        &steps(&audit),
        &[
            "create jobs shop/main-backup",
            "delete deployments shop/main",
            "create pods shop/main-farewell",
        ],
    );
    assert!(!world.has("ClusterRole", "shop-main"));
    assert!(world.has("ConfigMap", "shop/main"), "the chart keeps it");
    world.oarlock(&["unload", "shop"]).ok();
    assert!(world.has("CustomResourceDefinition", "widgets.test.example"));
}

#[test]
fn a_chart_that_would_fail_for_one_release_or_delete_a_claim_is_held_before_any_changes() {
    let (world, _kubelet, host) = running_world();
    let module = pack(&chart(&world.scratch, "one", &[]));
    world
        .oarlock(&["load", &module, "--yes"])
        .exits(0, "is Ready");
    world.apply(shop("small", json!({"owner": "ann"})));
    world.apply(shop(
        "large",
        json!({"owner": "bo", "replicas": 2, "storage": true}),
    ));
    for name in ["shop/small", "shop/large"] {
        world.wait("Shop", name, |it| it["status"]["appliedRevision"] == 1);
    }
    world.ready("Shop", "shop/small");
    world.wait("Deployment", "shop/large", |it| {
        it["status"]["readyReplicas"] == 2
    });
    // The host records the success of this hook, which must not be counted as a write below.
    world.wait("Job", "shop/large-announce", |it| {
        it["status"]["completionTime"].is_string()
    });
    world.reconcile_all(&host, "Shop");

    let new_image = ("values.yaml", "shop:1", "shop:2");
    let workload = "templates/workload.yaml";
    let guard =
        r#"{{ if gt .Values.replicas 1.0 }}{{ fail "one replica at most" }}{{ end }}apiVersion"#;
    let failing = pack(&chart(
        &world.scratch,
        "failing",
        &[new_image, (workload, "apiVersion", guard)],
    ));
    let renamed = (workload, ".Values.storage", ".Values.persistence");
    let deleting = pack(&chart(&world.scratch, "deleting", &[new_image, renamed]));

    let audit = world.audit();
    let difference = world
        .oarlock(&["diff", "shop", &deleting])
        .exits(1, "shop:2")
        .out;
    for line in [
        "2 parents: a Deployment changes",
        "1 parent: a PersistentVolumeClaim is deleted",
    ] {
        assert!(difference.contains(line), "{difference}");
    }
    world
        .oarlock(&["load", &failing, "--yes"])
        .exits(1, "one replica at most");
    world
        .oarlock(&["load", &deleting, "--yes"])
        .exits(1, "PersistentVolumeClaim shop/large");
    world.reconcile_all(&host, "Shop");
    assert_eq!(brief(&audit.writes()), NONE);

    // The three packs share one copy of the runtime, and a harmless upgrade goes through.
    let stored: usize = world
        .module_copies()
        .iter()
        .map(|it| it.to_string().len())
        .sum();
    assert!(stored < 12 << 20, "{stored} bytes are stored");
    let harmless = pack(&chart(&world.scratch, "harmless", &[new_image]));
    world
        .oarlock(&["load", &harmless, "--yes"])
        .exits(0, "is Ready");
    for name in ["shop/small", "shop/large"] {
        world.wait("Deployment", name, |it| image_of(it) == "shop:2");
    }
}

#[test]
fn a_release_of_helms_is_taken_over_after_a_preview_with_nothing_replaced_or_restarted() {
    let (world, _kubelet, host) = running_world();
    let chart = chart(
        &world.scratch,
        "shop",
        &[("oarlock.yaml", "", "takeOver: true")],
    );
    let helm = |arguments: &[&str]| world.helm(&[arguments, &["-n", "shop"]].concat());
    helm(&["install", "main", &chart, "--set", "owner=ann"]).ok();
    helm(&[
        "upgrade",
        "main",
        &chart,
        "--set",
        "owner=ann,cache.enabled=true",
    ])
    .ok();
    let essentials = || {
        let kinds = ["Secret", "ConfigMap", "Deployment", "Widget"].map(|kind| (kind, "shop/main"));
        let others = [
            ("Service", "shop/main-cache"),
            ("Job", "shop/main-migrate"),
            ("ClusterRole", "shop-main"),
        ];
        let essential = |(kind, name): (&str, &str)| {
            let it = world.get(kind, name);
            json!([uid(&it), it["spec"], it["data"]])
        };
        Vec::from_iter(kinds.into_iter().chain(others).map(essential))
    };
    let before = essentials();

    world
        .oarlock(&["load", &pack(&chart), "--yes"])
        .exits(0, "is Ready");
    let audit = world.audit();
    world.apply(shop("main", json!({"owner": "ann", "replicas": 2})));
    let previewed = world.unready("Shop", "shop/main", "TakeOverPending", "spec.replicas");
    assert_eq!(
        previewed["status"]["preview"],
        json!([
            "Deployment main changes in spec.replicas",
            "Service main-cache is no longer rendered, and is deleted",
            "the pre-upgrade hook Job main-migrate runs",
            "the post-upgrade hook Job main-announce runs",
        ])
    );
    let values = json!({"owner": "ann", "cache": {"enabled": true}});
    world.apply(shop("main", values.clone()));
    world.unready(
        "Shop",
        "shop/main",
        "TakeOverPending",
        "Nothing would change",
    );
    assert!(
        audit
            .writes()
            .iter()
            .all(|write| write.resource.starts_with("shops"))
    );

    let consent = json!({"metadata": {"annotations": {"charts.oarlock.dev/take-over": "true"}}});
    world.patch("Shop", "shop/main", consent);
    assert_eq!(world.ready("Shop", "shop/main")["status"]["revision"], 2);
    world.reconcile_all(&host, "Shop");
    assert_eq!(essentials(), before);

    helm(&["upgrade", "main", &chart, "--set", "owner=eve"]).exits(1, "no deployed releases");
    helm(&["uninstall", "main"]).ok();
    world.reconcile_all(&host, "Shop");
    assert_eq!(essentials(), before);
    assert!(!world.has("Secret", "shop/sh.helm.release.v1.main.v2"));

    // Helm's password is now the release's own, so it also goes into a field that changes.
    let password = world.get("Secret", "shop/main")["data"]["password"].take();
    world.apply(shop("main", merged(values, json!({"owner": "bo"}))));
    world.ready("Shop", "shop/main");
    let read = r#"go-template={{base64decode .data.url}} {{base64decode .data.password}}"#;
    let printed = world
        .kubectl(&["get", "secret", "main", "-n", "shop", "-o", read])
        .ok();
    let (url, plain) = printed.split_once(' ').unwrap();
    assert_eq!(url, format!("postgres://bo:{plain}@db"));
    assert_eq!(
        world.get("Secret", "shop/main")["data"]["password"],
        password
    );
}
