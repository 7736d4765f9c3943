//! The hosts are restarted, upgraded and uninstalled while the API server needs them.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use super::*;

const VALUES: [&str; 4] = [
    "webhook.enabled=true",
    "webhook.port=10443",
    "resources.limits.memory=1Gi",
    "resources.limits.cpu=1",
];

fn admits(client: &Client, image: &str) -> Result<(), String> {
    dry_run(client, &object("Pod", "shop/probe", pod_spec(image)))
}

/// Makes one request of each sort, and returns the first wrong answer.
fn check_answers(site: &Site) -> Result<(), String> {
    admits(site, "registry.example/shop:1")
        .map_err(|error| format!("a good Pod was refused: {error}"))?;
    match admits(site, "nginx") {
        Err(denial) if denial.contains("the image nginx is not trusted") => {}
        other => return Err(format!("a bad Pod got {other:?}")),
    }
    for (version, field) in [("v1", "number"), ("v2", "line")] {
        let path = format!("/apis/examples.oarlock.dev/{version}/namespaces/shop/busroutes/line-7");
        let route = site
            .call("GET", &path, None)
            .map_err(|error| format!("a read of {version} failed: {error}"))?;
        if route["spec"][field] != "7" {
            return Err(format!("a read of {version} gave {route}"));
        }
    }
    Ok(())
}

/// Deletes a child of the chart, and returns how long it is until a host has put it back.
fn time_a_repair(site: &Site) -> Duration {
    let started = Instant::now();
    let deleted = uid(&site.get("Widget", "shop/first"));
    site.delete("Widget", "shop/first");
    site.wait("Widget", "shop/first", |it| uid(it) != deleted);
    started.elapsed()
}

/// Does `work` under streams of requests and of repairs, all of which must go right.
#[track_caller]
fn undisturbed(site: &Site, what: &str, work: impl FnOnce()) {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let is_done = AtomicBool::new(false);
    let rounds = |pause: u64| {
        std::iter::repeat_with(move || std::thread::sleep(Duration::from_millis(pause)))
            .take_while(|()| !is_done.load(Ordering::Relaxed))
    };
    std::thread::scope(|threads| {
        let requests = [(); 2]
            .map(|()| threads.spawn(|| Vec::from_iter(rounds(40).map(|()| check_answers(site)))));
        // Any more often, and the host would take it for a fight.
        let repairs = threads.spawn(|| rounds(6000).map(|()| time_a_repair(site)).max());
        {
            let _stop = Stop(&is_done);
            work();
        }
        let answers = Vec::from_iter(requests.into_iter().flat_map(|it| it.join().unwrap()));
        let wrong = Vec::from_iter(answers.iter().filter_map(|it| it.as_ref().err()));
        assert!(
            wrong.is_empty(),
            "{what}: {} of {} rounds, first {}",
            wrong.len(),
            answers.len(),
            wrong[0]
        );
        let slowest = repairs.join().unwrap().unwrap_or_default();
        println!(
            "{what}: {} rounds of four requests, and the slowest repair took {slowest:.1?}",
            answers.len()
        );
        assert!(
            answers.len() > 50 && slowest < Duration::from_secs(15),
            "{what}"
        );
    });
}

#[track_caller]
fn assert_new_pods_were_quick(site: &Site, old: &[Value]) -> Vec<Value> {
    let new = site.hosts();
    for pod in &new {
        assert!(old.iter().all(|it| uid(it) != uid(pod)));
        let took = ready_at(pod)
            .unwrap()
            .duration_since(time(&pod["metadata"]["creationTimestamp"]));
        println!("a new Pod was ready {took:#} after its creation");
        assert!(took.as_secs() <= 15);
    }
    new
}

/// Loads a converter, a chart and a Gatekeeper pack, and leaves a healthy rollout of the chart under way.
fn load_plugins(site: &Site) {
    site.load(&plugin("scheduled-route"), &[]);
    site.apply(object(
        "BusRoute",
        "shop/line-7",
        json!({"spec": {"number": "7", "active": false, "schedule": "0 3 * * *"}}),
    ));
    site.load(
        &plugin("scheduled-route-v2"),
        &["--name", "scheduled-route"],
    );

    let rules = site.scratch.path("rules.wasm");
    offline(&[
        "pack",
        &built_plugin("gatekeeper"),
        &in_repo("plugins/gatekeeper/testdata/rules"),
        "-o",
        &rules,
    ])
    .ok();
    site.load(&rules, &["--applies-to", "children,admission"]);

    site.load(&site.chart("shop", &[]), &[]);
    site.apply(shop(
        "first",
        json!({"owner": "ops", "image": "registry.example/shop:1"}),
    ));
    site.ready("Shop", "shop/first");
    let rollout = json!({"steps": [{"soak": "1h"}]});
    site.patch(
        "WasmController",
        "shop",
        json!({"spec": {"config": {"replicas": 2}, "rollout": rollout}}),
    );
    site.unready("WasmController", "shop", "Progressing", "the step soaks");
    until("the answers are right", || check_answers(site));
}

