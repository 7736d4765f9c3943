//! What a rehearsal finds beyond one reconcile of the children: a parent's own changes, later times, and what the API
//! server refuses.

use super::puppets::*;
use crate::support::*;

impl World {
    /// Runs `oarlock diff` on the controller `puppet`, with this config and these flags.
    fn diff_with(&self, config: &Value, flags: &[&str]) -> Ran {
        let config = self.scratch.write("config.json", config.to_string());
        self.oarlock(
            &[
                &["diff", "puppet", &plugin("puppet"), "--config", &config],
                flags,
            ]
            .concat(),
        )
    }

    fn diff(&self, config: &Value) -> Ran {
        self.diff_with(config, &[])
    }

    /// Gives the controller `puppet` this config, and returns its rollout once that is in this phase.
    fn configure(&self, config: &Value, phase: &str) -> Value {
        let patch = json!([{"op": "add", "path": "/spec/config", "value": config}]);
        let path = Client::path(CONTROLLER.0, CONTROLLER.1);
        self.call("PATCH", &path, Some(("json-patch+json", &patch)))
            .unwrap();
        wait_phase(self, phase)
    }

    /// Starts a host, and a fleet of Puppets that have one ConfigMap each. `spec` is merged into the controller's.
    fn fleet(&self, size: usize, spec: Value) -> Host {
        let host = self.host();
        create_parents(self, size);
        self.controller(merged(json!({"config": logic("1")}), spec));
        wait_all_ready(self, size);
        host
    }
}

fn with_children(children: &[Value]) -> Value {
    json!({"all": {"children": children}})
}

fn pod_with_account(name: &str, account: &str) -> Value {
    let account = json!({"spec": {"serviceAccountName": account}});
    child("Pod", name, merged(pod_spec("app"), account))
}

fn dry_runs(audit: &Audit) -> Vec<Entry> {
    let mut entries = audit.entries();
    entries.retain(|it| it.uri.contains("dryRun"));
    entries
}

#[test]
fn a_decorators_new_label_on_every_namespace_is_shown_and_counted() {
    const LEVEL: &str = "pod-security.kubernetes.io/enforce";
    let world = World::new();
    let _host = world.host();
    world.patch(
        "Namespace",
        "shop",
        json!({"metadata": {"labels": {"guarded": "true"}}}),
    );
    let selector = json!({"matchLabels": {"guarded": "true"}});
    let parent = merged(
        rule("Namespace"),
        json!({"role": "Decorate", "selector": selector, "allowLabels": [LEVEL]}),
    );
    let level = |name: &str| json!({"all": {"labels": [[LEVEL, name]]}});
    world.controller(json!({"parent": parent, "config": level("restricted")}));
    world.wait("Namespace", "shop", |it| {
        it["metadata"]["labels"][LEVEL] == "restricted"
    });

    let ran = world
        .diff(&level("privileged"))
        .exits(1, "1 parent: the Namespace's own metadata changes");
    assert!(
        ran.out.contains("- \"restricted\"\n      + \"privileged\""),
        "{}",
        ran.out
    );
    world.diff(&level("lax")).exits(1, "Invalid value: \"lax\"");
    assert_eq!(
        world.configure(&level("privileged"), "Complete")["editedParents"],
        1
    );
}

#[test]
fn a_write_that_the_api_server_refuses_holds_the_rollout_with_its_words_after_few_dry_runs() {
    let world = World::new();
    let _host = world.fleet(120, json!({}));
    let invalid = child(
        "ConfigMap",
        "$name-more",
        json!({"data": {"not a key": "1"}}),
    );
    let config = with_children(&[
        config_map("$name", "1"),
        config_map("$name-valid", "1"),
        invalid,
    ]);
    let ran = world
        .diff(&config)
        .exits(1, "120 parents would fail: ApplyFailed");
    assert!(
        ran.out
            .starts_with("the rollout would be held:\n  120 parents that work today would fail"),
        "{}",
        ran.out
    );

    let audit = world.audit();
    let rollout = world.configure(&config, "Held");
    assert!(
        mentions(&rollout["samples"][0], "a valid config key must consist of"),
        "{rollout}"
    );
    assert_eq!(child_writes(&audit), NONE);
    let dry_runs = dry_runs(&audit);
    assert_eq!(dry_runs.len(), 50);
    assert!(
        dry_runs
            .iter()
            .all(|it| it.user.ends_with(":controller-puppet"))
    );
}

