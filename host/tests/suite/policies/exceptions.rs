//! Exceptions: what they waive, when they take effect, and that no tenant can earn one.

use super::stage::*;
use crate::support::*;

const TENANT: &str = "--as=system:serviceaccount:oarlock-system:tenant";
const HOST_PID: &str = "[no-host-pid] spec.";

fn exception(more: Value) -> Value {
    merged(
        json!({"rules": ["no-host-pid"], "namespaces": ["shop"], "reason": "it watches processes"}),
        more,
    )
}

fn apply_as_tenant(world: &World, object: &Value) -> Ran {
    let file = world.scratch.write("tenants.json", object.to_string());
    world.kubectl(&[
        "apply",
        "--server-side",
        "--force-conflicts",
        "-f",
        &file,
        TENANT,
    ])
}

fn allow_tenant(world: &World) {
    for group in ["", "apps", "batch"] {
        world.allow_group("tenant", group, &["shop"]);
    }
}

#[test]
fn one_object_gets_one_verdict_in_all_four_places_before_and_after_its_exception_expires() {
    let Stage { world, .. } = &Stage::new();
    world.controller(json!({"children": rules(&["DaemonSet"])}));
    let agent = |name: &str| workload("DaemonSet", name, sharing_pids("a"));
    // One is only ever asked about, one exists for the audits, and one is a child that waits for another.
    let names = ["asked", "stored", "child"];
    let lasting = exception(json!({"kinds": ["DaemonSet"], "names": names}));
    load_pod_security(world, json!([lasting])).ok();
    world.apply(agent("shop/stored"));
    let first = json!({"manifest": workload("DaemonSet", "first", pod_spec("a"))});
    world.script(
        "p",
        json!({"children": [first, {"manifest": agent("child"), "after": [0]}]}),
    );

    let expires = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(12);
    load_pod_security(
        world,
        json!([merged(lasting, json!({"expires": format!("{expires:.0}")}))]),
    )
    .ok();
    let policy = world
        .scratch
        .write("policy.json", world.get(POLICY, "pod-security").to_string());
    let file = world
        .scratch
        .write("agent.json", agent("shop/asked").to_string());
    let check = || {
        offline(&[
            "check",
            &plugin("pod-security"),
            "--policy",
            &policy,
            "-f",
            &file,
        ])
    };
    let audited = |field: &str| {
        world.wait(POLICY, "pod-security", |it| {
            it["status"]["audit"][field] == 1
        })
    };

    let skipped = "sharing the node's namespaces is not allowed (exception: it watches processes)";
    assert_eq!(world.dry_run(&agent("shop/asked")), Ok(()));
    check().exits(0, skipped);
    world.oarlock(&["audit"]).exits(0, skipped);
    assert_eq!(audited("skipped")["status"]["audit"]["violations"], 0);
    world.unready("Puppet", "shop/p", "Progressing", "first");
    world.oarlock(&["status"]).exits(
        0,
        "the exception from no-host-pid for DaemonSet asked, stored, child in shop expires at",
    );
    // The exception is for one rule, and for those names.
    assert!(
        world
            .dry_run(&agent("shop/other"))
            .unwrap_err()
            .contains(HOST_PID)
    );
    let both = workload(
        "DaemonSet",
        "shop/asked",
        merged(sharing_pids("a"), json!({"spec": {"hostIPC": true}})),
    );
    let refusal = world.dry_run(&both).unwrap_err();
    assert!(
        refusal.contains("[no-host-ipc]") && !refusal.contains(HOST_PID),
        "{refusal}"
    );

    // Nothing but the time changes.
    world.unready("Puppet", "shop/p", "PolicyDenied", HOST_PID);
    assert!(
        world
            .dry_run(&agent("shop/asked"))
            .unwrap_err()
            .contains(HOST_PID)
    );
    check().exits(1, HOST_PID);
    world.oarlock(&["audit"]).exits(1, HOST_PID);
    assert!(audited("violations")["status"]["audit"]["skipped"].is_null());
    world
        .oarlock(&["status", "pod-security"])
        .exits(0, "expired at");
}