fn print_memory(site: &Site) {
    for pod in site.hosts() {
        let container = text(&pod["status"]["containerStatuses"][0]["containerID"])
            .replace("containerd://", "");
        let script = format!(
            "grep -E 'VmHWM|VmRSS|RssAnon' /proc/$(ctr tasks ls | awk '/^{container}/ {{print $2}}')/status | xargs"
        );
        print!(
            "a host's memory: {}",
            run(site.inside("sh").args(["-c", &script])).ok()
        );
    }
}

#[test]
fn no_answer_is_wrong_through_a_restart_an_upgrade_a_bad_upgrade_and_its_rollback() {
    let site = Site::with_oarlock(&VALUES);
    load_plugins(&site);
    print_memory(&site);

    let mut hosts = site.hosts();
    undisturbed(&site, "a rolling restart", || {
        site.kubectl(&["rollout", "restart", "deployment/oarlock", "-n", HOSTS])
            .ok();
        site.kubectl(&["rollout", "status", "deployment/oarlock", "-n", HOSTS])
            .ok();
        hosts = assert_new_pods_were_quick(&site, &hosts);
    });
    undisturbed(&site, "an upgrade", || {
        site.upgrade(&["image=registry.example/oarlock:2"]).ok();
        hosts = assert_new_pods_were_quick(&site, &hosts);
    });
    print_memory(&site);

    undisturbed(&site, "a bad upgrade and its rollback", || {
        let flags = ["--reuse-values", "--timeout=45s"];
        site.helm_with_chart(
            "upgrade",
            &flags,
            &["shareCode=false", "resources.limits.memory=384Mi"],
        )
        .exits(1, "UPGRADE FAILED");
        let pods = site.list("Pod", HOSTS);
        let new = pods.iter().find(|pod| ready_at(pod).is_none()).unwrap();
        let log = site
            .kubectl(&["logs", "-n", HOSTS, text(&new["metadata"]["name"])])
            .ok();
        assert!(
            log.contains("policy/gatekeeper has served")
                && log.contains("the memory limit of 384 MiB is too low"),
            "{log}"
        );
        assert_eq!(new["status"]["containerStatuses"][0]["restartCount"], 0);

        // The Pod that cannot serve must not take over from a leader that stops.
        let lease = site.get("Lease", "oarlock-system/oarlock");
        let (leader, _) = text(&lease["spec"]["holderIdentity"])
            .split_once('_')
            .unwrap();
        site.kubectl(&["delete", "pod", leader, "-n", HOSTS]).ok();
        run(&mut site.helm("rollback")).ok();
        assert!(site.hosts().iter().all(|pod| uid(pod) != uid(new)));
    });
    site.unready("WasmController", "shop", "Progressing", "the step soaks");

    // The code outlives all the Pods.
    let hosts = site.hosts();
    site.kubectl(&["delete", "pods", "--all", "-n", HOSTS]).ok();
    assert_new_pods_were_quick(&site, &hosts);
    until("the answers are right", || check_answers(&site));
}

#[test]
fn an_uninstall_leaves_nothing_of_the_webhook_and_the_next_install_can_use_the_nodes_network() {
    const WEBHOOK: [(&str, &str); 3] = [
        ("ValidatingWebhookConfiguration", "oarlock-webhook"),
        ("MutatingWebhookConfiguration", "oarlock-webhook"),
        ("Secret", "oarlock-system/oarlock-webhook"),
    ];
    let site = Site::with_oarlock(&["webhook.enabled=true"]);
    let restricted = site.scratch.write("config.yaml", "level: restricted");
    site.load(
        &plugin("pod-security"),
        &["--applies-to", "admission", "--config", &restricted],
    );
    let is_enforced =
        || admits(&site, "nginx").is_err_and(|denial| denial.contains("runAsNonRoot"));
    eventually("it is enforced", is_enforced);

    run(&mut site.helm("uninstall")).ok();
    eventually("the hosts are gone", || site.list("Pod", HOSTS).is_empty());
    for (kind, name) in WEBHOOK {
        site.wait_gone(kind, name);
    }
    admits(&site, "nginx").unwrap();

    site.install(&[
        "webhook.enabled=true",
        "hostNetwork=true",
        "replicas=1",
        "webhook.port=10443",
        "metricsPort=10080",
    ])
    .ok();
    assert_eq!(site.list("Pod", HOSTS)[0]["status"]["podIP"], "10.200.0.1");
    eventually("it is enforced again", is_enforced);

    // What the host has put back goes too, and does not keep Helm from upgrading.
    for (kind, name) in WEBHOOK {
        site.delete(kind, name);
        site.wait_there(kind, name);
    }
    eventually("it is enforced once more", is_enforced);
    site.upgrade(&[]).ok();
    run(&mut site.helm("uninstall")).ok();
    site.install(&["webhook.enabled=true"]).ok();
    eventually("it is enforced after that", is_enforced);
}
