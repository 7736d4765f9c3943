//! Takeovers of releases that Flux or Argo CD has made, and the way back to Helm.

use std::process::Command;

use crate::support::*;

const TEMPLATE: &str = "
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
  labels: {{ toJson (.Values.labels | default dict) }}
stringData: {password: {{ randAlphaNum 20 | quote }} }
{{ if .Values.ops }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: ops
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  namespace: ops
rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]
{{ end }}
{{ if eq .Chart.Version \"1.0.0\" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-old
{{ end }}
";

fn chart_of(world: &World, version: &str) -> String {
    let hooks = [
        hook_job("seed", "post-install", "before-hook-creation", "seed"),
        hook_job("migrate", "pre-upgrade", "before-hook-creation", "migrate"),
    ];
    let template = TEMPLATE.to_owned() + &hooks.concat();
    small_chart(&world.scratch, version, &template, "takeOver: true")
}

fn consent(world: &World, name: &str) {
    let annotations = json!({"charts.oarlock.dev/take-over": "true"});
    world.patch(
        "Shop",
        name,
        json!({"metadata": {"annotations": annotations}}),
    );
}

/// Moves Helm's record to the namespace `flux`, where Flux would have stored it for a HelmRelease there.
fn store_record_as_flux_does(world: &World, name: &str) {
    let record = format!("sh.helm.release.v1.{name}.v1");
    let mut stored = world.get("Secret", &format!("shop/{record}"));
    let labels = stored["metadata"]["labels"].take();
    stored["metadata"] = json!({"name": record, "namespace": "flux", "labels": labels});
    world.apply(stored);
    world.delete("Secret", &format!("shop/{record}"));
}

fn set_flux_release(world: &World, suspend: bool) {
    let release = json!({
        "apiVersion": "helm.toolkit.fluxcd.io/v2", "kind": "HelmRelease",
        "metadata": {"name": "web", "namespace": "flux"}, "spec": {"suspend": suspend},
    });
    let file = world.scratch.write("release.json", release.to_string());
    eventually("the kind is served", || {
        world.kubectl(&["apply", "-f", &file]).out.contains("web")
    });
}

#[test]
fn a_release_of_fluxs_is_found_upgraded_with_its_hooks_and_given_back() {
    let (world, _kubelet, _host) = running_world();
    world.namespace("flux");
    let mut kind = crd("Widget", "Namespaced", false);
    kind["spec"]["names"] = json!({"kind": "HelmRelease", "plural": "helmreleases"});
    kind["metadata"]["name"] = "helmreleases.helm.toolkit.fluxcd.io".into();
    kind["spec"]["group"] = "helm.toolkit.fluxcd.io".into();
    kind["spec"]["versions"][0]["name"] = "v2".into();
    world.apply(kind);
    set_flux_release(&world, false);

    let labels =
        json!({"helm.toolkit.fluxcd.io/name": "web", "helm.toolkit.fluxcd.io/namespace": "flux"});
    let helm = |arguments: &[&str]| world.helm(&[arguments, &["-n", "shop"]].concat());
    let old_chart = chart_of(&world, "1.0.0");
    let values = json!({"ops": true, "labels": labels}).to_string();
    helm(&["install", "main", &old_chart, "--set-json", &values]).ok();
    helm(&["install", "lost", &old_chart]).ok();
    for name in ["main", "lost"] {
        store_record_as_flux_does(&world, name);
    }
    let essentials = || {
        let all = [
            ("Secret", "shop/main"),
            ("Job", "shop/main-seed"),
            ("Role", "ops/main"),
            ("Namespace", "ops"),
        ];
        all.map(|(kind, name)| world.get(kind, name))
            .map(|it| json!([uid(&it), it["data"], it["rules"]]))
    };
    let before = essentials();

    let new_chart = chart_of(&world, "2.0.0");
    world.oarlock(&["load", &pack(&new_chart), "--yes"]).ok();
    // Nothing says where this release's record is, so not even consent makes it an install.
    world.apply(shop("lost", json!({})));
    consent(&world, "shop/lost");
    world.unready(
        "Shop",
        "shop/lost",
        "TakeOverFailed",
        "charts.oarlock.dev/helm-record=NAMESPACE",
    );
    let place = json!({"charts.oarlock.dev/helm-record": "flux"});
    world.patch(
        "Shop",
        "shop/lost",
        json!({"metadata": {"annotations": place}}),
    );
    world.ready("Shop", "shop/lost");

    world.apply(shop("main", json!({"ops": true})));
    consent(&world, "shop/main");
    let previewed = world.unready(
        "Shop",
        "shop/main",
        "TakeOverPending",
        "flux suspend helmrelease web -n flux",
    );
    let changes = [
        "ConfigMap main-old is no longer rendered, and is deleted",
        "the pre-upgrade hook Job main-migrate runs",
    ];
    assert_eq!(previewed["status"]["preview"], json!(changes));

    let audit = world.audit();
    set_flux_release(&world, true);
    assert_eq!(world.ready("Shop", "shop/main")["status"]["revision"], 2);
    world.wait_gone("ConfigMap", "shop/main-old");
    assert_in_order(
        &steps(&audit),
        &[
            "create jobs shop/main-migrate",
            "delete configmaps shop/main-old",
        ],
    );
    assert_eq!(essentials(), before);
    let record = world.get("Secret", "flux/sh.helm.release.v1.main.v1");
    assert_eq!(record["metadata"]["labels"]["status"], "uninstalled");

    // The manual's way back.
    let page = std::fs::read_to_string(in_repo("docs/tasks/migrate-from-helm.md")).unwrap();
    let (_, section) = page.split_once("## Go back").unwrap();
    let script = section
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("sh");
    let script = script
        .replace("./podinfo", &new_chart)
        .replace("podinfo", "shop")
        .replace(" web", " main");
    world
        .kubectl(&["config", "set-context", "--current", "--namespace=shop"])
        .ok();
    let mut shell = Command::new("bash");
    shell
        .args(["-euo", "pipefail", "-c", &script])
        .current_dir(world.scratch.path(""));
    for (name, value) in [
        ("KUBECONFIG", &world.kubeconfig),
        ("HOME", &world.scratch.path("home")),
    ] {
        shell.env(name, value);
    }
    run(&mut shell).ok();
    assert!(!world.has("Role", "shop/main"));
    assert_eq!(essentials()[1..], before[1..]);
    let managers = world.get("Role", "ops/main")["metadata"]["managedFields"].to_string();
    assert!(!managers.contains("oarlock"), "{managers}");
}

#[test]
fn objects_that_argo_cd_has_applied_are_adopted_with_their_password_and_no_hook() {
    let (world, _kubelet, _host) = running_world();
    let chart = chart_of(&world, "1.0.0");
    let template = ["template", "main", &chart, "-n", "shop", "--no-hooks"];
    let manifests = world.scratch.write("all.yaml", world.helm(&template).ok());
    world
        .kubectl(&[
            "apply",
            "-n",
            "shop",
            "--field-manager=argocd-controller",
            "-f",
            &manifests,
        ])
        .ok();
    for (kind, name) in [("Secret", "shop/main"), ("ConfigMap", "shop/main-old")] {
        let tracking = json!({"argocd.argoproj.io/tracking-id": format!("main:/{kind}:{name}")});
        world.patch(kind, name, json!({"metadata": {"annotations": tracking}}));
    }
    let before = world.get("Secret", "shop/main");

    world.oarlock(&["load", &pack(&chart), "--yes"]).ok();
    world.apply(shop("main", json!({})));
    world.unready(
        "Shop",
        "shop/main",
        "TakeOverPending",
        "Nothing would change",
    );
    consent(&world, "shop/main");
    world.ready("Shop", "shop/main");
    let after = world.get("Secret", "shop/main");
    assert_eq!(
        (uid(&after), &after["data"]),
        (uid(&before), &before["data"])
    );
    assert_eq!(
        after["metadata"]["labels"]["oarlock.dev/controller"],
        "shop"
    );
    assert_eq!(world.list("Job", "shop"), [] as [Value; 0]);
}

#[test]
fn a_takeover_with_a_new_login_changes_its_hash_and_owns_the_objects_though_its_hook_fails() {
    let (world, kubelet, _host) = running_world();
    let login = "---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-login
stringData: {htpasswd: {{ htpasswd \"ann\" .Values.login | quote }} }
";
    let hook = hook_job("migrate", "pre-upgrade", "before-hook-creation", "migrate");
    let template = [TEMPLATE, login, &hook].concat();
    let chart = small_chart(&world.scratch, "1.0.0", &template, "takeOver: true");
    let install = [
        "install",
        "main",
        &chart,
        "-n",
        "shop",
        "--set",
        "login=old",
    ];
    world.helm(&install).ok();
    let data =
        || ["shop/main", "shop/main-login"].map(|name| world.get("Secret", name)["data"].take());
    let before = data();

    kubelet.judge(|_| oarlock_testkit::Fate::Failed);
    world.oarlock(&["load", &pack(&chart), "--yes"]).ok();
    world.apply(shop("main", json!({"login": "new"})));
    world.unready(
        "Shop",
        "shop/main",
        "TakeOverPending",
        "Secret main-login changes",
    );
    consent(&world, "shop/main");
    world.unready("Shop", "shop/main", "ChildFailed", "main-migrate");
    let labels = &world.get("Secret", "shop/main")["metadata"]["labels"];
    assert_eq!(labels["oarlock.dev/controller"], "shop");
    assert_eq!(data(), before);

    kubelet.judge(|_| oarlock_testkit::Fate::Ready);
    world.delete("Job", "shop/main-migrate");
    world.ready("Shop", "shop/main");
    assert_eq!(data()[0], before[0]);
    assert_ne!(data()[1], before[1]);
}
