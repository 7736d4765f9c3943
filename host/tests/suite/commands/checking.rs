//! `oarlock check` as a step of CI.

use crate::support::*;

const PODS: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: good, namespace: shop}
---
apiVersion: v1
kind: Pod
metadata: {name: 'a<b', namespace: shop}
spec:
  containers:
  - name: plain
  - name: root
    securityContext:
      privileged: true
";

#[test]
fn sarif_and_junit_name_the_file_and_the_line_of_the_field() {
    let scratch = Scratch::default();
    scratch.write("my pods.yaml", PODS);
    let check = |format| {
        let arguments = [
            "check",
            &plugin("pod-security"),
            "-f",
            "my pods.yaml",
            "-o",
            format,
        ];
        run(binary().args(arguments).current_dir(scratch.root())).exits(1, "")
    };

    let sarif = check("sarif").json();
    let results = sarif["runs"][0]["results"].as_array().unwrap();
    assert_eq!(results.len(), 1);
    assert_eq!(
        results[0]["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "my%20pods.yaml"}, "region": {"startLine": 13}})
    );

    let read = "import sys, xml.etree.ElementTree as xml
suite = xml.parse(sys.argv[1]).find('testsuite')
case = suite.find('testcase[failure]')
print(suite.get('tests'), suite.get('failures'), case.get('name'), case.get('file'), case.get('line'))";
    let junit = scratch.write("junit.xml", check("junit").out);
    let parsed = run(std::process::Command::new("python3").args(["-c", read, &junit])).ok();
    assert_eq!(parsed, "2 1 Pod shop/a<b my pods.yaml 13\n");
}

#[test]
fn a_wasm_policy_gives_the_match_the_config_and_the_mode_and_a_review_gives_the_request() {
    let scratch = Scratch::default();
    let file = |name, value: Value| scratch.write(name, value.to_string());
    let verdict = |spec: Value, subject: Value, more: &[&str]| {
        let rules = json!([{"apiGroups": [""], "resources": ["configmaps"]}]);
        let base = json!({"plugin": {}, "config": {"deny": ["no"]}, "match": {"rules": rules}});
        let policy = object("WasmPolicy", "mine", json!({"spec": merged(base, spec)}));
        let [policy, subject] = [file("policy.json", policy), file("subject.json", subject)];
        let arguments = [
            "check",
            &plugin("puppet"),
            "--policy",
            &policy,
            "-f",
            &subject,
        ];
        offline(&[&arguments, more].concat())
    };
    let map = |name| object("ConfigMap", name, json!({}));

    verdict(json!({}), map("shop/a"), &[]).exits(1, "mine: metadata.name: no");
    verdict(json!({"mode": "Warn"}), map("shop/a"), &[]).exits(0, "warned");
    verdict(json!({"mode": "Loud"}), map("shop/a"), &[]).exits(2, "policy.json:1: spec.mode");
    verdict(
        json!({"appliesTo": ["Admission"]}),
        map("kube-system/a"),
        &[],
    )
    .exits(0, "skipped");

    let by_label = json!({"match": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "shop"}}}});
    verdict(by_label.clone(), map("shop/a"), &[]).exits(2, "pass the Namespace shop with --reads");
    let namespaces = ["shop", "other"].map(|name| object("Namespace", name, json!({})));
    let reads = [
        "--reads",
        &file("reads.json", json!({"kind": "List", "items": namespaces})),
    ];
    verdict(by_label.clone(), map("shop/a"), &reads).exits(1, "denied");
    verdict(by_label, map("other/a"), &reads).exits(0, "skipped");

    let review = |request| json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
    let deletion = review(json!({"oldObject": map("shop/a")}));
    verdict(json!({}), deletion.clone(), &[]).exits(0, "skipped");
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "operations": ["*"]}]);
    let of_deletions = json!({"match": {"rules": rules}, "config": {"operation": "DELETE"}});
    verdict(of_deletions.clone(), deletion, &[]).exits(1, "ConfigMap shop/a: denied");
    verdict(of_deletions, map("shop/a"), &[]).exits(0, "allowed");
    verdict(json!({}), review(json!({})), &[])
        .exits(2, "neither request.object nor request.oldObject");
}

#[test]
fn a_custom_object_without_a_namespace_is_read_as_cluster_scoped() {
    let scratch = Scratch::default();
    let reads = json!([merged(rule("Giant"), json!({"namespaces": ["*"]}))]);
    let module = scratch.write(
        "rules.wasm",
        described_policy(&json!({"name": "rules", "reads": reads})),
    );
    let script = json!({"reads": [merged(rule("Giant"), json!({"name": "g", "namespace": "elsewhere"}))], "fail": "found"});
    let config = scratch.write("config.json", script.to_string());
    let pods = scratch.write("pods.yaml", PODS);
    let check = |items: Value| {
        let reads = scratch.write(
            "reads.json",
            json!({"kind": "List", "items": items}).to_string(),
        );
        offline(&[
            "check", &module, "-f", &pods, "--reads", &reads, "--config", &config,
        ])
    };
    let giant = object("Giant", "g", json!({"data": "it"}));
    check(json!([giant])).exits(1, r#"found [["it"]]"#);
    check(json!([giant, crd("Giant", "Namespaced", false)])).exits(1, "found [[]]");
}

#[test]
fn an_empty_config_file_is_named() {
    let scratch = Scratch::default();
    let module = plugin("pod-security");
    let pods = scratch.write("pods.yaml", PODS);
    for empty in ["", "\u{feff}\r\n", "# level: restricted\n", "---\n", "null"] {
        let config = scratch.write("level.yaml", empty);
        for command in [
            &["check", &module, "-f", &pods][..],
            &["load", &module, "--dry-run"],
        ] {
            offline(&[command, &["--config", &config]].concat()).exits(2, "level.yaml is empty");
        }
    }
    offline(&[
        "load",
        &module,
        "--dry-run",
        "--config",
        &scratch.write("level.yaml", "{}"),
    ])
    .ok();
}

#[test]
fn an_annotation_with_no_value_is_an_empty_one() {
    let scratch = Scratch::default();
    let parent = "apiVersion: examples.oarlock.dev/v1\nkind: WebApp\nmetadata:\n  name: a\n  annotations:\n    note:\nspec: {image: a}";
    let rendered = offline(&[
        "render",
        &plugin("webapp"),
        "-f",
        &scratch.write("a.yaml", parent),
    ])
    .ok();
    assert!(rendered.contains("note: \"\""), "{rendered}");
}
