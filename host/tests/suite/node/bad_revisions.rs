//! Revisions whose containers do not run, under default settings.

use super::*;

const APPS: usize = 20;

fn load_with_registry(site: &Site, registry: &str) -> Ran {
    let config = site
        .scratch
        .write("config.yaml", format!("registry: {registry}"));
    site.oarlock(&["load", &plugin("webapp"), "--yes", "--config", &config])
}

/// Waits until all the apps are ready with this image, and returns the generations of their Deployments.
fn all_run(site: &Site, image: &str) -> Vec<i64> {
    let generation = |index| {
        let name = format!("shop/app-{index}");
        let deployment = site.wait("Deployment", &name, |it| image_of(it) == image);
        site.ready("WebApp", &name);
        deployment["metadata"]["generation"].as_i64().unwrap()
    };
    (0..APPS).map(generation).collect()
}

#[test]
fn a_revision_that_crashes_or_cannot_be_pulled_reaches_one_app_and_is_rolled_back() {
    let site = Site::with_oarlock(&[]);
    site.import_built("exits-at-once", &["at-once.example/shop:1"]);
    site.import_built("exits-later", &["later.example/shop:1"]);
    site.load(&plugin("webapp"), &[]);
    let app = |index| {
        object(
            "WebApp",
            &format!("shop/app-{index}"),
            json!({"spec": {"image": "shop:1", "settings": {"GREETING": "hello"}}}),
        )
    };
    site.apply_all((0..APPS).map(app));

    let crashes = "is in CrashLoopBackOff, and last exited with code 3 (Error)";
    for (registry, cause) in [
        ("at-once.example", crashes),
        ("later.example", crashes),
        ("absent.invalid", "cannot pull absent.invalid/shop:1"),
    ] {
        let before = all_run(&site, "shop:1");
        let started = std::time::Instant::now();
        load_with_registry(&site, registry)
            .exits(1, "was rolled back")
            .exits(1, "Pod shop/app-")
            .exits(1, cause);
        println!("{registry} was rolled back after {:.0?}", started.elapsed());
        site.oarlock(&["status", "webapp"]).exits(1, cause);
        let after = all_run(&site, "shop:1");
        let touched = before
            .iter()
            .zip(&after)
            .filter(|(before, after)| before != after);
        assert_eq!(touched.count(), 1, "{registry}");
    }

    site.patch(
        "WasmController",
        "webapp",
        json!({"spec": {"rollout": {"minReady": "5s"}}}),
    );
    load_with_registry(&site, "registry.example").exits(0, "must stay up for 5s");
    all_run(&site, "registry.example/shop:1");
    assert_eq!(site.page_of("shop/app-0:80"), "hello");
}

#[test]
fn why_and_status_say_what_is_wrong_with_a_pod() {
    let site = Site::with_oarlock(&[]);
    site.import_built("exits-later", &["later.example/shop:1"]);
    site.load(&plugin("webapp"), &[]);
    let says = |name: &str, reason: &str, words: &str| {
        site.unready("WebApp", &format!("shop/{name}"), reason, words);
        let why = site.oarlock(&["why", &format!("webapp/{name}"), "-n", "shop"]);
        println!(
            "{}",
            why.exits(1, &format!("└─ Pod shop/{name}-"))
                .exits(1, words)
                .out
        );
    };
    let app = |name: &str, image: &str| {
        object(
            "WebApp",
            &format!("shop/{name}"),
            json!({"spec": {"image": image}}),
        )
    };

    site.apply(app("crashes", "later.example/shop:1"));
    site.ready("WebApp", "shop/crashes");
    site.apply(app("typo", "absent.invalid/shop:1"));
    says("typo", "Progressing", "cannot pull absent.invalid/shop:1");
    says(
        "crashes",
        "Progressing",
        "its container app has exited with code 3 (Error)",
    );
    says(
        "crashes",
        "ChildFailed",
        "is in CrashLoopBackOff, and last exited with code 3 (Error)",
    );
    site.oarlock(&["status", "webapp"])
        .exits(1, "CrashLoopBackOff");

    // Between two crashes, its Deployment counts it as available.
    site.wait("Deployment", "shop/crashes", |it| {
        it["status"]["availableReplicas"] == 1
    });
    site.wait("WebApp", "shop/crashes", |it| {
        it["status"]["readyReplicas"] == 1 && condition(it, "Stalled")["status"] == "True"
    });
    site.apply(app("crashes", "shop:1"));
    site.ready("WebApp", "shop/crashes");

    site.kubectl(&["cordon", "node"]).ok();
    site.apply(app("homeless", "shop:1"));
    says(
        "homeless",
        "Progressing",
        "it is not scheduled: Unschedulable: 0/1 nodes are available",
    );
    site.kubectl(&["uncordon", "node"]).ok();
    site.ready("WebApp", "shop/homeless");
}