#[test]
fn a_quota_in_one_namespace_fails_only_the_parents_there() {
    let world = World::new();
    let _host = world.fleet(70, json!({}));
    world.namespace("tight");
    world.apply(object("Puppet", "tight/last", json!({"spec": {}})));
    wait_all_ready(&world, 71);
    let hard = json!({"configmaps": "1"});
    world.apply(object(
        "ResourceQuota",
        "tight/few",
        json!({"spec": {"hard": hard}}),
    ));
    world.patch(
        "ResourceQuota",
        "tight/few/status",
        json!({"status": {"hard": hard, "used": hard}}),
    );
    let probe = object("ConfigMap", "tight/probe", json!({}));
    eventually("the quota is enforced", || world.dry_run(&probe).is_err());

    let rollout = world.configure(
        &with_children(&[config_map("$name", "1"), config_map("$name-2", "1")]),
        "Held",
    );
    assert_eq!(rollout["failed"], 1, "{rollout}");
    assert!(
        mentions(&rollout["samples"][0], "Puppet tight/last: ApplyFailed")
            && mentions(&rollout["samples"][0], "exceeded quota")
    );
}

#[test]
fn a_create_in_a_namespace_that_the_revision_makes_is_named_as_untried_and_is_no_refusal() {
    let world = World::new();
    let _host = world.host();
    world.apply(object("Giant", "big", json!({"spec": {}})));
    let children = json!([
        merged(rule("Namespace"), json!({"names": ["fresh"]})),
        merged(rule("ConfigMap"), json!({"namespaces": ["*"]}))
    ]);
    world.controller(json!({"parent": rule("Giant"), "children": children}));
    wait_all_ready(&world, 1);

    let config = with_children(&[
        child("Namespace", "fresh", json!({})),
        config_map("fresh/settings", "1"),
    ]);
    let words = "ConfigMap fresh/settings not tried: its Namespace does not exist yet";
    let ran = world.diff(&config).exits(1, words);
    assert!(
        ran.out
            .contains("1 change was tried in a dry run; 1 could not be tried"),
        "{}",
        ran.out
    );
    let rollout = world.configure(&config, "Complete");
    assert_eq!(
        (&rollout["untried"], &rollout["samples"]),
        (&json!(1), &json!([words]))
    );
    world.holds("fresh/settings", "1");
}

#[test]
fn a_rollout_whose_writes_cannot_be_tried_is_held_while_a_webhook_is_down() {
    let world = World::new().with_timers("patience=2s");
    let _host = world.fleet(2, json!({}));
    let webhook = json!({
        "name": "down.test.example",
        "clientConfig": {"url": format!("https://127.0.0.1:{}", free_port())},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE", "UPDATE"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    world.apply(object(
        "ValidatingWebhookConfiguration",
        "down",
        json!({"webhooks": [webhook]}),
    ));
    let probe = object("ConfigMap", "shop/probe", json!({}));
    eventually("the webhook is called", || world.dry_run(&probe).is_err());

    world.diff(&logic("2")).exits(
        1,
        "the rollout would be held:\n  its writes could not be tried",
    );
    let rollout = world.configure(&logic("2"), "Held");
    assert!(
        mentions(&rollout["message"], "failed calling webhook"),
        "{rollout}"
    );
    assert_eq!(
        (&rollout["failed"], &rollout["untried"]),
        (&json!(0), &json!(2))
    );

    world.delete("ValidatingWebhookConfiguration", "down");
    assert_eq!(wait_phase(&world, "Complete")["untried"], Value::Null);
    assert_eq!(count(&world, "2"), 2);
}

