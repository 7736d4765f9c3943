//! What a chart's hooks do where Helm has no counterpart to compare with: changes that overlap, retries, rollouts and
//! foreground deletion.

use oarlock_testkit::Fate;

use crate::support::*;

const OBJECTS: &str = "---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }} }}
  template:
    metadata: {labels: {app: {{ .Release.Name }} }}
    spec: {containers: [{name: main, image: 'shop:{{ .Chart.Version }}'}]}
{{ if not .Values.noNotes }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-notes
{{ end }}
";

const SET_UP: &str = "---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ .Release.Name }}-set-up
  annotations: {helm.sh/hook: 'pre-install,pre-upgrade', helm.sh/hook-delete-policy: hook-succeeded, helm.sh/hook-weight: '-1'}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: default, namespace: {{ .Release.Namespace }} }]
";

/// Pods whose image starts with `slow` never start, and those whose image starts with `bad` fail.
fn judge_by_image(kubelet: &Kubelet) {
    kubelet.judge(|pod| match text(&pod["spec"]["containers"][0]["image"]) {
        image if image.starts_with("slow") => Fate::Pending,
        image if image.starts_with("bad") => Fate::Failed,
        _ => Fate::Ready,
    });
}

fn load(world: &World, version: &str, template: &str) -> Ran {
    let module = pack(&small_chart(&world.scratch, version, template, "{}"));
    world.oarlock(&["load", &module, "--yes"])
}

#[test]
fn a_running_hook_finishes_before_the_next_change_and_a_failed_one_is_tried_again() {
    let (world, kubelet, host) = running_world();
    judge_by_image(&kubelet);
    let policy = "before-hook-creation,hook-failed";
    let migrate = hook_job(
        "migrate",
        "pre-install,pre-upgrade",
        policy,
        "{{ .Values.tool }}",
    );
    load(&world, "1.0.0", &[OBJECTS, SET_UP, &migrate].concat()).ok();
    world.apply(shop("main", json!({"tool": "good"})));
    world.ready("Shop", "shop/main");
    assert!(!world.has("ClusterRoleBinding", "main-set-up"));

    // The only other change is a deletion, and that too waits for the hook.
    world.apply(shop("main", json!({"tool": "slow", "noNotes": true})));
    let running = world.wait("Job", "shop/main-migrate", |it| image_of(it) == "slow");
    world.apply(shop("main", json!({"tool": "next", "noNotes": true})));
    world.unready(
        "Shop",
        "shop/main",
        "RunningHooks",
        "the earlier hook Job main-migrate",
    );
    let host = world.restart(host);
    world.reconcile_all(&host, "Shop");
    assert_eq!(uid(&world.get("Job", "shop/main-migrate")), uid(&running));
    assert!(world.keeps("ConfigMap", "shop/main-notes"));
    assert!(world.keeps("ClusterRoleBinding", "main-set-up"));
    kubelet.judge(|_| Fate::Ready);
    world.ready("Shop", "shop/main");
    assert_eq!(image_of(&world.get("Job", "shop/main-migrate")), "next");
    assert!(!world.has("ConfigMap", "shop/main-notes"));

    // A failure is remembered though its policy deletes the Job, and leaves no rights behind.
    judge_by_image(&kubelet);
    let audit = world.audit();
    world.apply(shop(
        "main",
        json!({"tool": "bad", "oarlock": {"hookRetries": 1}}),
    ));
    let failed = world.unready("Shop", "shop/main", "ChildFailed", "kubectl annotate");
    world.wait_gone("Job", "shop/main-migrate");
    world.wait_gone("ClusterRoleBinding", "main-set-up");
    world.reconcile_all(&host, "Shop");
    let runs = |audit: &Audit| {
        let steps = steps(audit).into_iter();
        steps
            .filter(|it| it == "create jobs shop/main-migrate")
            .count()
    };
    assert_eq!(runs(&audit), 2);
    assert!(!world.has("ConfigMap", "shop/main-notes"));

    kubelet.judge(|_| Fate::Ready);
    let message = text(&condition(&failed, "Ready")["message"]);
    let command: Vec<_> = message.split('`').nth(1).unwrap().split(' ').collect();
    world.kubectl(&command[1..]).ok();
    world.ready("Shop", "shop/main");
    assert_eq!(runs(&audit), 3);
    assert!(world.has("ConfigMap", "shop/main-notes"));
}