#[test]
fn the_pods_of_a_workload_have_its_exception_and_a_forged_owner_earns_nothing() {
    let mut stage = Stage::new();
    stage.world.start_some_controllers("garbagecollector,serviceaccount,deployment,replicaset,replicationcontroller,statefulset,job,daemonset");
    let world = &stage.world;
    world.apply(object("Node", "worker", json!({})));
    allow_tenant(world);
    let kinds = [
        "DaemonSet",
        "Deployment",
        "Job",
        "ReplicationController",
        "StatefulSet",
    ];
    let name_of = |kind: &str| kind.to_lowercase();
    let exceptions =
        kinds.map(|kind| exception(json!({"kinds": [kind], "names": [name_of(kind)]})));
    load_pod_security(world, json!(exceptions)).ok();
    // Most policies are asked about Pods alone.
    world.patch(
        POLICY,
        "pod-security",
        json!({"spec": {"match": {"rules": [{"apiGroups": [""], "resources": ["pods"]}]}}}),
    );
    world.ready(POLICY, "pod-security");
    eventually("the webhook is for Pods alone", || {
        world
            .dry_run(&workload("Deployment", "shop/any", sharing_pids("a")))
            .is_ok()
    });

    // This one has had its name since before the exception, and is not the Deployment's.
    let earlier = workload(
        "ReplicaSet",
        "shop/deployment-earlier",
        sharing_pids("theirs"),
    );
    let exceptions = world.get(POLICY, "pod-security")["spec"]["exceptions"].take();
    for (exceptions, is_admitted) in [(json!([]), true), (exceptions, false)] {
        world.patch(
            POLICY,
            "pod-security",
            json!({"spec": {"exceptions": exceptions}}),
        );
        world.ready(POLICY, "pod-security");
        eventually("the webhook follows", || {
            world
                .dry_run(&merged(
                    earlier.clone(),
                    json!({"metadata": {"name": "deployment-probe"}}),
                ))
                .is_ok()
                == is_admitted
        });
        if is_admitted {
            world.apply(earlier.clone());
        }
    }
    let owner = world.get("ReplicaSet", "shop/deployment-earlier");
    let reference = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "deployment-earlier", "uid": uid(&owner), "controller": true});
    let pod = object(
        "Pod",
        "shop/deployment-earlier-a",
        merged(
            sharing_pids("theirs"),
            json!({"metadata": {"ownerReferences": [reference]}}),
        ),
    );
    let file = world.scratch.write("earlier.json", pod.to_string());
    let as_controller = [
        "--as=system:kube-controller-manager",
        "--as-group=system:masters",
    ];
    world
        .kubectl(&[&["create", "-f", &file], &as_controller[..]].concat())
        .exits(1, HOST_PID);
    world.delete("ReplicaSet", "shop/deployment-earlier");

    for kind in kinds {
        world.apply(workload(
            kind,
            &format!("shop/{}", name_of(kind)),
            merged(
                sharing_pids("a"),
                json!({"spec": {"tolerations": [{"operator": "Exists"}]}}),
            ),
        ));
    }
    eventually("each has a Pod", || {
        world.list("Pod", "shop").len() == kinds.len()
    });
    let report = world.oarlock(&["audit", "-o", "json"]).json();
    assert_eq!(
        [
            &report["policies"][0]["skipped"],
            &report["policies"][0]["violations"]
        ],
        [5, 0]
    );

    // The rehearsal knows that those Pods pass today.
    let exceptions = world.get(POLICY, "pod-security")["spec"]["exceptions"].take();
    world.patch(POLICY, "pod-security", json!({"spec": {"exceptions": []}}));
    world.unready(POLICY, "pod-security", "Held", "deny 5 objects");
    world
        .oarlock(&["rollout", "undo", "pod-security"])
        .exits(0, "this undoes a change of exceptions");
    assert_eq!(
        world.get(POLICY, "pod-security")["spec"]["exceptions"],
        exceptions
    );

    world.without_controllers(|| {
        for real in world.list("Pod", "shop") {
            let metadata = &real["metadata"];
            let copied = json!({"metadata": {"labels": metadata["labels"], "ownerReferences": metadata["ownerReferences"]}});
            let name = format!("shop/{}x", text(&metadata["name"]));
            apply_as_tenant(world, &object("Pod", &name, merged(sharing_pids("a"), copied.clone()))).exits(1, HOST_PID);

            // Nor does a real Pod's exception cover another image.
            let real_name = format!("pod/{}", text(&metadata["name"]));
            world.kubectl(&["label", "-n", "shop", &real_name, "seen=yes", TENANT]).ok();
            world.kubectl(&["set", "image", "-n", "shop", &real_name, "main=theirs", TENANT]).exits(1, HOST_PID);
        }
        // A ReplicaSet with this name would pass the Deployment's exception on to its Pods.
        let owner = world.list("ReplicaSet", "shop")[0]["metadata"]["ownerReferences"].take();
        let forged = workload("ReplicaSet", "shop/deployment-theirs", sharing_pids("theirs"));
        apply_as_tenant(world, &merged(forged, json!({"metadata": {"ownerReferences": owner}}))).exits(1, "[no-host-pid] spec.template.spec.hostPID");
        apply_as_tenant(world, &workload("ReplicaSet", "shop/deployment-harmless", pod_spec("a"))).ok();
    });
}

