//! A plugin is called only when something that it has read has changed, also across a restart.

use crate::support::*;

fn calls(host: &Host) -> f64 {
    host.metric_or_zero("oarlock_plugin_cpu_seconds_count", "controller=")
}

/// Returns when the host has come to rest after the change.
fn after(host: &Host, change: impl FnOnce()) {
    let reconciles = host.reconciles() as usize;
    change();
    host.settle(reconciles + 1);
}

#[test]
fn a_webapp_costs_one_call_when_it_is_new_and_one_when_its_pod_is_ready() {
    let world = World::new();
    let host = world.host();
    world.load("webapp");
    host.settle(0);
    let one_pod = json!({"spec": {"replicas": 1}});
    after(&host, || {
        drop(world.apply(merged(webapp("web", "shop:1"), one_pod)))
    });
    let report = |status: Value| {
        let patch = json!({"status": status});
        after(&host, || {
            drop(world.patch("Deployment", "shop/web/status", patch))
        });
    };

    report(json!({"observedGeneration": 1}));
    report(json!({"replicas": 1, "updatedReplicas": 1, "unavailableReplicas": 1}));
    // The answer is reused, and the drift is repaired all the same.
    world.patch("ConfigMap", "shop/web", json!({"data": {"key": "edited"}}));
    world.holds("shop/web", "one");
    assert_eq!(calls(&host), 1.0);

    report(json!({"readyReplicas": 1, "availableReplicas": 1, "unavailableReplicas": null}));
    assert_eq!(
        world.ready("WebApp", "shop/web")["status"]["readyReplicas"],
        1
    );
    assert_eq!(calls(&host), 2.0);
}

#[test]
fn the_next_leader_confirms_settled_parents_from_a_cache_that_holds_no_secret_and_may_be_wrong() {
    let world = World::new();
    let cache = world.scratch.path("cache");
    let file = format!("{cache}/entries/puppet.settled");
    let start = || world.host_with(&["--cache-dir", &cache]);
    let mut host = start();
    world.controller(
        json!({"children": rules(&["ConfigMap", "Secret"]), "reads": rules(&["Secret"])}),
    );
    let login = |password: &str| {
        world.apply(object(
            "Secret",
            "shop/login",
            json!({"stringData": {"password": password}}),
        ))
    };
    login("first-hunter");
    let secret = child(
        "Secret",
        "token",
        json!({"stringData": {"token": "second-hunter"}}),
    );
    let read = json!({"apiVersion": "v1", "kind": "Secret", "name": "login"});
    world.plays(
        "plain",
        json!({"children": [config_map("plain", "one"), secret]}),
    );
    world.plays("reader", json!({"reads": [read]}));
    world.plays("timed", json!({"log": ["$now"]}));
    host.settle(3);

    // Only the parent that reads the clock needs a call.
    let standby = start();
    eventually("it stands by", || standby.is_ready());
    let audit = world.audit();
    host.process.stop();
    host = standby;
    host.settle(3);
    let first_calls = calls(&host);
    assert!(first_calls >= 1.0);
    let calls_of_timed = host.process.log().matches("plugin: ").count();
    assert_eq!(first_calls, calls_of_timed as f64);
    assert!(host.reconciles() - first_calls >= 2.0);
    assert_eq!(brief(&audit.writes()), [""; 0]);
    let saved = std::fs::read(&file).unwrap();
    let text = String::from_utf8_lossy(&saved).into_owned();
    assert!(text.contains("login"), "{text}");
    for secret in ["hunter", "Zmlyc3Qt", "c2Vjb25k"] {
        assert!(!text.contains(secret), "{text}");
    }

    // A confirmed parent still hears of what it read.
    world.delete("Puppet", "shop/timed");
    host.settle(3);
    let before = calls(&host);
    after(&host, || drop(login("third-hunter")));
    assert!(calls(&host) > before);

    // What changes while no host runs is found with a stale file, a damaged one and none.
    let mut damaged = saved.clone();
    damaged[saved.len() / 2] ^= 1;
    for content in [Some(saved), Some(damaged), None] {
        host.process.stop();
        world.patch(
            "ConfigMap",
            "shop/plain",
            json!({"data": {"key": "edited"}}),
        );
        match content {
            Some(content) => std::fs::write(&file, content).unwrap(),
            None => std::fs::remove_file(&file).unwrap(),
        }
        host = start();
        world.holds("shop/plain", "one");
        host.settle(2);
        assert!(calls(&host) >= 2.0);
    }
}
