//! Moving in: the preview of a first load, and taking children over from a stopped controller.

use crate::support::*;

const OLD_FINALIZER: &str = "old.example/clean-up";

/// Creates an object as a controller does that uses no server-side apply.
fn create_as(world: &World, manager: &str, object: Value) -> Value {
    let path = format!(
        "{}?fieldManager={manager}",
        Client::path(text(&object["kind"]), "shop/")
    );
    world.call("POST", &path, Some(("json", &object))).unwrap()
}

fn owned_by(owner: &Value, fields: Value) -> Value {
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": uid(owner), "controller": true});
    merged(
        fields,
        json!({"metadata": {"ownerReferences": [reference]}}),
    )
}

fn managers(object: &Value) -> Vec<&str> {
    let entries = object["metadata"]["managedFields"].as_array().unwrap();
    entries
        .iter()
        .map(|entry| text(&entry["manager"]))
        .collect()
}

/// The objects of each group of a `diff` with this action, and the paths that change in it.
fn groups(diff: &Value, action: &str) -> Vec<Value> {
    let paths = |group: &Value| -> Value {
        let fields = group["fields"].as_array().unwrap();
        fields.iter().map(|field| field["path"].clone()).collect()
    };
    let all = diff["groups"].as_array().unwrap().iter();
    all.filter(|group| group["action"] == action)
        .map(|group| json!([group["objects"], paths(group)]))
        .collect()
}

#[test]
fn a_first_load_says_what_it_would_take_and_takes_only_what_was_asked_for_with_nothing_recreated() {
    let world = World::new();
    let host = world.host();
    let kinds = rules(&["ConfigMap", "Deployment", "Pod"]);
    let description = json!({"name": "new", "parent": rule("Puppet"), "children": kinds});
    let module = world
        .scratch
        .write("new.wasm", described("puppet", &description));

    let pod = merged(
        child("Pod", "pod", pod_spec("a")),
        json!({"recreate": true, "ready": true}),
    );
    let deployment = merged(
        child("Deployment", "web", deployment_spec(pod_spec("a"))),
        json!({"ready": true}),
    );
    let fixed = with_option(config_map("fixed", "new"), "createOnly");
    let children = json!([
        config_map("loose", "one"),
        config_map("legacy", "two"),
        config_map("new", "one"),
        fixed,
        deployment,
        pod
    ]);
    world.script("p", json!({"children": children}));
    world.script("q", json!({"children": [config_map("strangers", "one")]}));
    for name in ["shop/p", "shop/q"] {
        world.patch(
            "Puppet",
            name,
            json!({"metadata": {"finalizers": [OLD_FINALIZER, "other.example/keep"]}}),
        );
    }
    let old_status = json!({"status": {"conditions": [{"type": "Updated", "status": "True"}]}});
    let path = format!(
        "{}/status?fieldManager=old",
        Client::path("Puppet", "shop/p")
    );
    let parent = world
        .call("PATCH", &path, Some(("merge-patch+json", &old_status)))
        .unwrap();

    let giant = world.apply(object("Giant", "legacy", json!({})));
    let one = json!({"data": {"key": "one"}});
    let leftovers = json!({"metadata": {"finalizers": [OLD_FINALIZER]}, "spec": {"minReadySeconds": 5, "replicas": 4}});
    let web = owned_by(&parent, merged(deployment_spec(pod_spec("a")), leftovers));
    let existing = [
        create_as(
            &world,
            "old",
            object("ConfigMap", "shop/loose", one.clone()),
        ),
        create_as(
            &world,
            "old",
            object("ConfigMap", "shop/fixed", one.clone()),
        ),
        create_as(
            &world,
            "old",
            object("ConfigMap", "shop/legacy", owned_by(&giant, one.clone())),
        ),
        create_as(&world, "old", object("Deployment", "shop/web", web)),
        create_as(
            &world,
            "old",
            object("Pod", "shop/pod", owned_by(&parent, pod_spec("a"))),
        ),
    ];
    let strangers = create_as(
        &world,
        "stranger",
        object("ConfigMap", "shop/strangers", one),
    );
    world.patch(
        "Deployment",
        "shop/web",
        json!({"metadata": {"labels": {"team": "a"}}}),
    );

    // With no flag, only what the parent controls already is its own.
    let all = || ["ConfigMap", "Deployment", "Pod", "Puppet"].map(|kind| world.list(kind, "shop"));
    let untouched = all();
    let refused = world.oarlock(&["load", &module]).exits(2, "pass --yes");
    for words in [
        "ConfigMap shop/loose has no controller; --take-over manager=old would take it",
        "2 parents keep the finalizer old.example/clean-up",
        "2 parents: 2 to adopt, 4 in the way, 1 to create, 0 to update",
    ] {
        assert!(refused.err.contains(words), "{words}:\n{}", refused.err);
    }

    let flag =
        format!("--take-over=manager=old,owner=Giant.test.example,finalizer={OLD_FINALIZER}");
    let diff = world
        .oarlock(&["diff", "controller/new", &module, &flag, "-o", "json"])
        .json();
    assert_eq!(
        groups(&diff, "block"),
        [json!([["ConfigMap shop/strangers"], []])]
    );
    assert_eq!(
        groups(&diff, "adopt"),
        [
            json!([["ConfigMap shop/fixed", "ConfigMap shop/loose"], []]),
            json!([["ConfigMap shop/legacy"], ["data.key"]]),
            json!([
                ["Deployment shop/web"],
                ["metadata.finalizers[0]", "spec.minReadySeconds"]
            ]),
            json!([["Pod shop/pod"], []]),
        ]
    );
    assert_eq!(all(), untouched);

    world
        .oarlock(&["load", &module, &flag, "--yes"])
        .exits(0, "the clean-up that it stands for will not run");
    let parent = world.ready("Puppet", "shop/p");
    assert_eq!(
        parent["metadata"]["finalizers"],
        json!(["other.example/keep"])
    );
    assert_eq!(parent["status"]["conditions"].as_array().unwrap().len(), 1);
    for before in &existing {
        let after = world.get(text(&before["kind"]), &Client::name_of(before));
        let owners = &after["metadata"]["ownerReferences"];
        assert_eq!(uid(&after), uid(before));
        assert_eq!(
            (&owners[0]["uid"], &owners[1]),
            (&json!(uid(&parent)), &Value::Null)
        );
        assert!(
            !managers(&after).contains(&"old") && after["metadata"]["finalizers"].is_null(),
            "{after:#}"
        );
    }
    let web = world.get("Deployment", "shop/web");
    assert_eq!(web["spec"]["template"], existing[3]["spec"]["template"]);
    assert!(web["spec"]["minReadySeconds"].is_null() && web["metadata"]["labels"]["team"] == "a");
    assert_eq!(web["spec"]["replicas"], 4);
    world.holds("shop/legacy", "two");
    world.holds("shop/fixed", "one");
    let rollout = &world.get("WasmController", "new")["status"]["rollout"];
    assert_eq!(
        (&rollout["create"], &rollout["update"]),
        (&json!(1), &json!(5))
    );

    // A parent that has not got all its children keeps the old finalizer.
    let blocked = world.unready("Puppet", "shop/q", "NameTaken", "ConfigMap shop/strangers");
    assert_eq!(blocked["metadata"]["finalizers"][0], OLD_FINALIZER);
    assert_eq!(world.get("ConfigMap", "shop/strangers"), strangers);

    world.reconciled_again("p");
    let audit = world.audit();
    world
        .oarlock(&["load", &module, "--take-over", "none"])
        .ok();
    assert!(world.get("WasmController", "new")["spec"]["takeOver"].is_null());
    let _host = world.restart(host);
    world.reconciled_again("p");
    let mut writes = child_writes(&audit);
    writes.retain(|write| !write.ends_with("strangers"));
    assert_eq!(writes, NONE);
    world
        .oarlock(&["load", &module, "--take-over", "old"])
        .exits(2, "is not manager=FIELD_MANAGER");
}