#[test]
fn a_pod_cannot_hide_from_an_audit_behind_an_owner_reference() {
    let world = World::new();
    let _host = world.host();
    let agent = world.apply(workload("DaemonSet", "shop/agent", sharing_pids("agent:1")));
    let pod = |name: &str, image: &str, uid: &str| {
        let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": uid, "controller": true});
        object(
            "Pod",
            name,
            merged(
                sharing_pids(image),
                json!({"metadata": {"ownerReferences": [owner]}}),
            ),
        )
    };
    world.apply_all([
        pod("shop/agent-real", "mirror.example/agent:1", &uid(&agent)),
        pod("shop/named", "agent:1", &uid(&agent)),
        pod("shop/agent-image", "theirs", &uid(&agent)),
        pod(
            "shop/agent-uid",
            "agent:1",
            "00000000-0000-0000-0000-000000000000",
        ),
    ]);
    let exceptions = json!([exception(
        json!({"kinds": ["DaemonSet"], "names": ["agent"]})
    )]);
    let file = world
        .scratch
        .write("exceptions.json", exceptions.to_string());
    world
        .oarlock(&[
            "load",
            &plugin("pod-security"),
            "--yes",
            "--applies-to=audit",
            "--exceptions",
            &file,
        ])
        .ok();
    let policy = world.wait(POLICY, "pod-security", |it| {
        it["status"]["audit"].is_object()
    });
    let audit = &policy["status"]["audit"];
    assert_eq!([&audit["violations"], &audit["skipped"]], [3, 2], "{audit}");
    assert!(!mentions(&audit["samples"], "agent-real"), "{audit}");
}

