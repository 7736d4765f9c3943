//! What a policy's findings leave behind: log lines, metrics and reports.

use super::stage::*;
use crate::support::*;

fn offender(name: &str) -> Value {
    object("Widget", name, json!({"spec": {"is": "wicked"}}))
}

/// A policy that makes one report with each action.
fn load(world: &World, targets: &str) {
    let module = described_policy(&json!({"name": "rules", "rules": ["first", "second"]}));
    world.scratch.write("plugins/rules.wasm", module);
    let spec = json!({
        "plugin": {"file": {"path": "rules.wasm"}},
        "match": {"rules": [{"apiGroups": ["test.example"], "resources": ["widgets"]}]},
        "appliesTo": Vec::from_iter(targets.split(' ')),
        "mutating": true,
        "auditPeriod": "1s",
    });
    let reports = [["first", "deny"], ["second", "warn"], ["second", "log"]];
    world.policy("rules", json!({"when": "wicked", "report": reports}), spec);
    world.ready(POLICY, "rules");
}

#[test]
fn each_finding_has_one_log_line_and_one_count_by_its_rule_and_action() {
    let Stage { world, host, .. } = &Stage::new();
    load(world, "Admission Children");
    until_denied(world, &offender("shop/early"), "a deny");
    let count = |rule: &str, action: &str| {
        host.metric(
            "oarlock_policy_findings_total",
            &format!(r#"rule="{rule}",action="{action}""#),
        )
    };
    let last_finding = r#"rule="second",action="log""#;
    eventually("it is counted", || {
        host.metric_or_zero("oarlock_policy_findings_total", last_finding) > 0.0
    });
    let before = count("first", "deny");

    let file = world
        .scratch
        .write("offender.json", offender("shop/asked").to_string());
    let ran = world
        .kubectl(&[
            "create",
            "-f",
            &file,
            "--as=line\tbreak",
            "--as-group=system:masters",
        ])
        .exits(1, "rules: [first] a deny");
    assert!(
        ran.err.contains("a warn") && !ran.err.contains("a log"),
        "{}",
        ran.err
    );
    // The trail is written after the reply.
    eventually("the last finding is counted", || {
        host.process.log().contains(r#"action="log" user="line"#) && count("second", "log") > before
    });
    let log = host.process.log();
    let lines: Vec<_> = log
        .lines()
        .filter(|it| it.contains(r#"name="asked""#))
        .collect();
    assert_eq!(lines.len(), 3, "{log}");
    for (line, (rule, action)) in
        lines
            .iter()
            .zip([("first", "deny"), ("second", "warn"), ("second", "log")])
    {
        let fields = format!(
            r#"policy="rules" rule="{rule}" action="{action}" user="line\tbreak" operation="CREATE" kind="Widget" namespace="shop""#
        );
        assert!(line.contains(&fields), "{line}");
        assert_eq!(count(rule, action), before + 1.0);
    }

    world.controller(json!({"children": rules(&["Widget"])}));
    world.fails(
        "p",
        json!({"children": [{"manifest": offender("child")}]}),
        "PolicyDenied",
        "a deny",
    );
    assert!(
        host.process
            .log()
            .contains(r#"action="deny" user="oarlock/puppet""#)
    );
}

#[test]
fn an_audit_counts_by_rule_and_action_and_follows_the_objects() {
    let Stage { world, host, .. } = &Stage::new();
    world.define(crd("PolicyReport", "Namespaced", false));
    world.apply_all((0..3).map(|index| offender(&format!("shop/w{index}"))));
    load(world, "Audit");
    let counts = |objects: u32| {
        let count = |(rule, action)| json!({"rule": rule, "action": action, "objects": objects});
        json!([("first", "deny"), ("second", "warn"), ("second", "log")].map(count))
    };
    world.wait(POLICY, "rules", |it| {
        it["status"]["audit"]["rules"] == counts(3)
    });
    assert_eq!(
        host.metric(
            "oarlock_policy_audit_findings",
            r#"rule="second",action="log""#
        ),
        3.0
    );
    let results = world.list("PolicyReport", "shop")[0]["results"].take();
    assert_eq!(
        [&results[2]["rule"], &results[2]["properties"]["action"]],
        ["second", "log"]
    );
    world
        .oarlock(&["audit"])
        .exits(1, "violation (log): rules: [second] a log");

    world.patch("Widget", "shop/w0", json!({"spec": {"is": "good"}}));
    world.wait(POLICY, "rules", |it| {
        it["status"]["audit"]["rules"] == counts(2)
    });
    // A report that someone has deleted is written again from what the host remembers.
    let report = Client::name_of(&world.list("PolicyReport", "shop")[0]);
    world.delete("PolicyReport", &report);
    assert_eq!(
        world.wait_there("PolicyReport", &report)["summary"]["fail"],
        3
    );
}

#[test]
fn a_report_of_a_rule_that_the_description_lacks_is_a_failure() {
    let scratch = Scratch::default();
    let module = scratch.write(
        "rules.wasm",
        described_policy(&json!({"name": "rules", "rules": ["first"]})),
    );
    let config = scratch.write("config.json", r#"{"report": [["frist", "log"]]}"#);
    let file = scratch.write("map.json", map("shop/a").to_string());
    offline(&["check", &module, "--config", &config, "-f", &file])
        .exits(1, r#"it reports the rule "frist"; add that to `rules`"#);
}
