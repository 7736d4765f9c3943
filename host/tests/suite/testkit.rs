//! What the other tests rely on: a reused control plane is clean, and a helper fails on what it cannot find.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::support::*;

#[test]
fn a_reused_control_plane_keeps_nothing_of_the_test_before() {
    static POOL: Pool = Pool::new(Cluster::start);
    let [first, second] = [POOL.take(), POOL.take()];
    let url = first.url.clone();
    let role = first.get("ClusterRole", "view");

    first.delete("ClusterRole", "view");
    first.namespace("shop");
    first.define(crd("Widget", "Namespaced", false));
    let stuck = json!({"metadata": {"finalizers": ["test.example/hold"]}});
    first.apply(object("Widget", "shop/w", stuck));
    let webhook = json!({
        "name": "dead.test.example", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "operations": ["*"]}],
    });
    first.apply(object(
        "ValidatingWebhookConfiguration",
        "dead",
        json!({"webhooks": [webhook]}),
    ));
    let map = object("ConfigMap", "default/a", json!({}));
    eventually("every write is refused", || dry_run(&first, &map).is_err());
    let proxy = Proxy::start(&first, "admin");
    let late = Client::new(&second.kubeconfig_for("admin", &proxy.url));
    late.get("Namespace", "shop");
    drop((first, second));

    let next = POOL.take();
    assert_eq!(next.url, url);
    assert_eq!(dry_run(&next, &map), Ok(()));
    assert_eq!(uid(&next.get("ClusterRole", "view")), uid(&role));
    assert!(!next.has("Namespace", "shop"));
    assert!(late.try_apply(map).is_err());
    next.define(crd("Widget", "Namespaced", false));
    assert!(next.list("Widget", "").is_empty());
}

#[track_caller]
fn assert_fails<T>(words: &str, helper: impl FnOnce() -> T) {
    let panic = catch_unwind(AssertUnwindSafe(helper)).err().unwrap();
    let message = panic.downcast_ref::<String>().map(String::as_str);
    let message = message.or(panic.downcast_ref().copied()).unwrap();
    assert!(message.contains(words), "{message}");
}

#[test]
fn a_helper_fails_on_a_misspelt_name_a_missing_object_and_a_dead_host() {
    let world = World::new();
    let mut host = world.host();
    assert_fails("there is no", || world.get("ConfigMap", "shop/absent"));
    assert_fails("cannot be read", || world.has("ConfigMop", "shop/a"));
    assert_fails("cannot be read", || world.wait_gone("ConfigMop", "shop/a"));
    assert_fails("cannot be read", || world.list("Widget", "shop"));
    assert_fails("not a string", || text(&Value::Null));
    assert_fails("resource type", || world.allows("get configmops"));

    assert_fails("there is no", || host.metric("oarlock_leeder", ""));
    assert_fails("misspelt", || host.metric_or_zero("oarlock_reedy", ""));
    host.process.stop();
    assert_fails("has ended", || host.metric_or_zero("oarlock_ready", ""));
    assert_fails("has ended", || host.is_ready());
}