#[test]
fn only_a_user_who_may_exempt_can_write_the_labels_of_a_selector() {
    let mut stage = Stage::new();
    stage.world.start_controllers();
    let world = &stage.world;
    allow_tenant(world);
    let selector = json!({"matchLabels": {"trusted": "yes"}, "matchExpressions": [{"key": "app", "operator": "Exists"}]});
    load_pod_security(world, json!([exception(json!({"selector": selector}))])).ok();
    let labels = json!({"metadata": {"labels": {"trusted": "yes", "app": "agent"}}});
    let labelled = merged(sharing_pids("a"), labels.clone());
    let refusal = "needs the verb exempt";
    let pod = object("Pod", "shop/theirs", labelled.clone());
    eventually("the guard is in place", || {
        apply_as_tenant(world, &pod).err.contains(refusal)
    });
    for kind in WORKLOADS {
        apply_as_tenant(world, &workload(kind, "shop/agent", labelled.clone())).exits(1, refusal);
    }
    let claim = merged(
        labels.clone(),
        json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}}),
    );
    let with_claim = merged(
        workload("StatefulSet", "shop/agent", pod_spec("a")),
        json!({"spec": {"volumeClaimTemplates": [claim]}}),
    );
    apply_as_tenant(world, &with_claim).exits(1, refusal);
    // The labels cannot be put on in two steps either.
    apply_as_tenant(world, &object("Pod", "shop/harmless", pod_spec("a"))).ok();
    apply_as_tenant(
        world,
        &object(
            "Pod",
            "shop/harmless",
            merged(pod_spec("a"), labels.clone()),
        ),
    )
    .exits(1, refusal);
    world
        .kubectl(&[
            "patch",
            "-n",
            "shop",
            "pod/harmless",
            "--subresource=status",
            "-p",
            &labels.to_string(),
            TENANT,
        ])
        .exits(1, refusal);

    world.apply(workload("Deployment", "shop/agent", labelled));
    eventually("it has a Pod", || world.list("Pod", "shop").len() == 2);
    world
        .kubectl(&[
            "scale",
            "-n",
            "shop",
            "deployment/agent",
            "--replicas=2",
            TENANT,
        ])
        .ok();
    world
        .kubectl(&[
            "label",
            "-n",
            "shop",
            "deployment/agent",
            "other=label",
            TENANT,
        ])
        .ok();
    eventually("it has two", || world.list("Pod", "shop").len() == 3);
    // A workload's own labels do not reach its Pods.
    let outer = merged(
        workload("Deployment", "shop/outer", sharing_pids("a")),
        labels,
    );
    assert!(world.dry_run(&outer).unwrap_err().contains(HOST_PID));
}

#[test]
fn a_new_exception_takes_effect_during_a_hold_and_its_removal_is_held() {
    let Stage { world, .. } = &Stage::new();
    let pod = |name: &str| object("Pod", name, sharing_pids("a"));
    let for_pod = |name: &str| exception(json!({"kinds": ["Pod"], "names": [name]}));
    load_pod_security(world, json!([for_pod("first")])).ok();
    world.apply(pod("shop/first"));

    load_pod_security(world, json!([])).exits(1, "deny 1 object");
    world.patch(
        POLICY,
        "pod-security",
        json!({"spec": {"exceptions": [for_pod("second")]}}),
    );
    eventually("the new one is in force", || {
        world.dry_run(&pod("shop/second")).is_ok()
    });
    world.unready(POLICY, "pod-security", "Held", "deny 1 object");
    world.oarlock(&["audit"]).exits(0, "skipped");

    // One that came during the hold goes at once.
    world.patch(POLICY, "pod-security", json!({"spec": {"exceptions": []}}));
    until_denied(world, &pod("shop/second"), HOST_PID);
    world.unready(POLICY, "pod-security", "Held", "deny 1 object");

    world.oarlock(&["rollout", "approve", "pod-security"]).ok();
    world.oarlock(&["audit"]).exits(1, HOST_PID);
}