#[test]
fn a_rollback_leaves_migrated_releases_alone_and_an_undo_runs_no_old_migration() {
    let (world, kubelet, _host) = running_world();
    judge_by_image(&kubelet);
    let image = "'{{ if eq .Chart.Version \"2.0.0\" }}{{ .Values.tool }}{{ else }}old{{ end }}'";
    let template = [
        OBJECTS,
        &hook_job("migrate", "post-upgrade", "before-hook-creation", image),
        &hook_job("revert", "pre-rollback", "before-hook-creation", "revert"),
    ]
    .concat();
    load(&world, "1.0.0", &template).ok();
    let canary = json!({"metadata": {"labels": {"first": "yes"}}});
    world.apply(merged(shop("healthy", json!({"tool": "good"})), canary));
    world.apply(shop("broken", json!({"tool": "bad"})));
    for name in ["shop/healthy", "shop/broken"] {
        world.ready("Shop", name);
    }
    let steps = json!([{"selector": {"matchLabels": {"first": "yes"}}}]);
    world.patch(
        "WasmController",
        "shop",
        json!({"spec": {"rollout": {"steps": steps}}}),
    );

    load(&world, "2.0.0", &template).exits(1, "the post-upgrade hook Job broken-migrate failed");
    world.ready("Shop", "shop/healthy");
    assert_eq!(
        image_of(&world.get("Deployment", "shop/healthy")),
        "shop:2.0.0"
    );
    let migration = world.get("Job", "shop/healthy-migrate");
    assert_eq!(image_of(&migration), "good");

    world.oarlock(&["rollout", "undo", "shop"]).ok();
    for name in ["healthy", "broken"] {
        world.wait("Deployment", &format!("shop/{name}"), |it| {
            image_of(it) == "shop:1.0.0"
        });
        world.ready("Shop", &format!("shop/{name}"));
        assert!(world.has("Job", &format!("shop/{name}-revert")));
    }
    assert_eq!(
        uid(&world.get("Job", "shop/healthy-migrate")),
        uid(&migration)
    );
}

#[test]
fn a_foreground_deletion_runs_the_installed_hook_first_and_spares_what_is_kept() {
    let (world, kubelet, host) = running_world();
    judge_by_image(&kubelet);
    let claim = |name: &str| {
        format!(
            "---\napiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: {name}\n\
             spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}\n"
        )
    };
    let template = [
        OBJECTS,
        &claim("data"),
        "{{ if not .Values.noArchive }}\n",
        &claim("archive"),
        "{{ end }}\n{{ if .Values.broken }}{{ fail \"no\" }}{{ end }}\n",
        &hook_job(
            "backup",
            "pre-delete",
            "hook-succeeded",
            "{{ .Values.tool }}",
        ),
    ];
    load(&world, "1.0.0", &template.concat()).ok();
    world.apply(shop("main", json!({"tool": "slow"})));
    world.wait_there("PersistentVolumeClaim", "shop/archive");
    let keep = json!({"metadata": {"annotations": {"helm.sh/resource-policy": "keep"}}});
    world.patch("PersistentVolumeClaim", "shop/archive", keep);
    world.apply(shop("main", json!({"tool": "slow", "noArchive": true})));
    let released = world.unready(
        "Shop",
        "shop/main",
        "Progressing",
        "PersistentVolumeClaim shop/data",
    );
    assert_eq!(
        released["status"]["revision"],
        released["status"]["appliedRevision"]
    );

    world.apply(shop("main", json!({"tool": "refused", "broken": true})));
    world.unready("Shop", "shop/main", "RenderFailed", "no");
    world.delete_with("Shop", "shop/main", "Foreground");
    assert_eq!(
        image_of(&world.wait_there("Job", "shop/main-backup")),
        "slow"
    );
    drop(host);
    world.forget_leader();
    assert!(
        world.keeps("PersistentVolumeClaim", "shop/data") && world.keeps("Deployment", "shop/main")
    );

    kubelet.judge(|_| Fate::Ready);
    let _host = world.host();
    world.wait_gone("Shop", "shop/main");
    world.wait_gone("Job", "shop/main-backup");
    assert!(
        !world.keeps("PersistentVolumeClaim", "shop/data") && !world.has("Deployment", "shop/main")
    );
    assert!(world.keeps("PersistentVolumeClaim", "shop/archive"));
}

