//! The examples and a chart run their containers, on hosts with little memory.

use super::*;

const RUST_EXAMPLES: [&str; 8] = [
    "webapp",
    "scheduled-route",
    "test-environment",
    "postgres-cluster",
    "secret-mirror",
    "service-per-pod",
    "pod-security",
    "default-resources",
];

#[test]
fn the_rust_examples_run_under_256_mib_and_a_runtime_says_what_it_needs() {
    let site = Site::with_oarlock(&["resources.limits.memory=256Mi"]);
    site.import_built("postgres", &["docker.io/library/postgres:17"]);
    define_snapshots(&site);
    site.namespace("shared-secrets");
    for name in RUST_EXAMPLES {
        site.load(&plugin(name), &[]);
    }

    site.apply(object(
        "BusRoute",
        "shop/line-7",
        json!({"spec": {"number": "7", "active": true, "schedule": "* * * * *"}}),
    ));
    site.apply(object(
        "WebApp",
        "shop/web",
        json!({"spec": {"image": "shop:1", "settings": {"GREETING": "one"}}}),
    ));
    site.apply(object(
        "TestEnvironment",
        "shop/pr-12",
        json!({"spec": {"team": "checkout", "image": "shop:1", "snapshot": "nightly"}}),
    ));
    site.ready("WebApp", "shop/web");
    assert_eq!(site.page_of("shop/web:80"), "one");
    site.patch(
        "WebApp",
        "shop/web",
        json!({"spec": {"settings": {"GREETING": "two"}}}),
    );
    eventually("the new Pod answers", || {
        site.page_of("shop/web:80") == "two"
    });

    // The application answers only after it has logged in to the database, and its clean-up must log in too.
    site.ready("TestEnvironment", "shop/pr-12");
    assert_eq!(site.page_of("env-shop-pr-12/app:8080"), "up");
    site.delete("TestEnvironment", "shop/pr-12");
    site.wait_gone("TestEnvironment", "shop/pr-12");
    assert!(!site.has("Namespace", "env-shop-pr-12"));

    site.wait("BusRoute", "shop/line-7", |it| {
        it["status"]["lastRun"].is_string()
    });
    site.wait("CronJob", "shop/line-7", |it| {
        it["status"]["lastSuccessfulTime"].is_string()
    });
    let report = format!(
        "job/{}",
        text(&site.list("Job", "shop")[0]["metadata"]["name"])
    );
    site.kubectl(&["logs", "-n", "shop", &report])
        .exits(0, "the report for route 7");

    site.oarlock(&["load", &site.chart("shop", &[]), "--yes"])
        .exits(1, "the memory limit of 256 MiB is too low to compile it")
        .exits(1, "raise the limit to 1024 MiB");
    site.hosts();
    site.upgrade(&["resources.limits.memory=1Gi"]).ok();
    site.ready("WasmController", "shop");
}

#[test]
fn a_charts_hooks_run_in_order_and_one_that_fails_runs_once() {
    // As on a node with that many cores.
    let many_cores = ["env[0].name=RAYON_NUM_THREADS", "env[0].value=064"];
    let site = Site::with_oarlock(&[&many_cores[..], &["resources.limits.memory=1Gi"]].concat());
    site.import_built("exits-at-once", &["at-once.example/shop:1"]);
    let collected = (
        "templates/hooks.yaml",
        "spec:\n  template:",
        "spec:\n  backoffLimit: 0\n  ttlSecondsAfterFinished: 0\n  template:",
    );
    site.load(&site.chart("shop", &[collected]), &[]);

    site.apply(shop(
        "bad",
        json!({"owner": "ops", "image": "at-once.example/shop:1"}),
    ));
    site.unready("Shop", "shop/bad", "ChildFailed", "has exited with code 3");
    let failed = uid(&site.get("Job", "shop/bad-migrate"));

    site.apply(shop("good", json!({"owner": "ops"})));
    site.ready("Shop", "shop/good");
    site.wait_gone("Job", "shop/good-migrate");
    site.delete("Shop", "shop/good");
    site.wait_gone("Shop", "shop/good");

    let mut starts = site.list("Event", "shop");
    starts.retain(|event| event["reason"] == "Started");
    starts.sort_by_key(|event| {
        text(&event["metadata"]["resourceVersion"])
            .parse::<u64>()
            .unwrap()
    });
    let what_ran = |event: &Value| {
        let pod = text(&event["involvedObject"]["name"]);
        let hooks = [
            "bad-migrate",
            "good-migrate",
            "good-announce",
            "good-backup",
            "good-farewell",
        ];
        hooks
            .into_iter()
            .find(|hook| pod.starts_with(hook))
            .unwrap_or("the application")
    };
    assert_eq!(
        Vec::from_iter(starts.iter().map(what_ran)),
        [
            "bad-migrate",
            "good-migrate",
            "the application",
            "good-announce",
            "good-backup",
            "good-farewell"
        ]
    );
    assert_eq!(uid(&site.get("Job", "shop/bad-migrate")), failed);
    site.hosts();
}