#[test]
fn a_revision_that_fails_only_when_a_certificate_is_due_is_held() {
    let world = World::new();
    let _host = world.fleet(2, json!({}));
    let tomorrow = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24);
    let then = json!({"from": tomorrow.as_millisecond(), "script": {"mischief": "panic"}});
    let config = merged(
        logic("1"),
        json!({"all": {"requeue": 30 * 24 * 3_600_000_u64, "later": then}}),
    );
    world
        .diff(&config)
        .exits(1, "2 parents would fail: PluginFailed, at the next requeue");
    assert_eq!(world.configure(&config, "Held")["failed"], 2);

    // With no requeue, only `--at` shows it.
    let config = merged(config, json!({"all": {"requeue": null}}));
    world.diff(&config).exits(0, "no change");
    let at = (tomorrow + jiff::SignedDuration::from_hours(1)).to_string();
    world
        .diff_with(&config, &["--at", &at])
        .exits(1, "2 parents would fail: PluginFailed");
    world
        .diff_with(&config, &["--at", "tomorrow"])
        .exits(2, "\"tomorrow\" is not a time");
}

#[test]
fn a_version_that_kubernetes_has_dropped_is_refused_and_a_missing_account_is_excused_only_if_it_is_coming()
 {
    let world = World::new();
    let kinds = rules(&[
        "ConfigMap",
        "Pod",
        "Service",
        "ServiceAccount",
        "Deployment",
    ]);
    let _host = world.fleet(1, json!({"children": kinds}));
    let with = |more: &[Value]| with_children(&[&[config_map("$name", "1")], more].concat());
    let old = merged(
        deployment_spec(pod_spec("app")),
        json!({"apiVersion": "apps/v1beta2"}),
    );
    world
        .diff(&with(&[child("Deployment", "web", old)]))
        .exits(1, "1 parent would fail: ApplyFailed");

    let pod = pod_with_account("job", "web");
    let service = service("web", json!({"ports": [{"port": 80}]}));
    world
        .diff(&with(&[pod.clone(), service]))
        .exits(1, "1 parent would fail: ApplyFailed");
    world
        .diff(&with(&[pod, child("ServiceAccount", "web", json!({}))]))
        .exits(
            1,
            "Pod shop/job not tried: an object that it needs does not exist yet",
        );
}

#[test]
fn a_revision_that_never_settles_is_held() {
    let world = World::new();
    let _host = world.fleet(2, json!({}));
    let rollout = world.configure(&logic("$random"), "Held");
    assert!(
        mentions(&rollout["samples"][0], "it never settles"),
        "{rollout}"
    );
}

#[test]
fn the_first_default_step_takes_one_parent_for_each_kind_of_change() {
    let world = World::new();
    let _host = world.fleet(30, json!({}));
    let unready = |key: &str| json!({"children": [merged(child("ConfigMap", "$name", json!({"data": {key: "2"}})), json!({"ready": false}))]});
    world.configure(
        &json!({"all": unready("key"), "p7": unready("other")}),
        "Progressing",
    );
    world.unready(
        CONTROLLER.0,
        CONTROLLER.1,
        "Progressing",
        "serves 2 of the parents",
    );
    world.wait("ConfigMap", "shop/p7", |it| it["data"]["other"] == "2");
    eventually("one other parent has moved", || count(&world, "2") == 1);
}

