//! `oarlock grant`, as the message of a stalled parent gives it.

use crate::support::*;

fn load(world: &World, version: &str) {
    let description = json!({"name": "puppet", "version": version, "parent": rule("Puppet"), "children": rules(&["ConfigMap"]), "allowPins": true});
    let module = world
        .scratch
        .write("puppet.wasm", described("puppet", &description));
    world.oarlock(&["load", &module, "--yes"]).ok();
}

/// Waits until the parent asks for a command with these words, and returns the command's arguments.
fn advised(world: &World, parent: &str, words: &str) -> String {
    world.unready("Puppet", parent, "NotGranted", words);
    let parent = world.get("Puppet", parent);
    let message = text(&condition(&parent, "Ready")["message"]).to_owned();
    let command = message.split('`').nth(1).unwrap();
    command.strip_prefix("oarlock ").unwrap().to_owned()
}

#[test]
fn the_command_in_a_message_grants_what_is_lacking_until_it_is_revoked() {
    let world = World::new();
    let _host = world.host();
    let oarlock = |arguments: &str| world.oarlock(&Vec::from_iter(arguments.split(' ')));
    let account = "system:serviceaccount:oarlock-system:controller-puppet";
    let may = |what: &str| world.allows(&format!("{what} --as={account}"));
    load(&world, "1");
    assert_eq!(
        world.get("WasmController", "puppet")["spec"]["rollout"]["allowPins"],
        true
    );

    // The role allows more than the controller may do itself.
    let rules = json!({"rules": [{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]});
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "extra"});
    let binding = child("RoleBinding", "default/extra", json!({"roleRef": role}));
    let children = [
        child("Role", "default/extra", rules),
        merged(binding, json!({"after": [0]})),
        child("Namespace", "jobs", json!({})),
        config_map("jobs/a", ""),
    ];
    world.script("p", json!({"children": children}));
    let grant = advised(&world, "shop/p", "--child v1/Namespace=jobs");
    oarlock(&grant)
        .exits(2, "escalate roles")
        .exits(2, "pass --yes");
    assert!(!may("create roles -n default"));
    oarlock(&format!("{grant} --yes")).exits(0, "granted");
    world.ready("Puppet", "shop/p");
    assert!(!may("escalate roles -n shop"));

    let reads = [merged(rule("Secret"), json!({"name": "db"}))];
    let spec = json!({"spec": {"reads": reads, "children": [config_map("system", "")]}});
    world.apply(object("Puppet", "kube-system/p", spec));
    let in_system = advised(
        &world,
        "kube-system/p",
        "--parents-in kube-system --read v1/Secret@kube-system=db",
    );
    oarlock(&format!("{in_system} --yes")).ok();
    world.ready("Puppet", "kube-system/p");

    load(&world, "2");
    oarlock("rollout undo puppet").ok();
    oarlock("grant puppet").exits(0, "write Namespace (v1) named jobs");
    assert!(may("escalate roles -n default") && may("get secrets/db -n kube-system"));
    world.reconciled_again("p");
    world.ready("Puppet", "shop/p");

    oarlock(&format!("{grant} --revoke --yes")).exits(0, "revoked");
    assert_eq!(
        advised(&world, "shop/p", "--child v1/Namespace=jobs"),
        grant
    );
    eventually("its rights are gone", || {
        !may("create roles -n default") && !may("escalate roles -n default")
    });
    assert!(may("delete roles -n default") && may("watch roles -n default"));
    assert!(world.keeps("Namespace", "jobs") && may("get secrets/db -n kube-system"));

    for (arguments, words) in [
        ("--child Deployment", "an API version and a kind"),
        ("--child v1/Namespace", "granted by name"),
        ("--child v1/Node@shop", "is in no namespace"),
        (
            "--child v1/Service@absent",
            "kubectl create namespace absent",
        ),
        ("--child v1/ConfigMap --revoke", "has added no such access"),
    ] {
        oarlock(&format!("grant puppet --yes {arguments}")).exits(2, words);
    }
}