#[test]
fn an_exception_that_is_wrong_is_refused_with_its_cause() {
    let Stage { world, .. } = &Stage::new();
    let negative = json!({"matchExpressions": [{"key": "a", "operator": "DoesNotExist"}]});
    for (more, cause) in [
        (
            json!({"rules": ["no-hostpid"]}),
            r#"the policy has no rule "no-hostpid"; the nearest is "no-host-pid""#,
        ),
        (
            json!({"name": ["agent"]}),
            "exceptions.json:1: an exception has no field name",
        ),
        (json!({"namespaces": []}), "namespaces: it is empty"),
        (json!({"names": ["agent-*"]}), "is a pattern"),
        (json!({"names": []}), "names is empty"),
        (json!({"kinds": ["daemonsets"]}), "is not a kind"),
        (json!({"selector": negative}), "by leaving a label out"),
        (json!({"expires": "June"}), "is not a time"),
    ] {
        load_pod_security(world, json!([exception(more)])).exits(2, cause);
    }
    assert!(!world.has(POLICY, "pod-security"));

    // The policy goes on as it was if such an exception is written without `load`.
    load_pod_security(world, json!([])).ok();
    for (more, cause) in [
        (json!({"selector": negative}), "by leaving a label out"),
        (json!({"rules": ["no-hostpid"]}), "has no rule"),
    ] {
        world.patch(
            POLICY,
            "pod-security",
            json!({"spec": {"exceptions": [exception(more)]}}),
        );
        world.unready(POLICY, "pod-security", "InvalidSpec", cause);
        until_denied(world, &object("Pod", "shop/a", sharing_pids("a")), HOST_PID);
        world.oarlock(&["rollout", "undo", "pod-security"]).ok();
        assert!(world.get(POLICY, "pod-security")["spec"]["exceptions"].is_null());
    }
}

#[test]
fn a_policy_that_names_no_rules_is_one_rule_and_many_waived_findings_hide_no_other() {
    let scratch = Scratch::default();
    let check = |module: &str, spec: Value, subject: Value| {
        let base =
            json!({"plugin": {}, "match": {"rules": [{"apiGroups": [""], "resources": ["pods"]}]}});
        let policy = scratch.write(
            "policy.json",
            object(POLICY, "rules", json!({"spec": merged(base, spec)})).to_string(),
        );
        offline(&[
            "check",
            module,
            "--policy",
            &policy,
            "-f",
            &scratch.write("pod.json", subject.to_string()),
        ])
    };
    let module = scratch.write("one.wasm", described_policy(&json!({"name": "owners"})));
    let spec = json!({"config": {"deny": ["no"]}, "exceptions": [exception(json!({"rules": ["owners"]}))]});
    check(&module, spec, object("Pod", "shop/a", pod_spec("a")))
        .exits(0, "skipped: rules: metadata.name: no");

    let volumes =
        (0..1000).map(|index| json!({"name": format!("v{index}"), "hostPath": {"path": "/"}}));
    let container = json!({"name": "a", "image": "a", "securityContext": {"privileged": true}});
    let pod = object(
        "Pod",
        "shop/a",
        json!({"spec": {"volumes": Value::from_iter(volumes), "containers": [container]}}),
    );
    let spec = json!({"exceptions": [exception(json!({"rules": ["no-host-path"]}))]});
    check(&plugin("pod-security"), spec, pod).exits(1, "[no-privileged]");
}

#[test]
fn an_exception_covers_a_workloads_scale_and_the_delete_of_a_collection() {
    let Stage { world, .. } = &Stage::new();
    world.apply_all(
        ["web", "other"].map(|it| workload("Deployment", &format!("shop/{it}"), pod_spec("a"))),
    );
    let rule = json!({"apiGroups": ["apps"], "resources": ["deployments", "deployments/scale"], "operations": ["UPDATE", "DELETE"]});
    let exceptions = [exception(
        json!({"rules": ["*"], "kinds": ["Deployment"], "names": ["web"]}),
    )];
    let spec = json!({"appliesTo": ["Admission"], "match": {"rules": [rule]}, "exceptions": exceptions, "rollout": {"rehearse": false}});
    world.policy("rules", json!({"deny": ["frozen"]}), spec);
    let scale = |name| {
        world.kubectl(&[
            "scale",
            "-n",
            "shop",
            "deployment",
            name,
            "--replicas=4",
            "--dry-run=server",
        ])
    };
    eventually("it is in force", || scale("other").err.contains("frozen"));
    scale("web").ok();
    let delete = |name| {
        world.kubectl(&[
            "delete",
            "--raw",
            &format!(
                "/apis/apps/v1/namespaces/shop/deployments?fieldSelector=metadata.name%3D{name}"
            ),
        ])
    };
    delete("other").exits(1, "frozen");
    delete("web").ok();
}