#[test]
fn a_decorator_takes_over_attachments_and_an_old_controller_that_still_runs_is_named() {
    let world = World::new();
    let _host = world.host();
    let parent = world.script("p", json!({"children": [config_map("attached", "one")]}));
    let attachment = object(
        "ConfigMap",
        "shop/attached",
        owned_by(&parent, json!({"data": {"key": "one"}})),
    );
    let before = create_as(&world, "old", attachment);
    world.controller(json!({"parent": {"role": "Decorate"}}));
    world.event("NameTaken", "ConfigMap shop/attached");

    // The preview of a controller that is loaded shows the takeover too, and no copy of a Secret's data.
    let copy = json!({"annotations": {"old.example/last-applied": "aHVudGVyMg=="}});
    create_as(
        &world,
        "old",
        object("Secret", "shop/key", json!({"metadata": copy})),
    );
    let description = json!({"name": "puppet", "children": rules(&["ConfigMap", "Secret"])});
    let module = world
        .scratch
        .write("more.wasm", described("puppet", &description));
    let children = json!([
        config_map("attached", "one"),
        child("Secret", "key", json!({}))
    ]);
    let config = world.scratch.write(
        "more.json",
        json!({"all": {"children": children}}).to_string(),
    );
    let diff = world
        .oarlock(&[
            "diff",
            "puppet",
            &module,
            "--config",
            &config,
            "--take-over=manager=old",
        ])
        .exits(1, "a ConfigMap is adopted as it is");
    assert!(
        diff.out.contains("a Secret is adopted, and changes") && !diff.out.contains("aHVudGVyMg"),
        "{diff:?}"
    );

    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"takeOver": {"fieldManagers": ["old"]}}}),
    );
    let is_taken = |it: &Value| !managers(it).contains(&"old");
    assert_eq!(
        uid(&world.wait("ConfigMap", "shop/attached", is_taken)),
        uid(&before)
    );

    let path = format!(
        "{}?fieldManager=old",
        Client::path("ConfigMap", "shop/attached")
    );
    let its_own = json!({"metadata": {"annotations": {"old.example/applied": "1"}}});
    eventually("the fight is reported", || {
        world
            .call("PATCH", &path, Some(("merge-patch+json", &its_own)))
            .unwrap();
        world
            .oarlock(&["status", "puppet"])
            .out
            .contains("old keeps changing")
    });
}

#[test]
fn a_revision_whose_new_child_has_a_name_that_is_taken_is_held() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.plays("p", json!({"children": [config_map("a", "one")]}));
    world.apply(object("ConfigMap", "shop/b", json!({})));
    let config = json!({"all": {"children": [config_map("a", "two"), config_map("b", "two")]}});
    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"config": config}}),
    );
    let held = world.unready(
        "WasmController",
        "puppet",
        "Held",
        "1 parent that works today would fail",
    );
    assert!(text(&held["status"]["rollout"]["samples"][0]).contains("ConfigMap shop/b exists"));
    assert_eq!(world.get("ConfigMap", "shop/a")["data"]["key"], "one");
}