#[test]
fn a_canary_whose_hook_is_no_job_must_roll_its_pods_and_with_wait_so_must_any_release_before_its_hook()
 {
    let (world, kubelet, host) = running_world();
    let hook = "---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-done
  annotations: {helm.sh/hook: post-upgrade}
";
    let template = [OBJECTS, hook].concat();
    load(&world, "1.0.0", &template).ok();
    let canary = json!({"metadata": {"labels": {"first": "yes"}}});
    world.apply(merged(shop("plain", json!({})), canary.clone()));
    world.apply(merged(
        shop("waiting", json!({"oarlock": {"wait": true}})),
        canary,
    ));
    world.apply(shop("later", json!({})));
    for name in ["shop/plain", "shop/waiting", "shop/later"] {
        world.ready("Shop", name);
    }
    let steps = json!([{"selector": {"matchLabels": {"first": "yes"}}}]);
    world.set_rollout("shop", json!({"steps": steps}));

    kubelet.judge(|_| Fate::Pending);
    std::thread::scope(|scope| {
        scope.spawn(|| load(&world, "2.0.0", &template).ok());
        world.wait_there("ConfigMap", "shop/plain-done");
        world.wait("Shop", "shop/waiting", |it| {
            it["status"]["stage"] == "PostHooks"
        });
        world.reconcile_all(&host, "Shop");
        assert!(!world.has("ConfigMap", "shop/waiting-done"));
        assert_eq!(
            image_of(&world.get("Deployment", "shop/later")),
            "shop:1.0.0"
        );
        kubelet.judge(|_| Fate::Ready);
    });
    assert!(
        world.has("ConfigMap", "shop/waiting-done") && world.has("ConfigMap", "shop/later-done")
    );
}

#[test]
fn an_object_with_its_operators_finalizer_goes_before_that_operator() {
    let (world, _kubelet, host) = running_world();
    world.define(crd("Widget", "Namespaced", false));
    let widget = "---
apiVersion: test.example/v1
kind: Widget
metadata:
  name: {{ .Release.Name }}
";
    let hook = hook_job(
        "farewell",
        "post-delete",
        "before-hook-creation",
        "farewell",
    );
    let template = [
        OBJECTS,
        widget,
        "{{ if .Values.hook }}\n",
        &hook,
        "{{ end }}",
    ]
    .concat();
    load(&world, "1.0.0", &template).ok();
    let finalizers = |list: Value| json!({"metadata": {"finalizers": list}});
    for (name, has_hook, propagation) in [
        ("plain", false, "Foreground"),
        ("hooked", true, "Background"),
    ] {
        world.apply(shop(name, json!({"hook": has_hook})));
        let name = &format!("shop/{name}");
        world.wait_there("Widget", name);
        world.patch("Widget", name, finalizers(json!(["test.example/operator"])));
        world.wait("Deployment", name, |it| {
            it["metadata"]["ownerReferences"].is_null()
        });

        world.delete_with("Shop", name, propagation);
        eventually("the Widget is being deleted", || {
            !world.keeps("Widget", name)
        });
        world.reconcile_all(&host, "Shop");
        assert!(world.keeps("Deployment", name));
        world.patch("Widget", name, finalizers(Value::Null));
        world.wait_gone("Shop", name);
        world.wait_gone("Deployment", name);
    }
}