#[test]
fn the_diff_begins_with_the_verdict_and_the_gravest_changes_in_text_in_markdown_and_for_a_held_rollout()
 {
    let world = World::new();
    let text: String = (1..=200)
        .map(|number| format!("setting {number}\n"))
        .collect();
    let children = |version: &str| {
        let workload = with_option(
            child("Deployment", "$name", deployment_spec(pod_spec(version))),
            "ready",
        );
        vec![
            config_map("$name", &format!("{text}``` {version}\n")),
            workload,
        ]
    };
    let first = [children("one"), vec![config_map("$name-old", "1")]].concat();
    let _host = world.fleet(
        2,
        json!({"children": rules(&["ConfigMap", "Deployment"]), "config": with_children(&first)}),
    );
    let config = merged(
        with_children(&children("two")),
        json!({"p1": {"fail": "no"}}),
    );

    let told = world
        .diff(&config)
        .exits(1, "        setting 200\n      - ``` one\n      + ``` two")
        .out;
    let order = [
        "the rollout would be held",
        "1 workload restarts",
        "would be deleted\n",
        "would restart\n",
        "would fail\n\n",
        "What else",
    ];
    let places = order.map(|words| {
        told.find(words)
            .unwrap_or_else(|| panic!("no {words:?} in {told}"))
    });
    assert!(places[0] == 0 && places.is_sorted(), "{told}");
    let comment = world
        .diff_with(&config, &["-o", "markdown"])
        .exits(1, "````diff\n")
        .out;
    assert!(
        comment.starts_with("### Oarlock: the rollout would be held\n")
            && comment.contains("\n+      ``` two\n"),
        "{comment}"
    );

    world
        .oarlock(&["rollout", "diff", "puppet"])
        .exits(2, "has no rollout under way");
    world.configure(&config, "Held");
    let held = world
        .oarlock(&["rollout", "diff", "puppet"])
        .exits(1, "oarlock rollout approve puppet --revision")
        .out;
    let changes = |text: &str| text.split_once("\n\n").unwrap().1.to_owned();
    assert_eq!(changes(&held), changes(&told));
}

#[test]
fn a_user_who_may_only_read_gets_the_diff_and_is_told_what_was_not_tried() {
    let world = World::new();
    let _host = world.host();
    let module = world.widget_plugin("puppet", vec![plain_widget()], &["ConfigMap"]);
    world.load_widgets(&module, json!({})).ok();
    world.apply(widget("a", json!({"value": "1"})));
    world.ready("Widget", "shop/a");
    // With no setting and no field of its own on the CRD, `load` would first try the CRD in a dry run.
    world.patch(
        "WasmController",
        "widgets",
        json!({"spec": {"parent": {"manageCrd": null}}}),
    );
    world.patch(
        WIDGET_CRD.0,
        WIDGET_CRD.1,
        json!({"metadata": {"managedFields": [{}]}}),
    );

    let rules =
        json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    world.apply(object("ClusterRole", "reader", json!({"rules": rules})));
    world.apply(object("ServiceAccount", "shop/reader", json!({})));
    let subjects = json!([{"kind": "ServiceAccount", "name": "reader", "namespace": "shop"}]);
    let binding =
        json!({"roleRef": {"kind": "ClusterRole", "name": "reader"}, "subjects": subjects});
    world.apply(object("ClusterRoleBinding", "reader", binding));
    let token = world
        .kubectl(&["create", "token", "reader", "-n", "shop"])
        .ok();

    let config = world.widget_config(with_children(&[config_map("$name", "2")]));
    let mut command = world.command();
    command.env("KUBECONFIG", world.kubeconfig_for(token.trim(), &world.url));
    let words = "ConfigMap shop/a not tried: your credentials do not allow a dry run of it";
    let ran = run(command.args(["diff", "widgets", &module, "--config", &config])).exits(1, words);
    assert!(
        ran.out
            .contains("0 changes were tried in a dry run; 1 could not be tried"),
        "{ran:?}"
    );
    assert!(
        ran.out
            .starts_with("whether the rollout would be held is not known"),
        "{ran:?}"
    );
    assert!(!format!("{ran:?}").contains("would fail"), "{ran:?}");
}

#[test]
fn a_parent_that_stays_on_a_candidate_is_compared_with_that_candidate() {
    let world = World::new();
    let _host = world.fleet(1, json!({}));
    let migration = with_option(config_map("$name-migrated", "1"), "once");
    let attempt = json!({"all": stalling_unforeseen(&[config_map("$name", "1"), migration])});
    world.configure(&attempt, "RolledBack");
    world
        .diff(&attempt)
        .exits(0, "was rolled back: it stalled Puppet shop/p0");

    let deletes = "1 parent: a ConfigMap is deleted";
    world
        .diff(&logic("1"))
        .exits(1, deletes)
        .exits(1, "the other one's rollout would be undone");
    world
        .diff(&logic("2"))
        .exits(1, deletes)
        .exits(1, "the rollout would be held");
    assert_eq!(world.configure(&logic("2"), "Held")["delete"], 2);
}

