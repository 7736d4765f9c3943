//! The test-environment example. The tests in `faults/injected.rs` use the same set-up.

use crate::support::*;

pub const PARENT: &str = "shop/pr";

pub fn stage() -> (World, Kubelet) {
    let mut world = World::new();
    define_snapshots(&world);
    let mut host = world.host();
    world.load("test-environment");
    host.process.stop();
    world.start_controllers();
    let kubelet = Kubelet::start(&world);
    (world, kubelet)
}

pub fn environment(more: Value) -> Value {
    object(
        "TestEnvironment",
        PARENT,
        json!({"spec": merged(json!({"team": "checkout", "image": "shop:1", "snapshot": "nightly"}), more)}),
    )
}

#[test]
fn an_environment_comes_up_in_order_expires_and_retries_its_clean_up() {
    let (world, kubelet) = stage();
    let host = world.host();
    let inside = |name: &str| format!("env-shop-pr/{name}");
    kubelet.judge(|_| Fate::Pending);
    world.apply(environment(json!({})));
    world.unready("TestEnvironment", PARENT, "Progressing", "StatefulSet");
    world.reconcile_all(&host, "TestEnvironment");
    assert!(!world.has("Deployment", &inside("app")));
    assert_eq!(
        world.get("PersistentVolumeClaim", &inside("data"))["spec"]["dataSource"]["name"],
        "seed"
    );

    kubelet.judge(|pod| {
        if text(&pod["metadata"]["name"]).starts_with("clean-up-1") {
            Fate::Failed
        } else if pod["spec"]["restartPolicy"] == "Never" {
            Fate::Pending
        } else {
            Fate::Ready
        }
    });
    let parent = world.ready("TestEnvironment", PARENT);
    let time = |value: &Value| text(value).parse::<jiff::Timestamp>().unwrap();
    assert_eq!(
        time(&parent["status"]["expiresAt"])
            .duration_since(time(&parent["metadata"]["creationTimestamp"]))
            .as_hours(),
        7 * 24
    );
    assert_eq!(
        json!([parent["status"]["phase"], parent["status"]["url"]]),
        json!(["Ready", "http://app.env-shop-pr.svc:8080"])
    );
    let may = || world.allows("get secrets -n env-shop-pr --as=someone --as-group=checkout");
    assert!(may());

    let audit = world.audit();
    let lifetime = jiff::Timestamp::now()
        .duration_since(time(&parent["metadata"]["creationTimestamp"]))
        .as_secs()
        + 2;
    world.apply(environment(json!({"timeToLive": format!("{lifetime}s")})));
    world.wait("TestEnvironment", PARENT, |it| {
        it["status"]["phase"] == "CleanUpFailed"
            && mentions(&condition(it, "CleanedUp")["message"], "clean-up-1")
    });
    world.wait_there("Job", &inside("clean-up-2"));
    assert!(!may() && world.has("StatefulSet", &inside("database")));
    let steps: Vec<_> = child_writes(&audit)
        .into_iter()
        .filter(|write| !write.contains("testenvironments"))
        .collect();
    assert_eq!(
        steps[..2],
        [
            "delete rolebindings env-shop-pr/team",
            "patch jobs env-shop-pr/clean-up-1"
        ]
    );

    kubelet.judge(|_| Fate::Ready);
    world.wait_gone("TestEnvironment", PARENT);
    assert!(
        !world.has("Namespace", "env-shop-pr")
            && !world.has("VolumeSnapshotContent", "env-shop-pr")
    );
}