#[test]
fn pods_that_the_namespace_would_refuse_hold_the_rollout_and_other_warnings_are_shown() {
    let world = World::new();
    let workload = |on_host: bool| {
        let pod = merged(pod_spec("app"), json!({"spec": {"hostNetwork": on_host}}));
        with_children(&[with_option(
            child("Deployment", "$name", deployment_spec(pod)),
            "ready",
        )])
    };
    let _host = world.fleet(
        1,
        json!({"children": rules(&["Deployment"]), "config": workload(false)}),
    );
    let set = |mode: &str| {
        let labels = json!({format!("pod-security.kubernetes.io/{mode}"): "baseline"});
        world.patch("Namespace", "shop", json!({"metadata": {"labels": labels}}));
    };
    set("warn");
    let warning =
        "the API server warns of Deployment shop/p0: would violate PodSecurity \"baseline:latest\"";
    world
        .diff(&workload(true))
        .exits(1, warning)
        .exits(1, "the rollout would go ahead");
    set("enforce");
    let rollout = world.configure(&workload(true), "Held");
    assert!(
        mentions(
            &rollout["samples"][0],
            "the Pods of Deployment shop/p0 would be refused"
        ),
        "{rollout}"
    );
}

#[test]
fn the_claims_that_go_with_a_smaller_stateful_set_count_as_deletes() {
    let world = World::new();
    let database = |replicas: i64| {
        let policy = json!({"whenScaled": "Delete"});
        let spec = json!({"replicas": replicas, "persistentVolumeClaimRetentionPolicy": policy, "volumeClaimTemplates": [claim("data", "1Gi")["manifest"]]});
        let fields = merged(deployment_spec(pod_spec("db")), json!({"spec": spec}));
        with_children(&[with_option(child("StatefulSet", "db", fields), "ready")])
    };
    let _host = world.fleet(
        1,
        json!({"children": rules(&["StatefulSet"]), "config": database(2)}),
    );
    world
        .diff(&database(3))
        .exits(1, "the rollout would go ahead");
    world.diff(&database(0)).exits(1, "1 workload stops");
    let rollout = world.configure(&database(1), "Held");
    assert!(
        mentions(
            &rollout["message"],
            "the data of PersistentVolumeClaim shop/data-db-1 would be lost"
        ),
        "{rollout}"
    );
}

#[test]
fn two_parents_cannot_have_one_node_port_and_a_write_is_not_excused_by_a_later_one() {
    let world = World::new();
    let kinds = rules(&["ConfigMap", "Service", "Pod", "ServiceAccount"]);
    let _host = world.fleet(2, json!({"children": kinds}));
    let with = |more: &[Value]| with_children(&[more, &[config_map("$name", "1")]].concat());
    let exposed = service(
        "$name",
        json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}),
    );
    world
        .diff(&with(&[exposed]))
        .exits(1, "both ask for the node port 30080");

    let pod = pod_with_account("$name", "$name");
    let account = merged(
        child("ServiceAccount", "$name", json!({})),
        json!({"after": [0]}),
    );
    world
        .diff(&with(&[pod, account]))
        .exits(1, "2 parents would fail: ApplyFailed");
}

#[test]
fn the_renewal_of_a_certificate_is_shown_at_a_later_time() {
    let world = World::new();
    let _host = world.host();
    world.load("certificate");
    let spec = json!({"dnsNames": ["a.example"], "days": 90});
    world.apply(object(
        "SelfSignedCertificate",
        "shop/tls",
        json!({"spec": spec}),
    ));
    world.ready("SelfSignedCertificate", "shop/tls");
    world
        .oarlock(&["diff", "certificate"])
        .exits(0, "no change");
    let later = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(70 * 24)).to_string();
    world
        .oarlock(&["diff", "certificate", "--at", &later])
        .exits(1, "data.tls.key\n      - \"***\"");
}
