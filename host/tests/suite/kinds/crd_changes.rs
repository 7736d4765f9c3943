//! A change of a plugin's CRD within one version: how it is rehearsed, and when it goes live.

use crate::support::*;

const CONTROLLER: (&str, &str) = ("WasmController", "widgets");

fn plugin_with(world: &World, fields: Value, more: Value) -> String {
    world.widget_plugin(
        "puppet",
        vec![widget_version("v1", fields, more)],
        &["ConfigMap"],
    )
}

fn live_spec_schema(world: &World) -> Value {
    world.widget_crd()["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
        .take()
}

/// The CRD, the Widgets and their children, with their resourceVersions.
fn all_that_an_owner_can_read(world: &World) -> Value {
    json!([
        world.widget_crd(),
        world.list("Widget", "shop"),
        world.list("ConfigMap", "shop")
    ])
}

#[test]
fn a_new_field_comes_with_the_first_step_and_its_default_and_tighter_validation_only_at_the_end() {
    let world = World::new();
    let host = world.host();
    let size = |low: i64, high: i64| json!({"type": "integer", "minimum": low, "maximum": high});
    let old = plugin_with(&world, json!({"size": size(1, 5)}), json!({}));
    let value = json!({"type": "string", "default": "standard"});
    let new = plugin_with(
        &world,
        json!({"size": size(2, 9), "value": value}),
        json!({}),
    );
    world.load_widgets(&old, json!({})).ok();
    for name in ["canary", "other"] {
        let labels = json!({"metadata": {"labels": {"name": name}}});
        world.apply(merged(widget(name, json!({"size": 3})), labels));
        world.ready("Widget", &format!("shop/{name}"));
    }
    let steps = json!([{"selector": {"matchLabels": {"name": "canary"}}}, {"approval": "Manual"}]);
    world.set_rollout("widgets", json!({"approval": "Manual", "steps": steps}));
    let before = all_that_an_owner_can_read(&world);

    world
        .oarlock(&["diff", "widgets", &new])
        .exits(1, r#"+ "standard""#);
    world
        .load_widgets(&new, json!({}))
        .exits(1, "approval is Manual");
    assert_eq!(
        world.get(CONTROLLER.0, CONTROLLER.1)["status"]["rollout"]["update"],
        2
    );
    let host = world.restart(host);
    host.settle(2);
    assert_eq!(all_that_an_owner_can_read(&world), before);

    world
        .oarlock(&["rollout", "approve", "widgets"])
        .exits(1, "step 2");
    world.holds("shop/canary", "standard");
    assert_eq!(
        live_spec_schema(&world)["properties"],
        json!({"size": size(1, 9), "value": {"type": "string"}})
    );
    assert_eq!(
        world.get("Widget", "shop/other")["spec"],
        json!({"size": 3})
    );
    assert_eq!(world.get("ConfigMap", "shop/other")["data"]["key"], "");

    // Giving the candidate up leaves what was added, and what has been stored in it.
    world.patch(
        "Widget",
        "shop/canary",
        json!({"spec": {"value": "mine", "size": 9}}),
    );
    world.oarlock(&["rollout", "undo", "widgets"]).ok();
    assert_eq!(
        world.get("Widget", "shop/canary")["spec"],
        json!({"size": 9, "value": "mine"})
    );

    world.set_rollout("widgets", json!({"approval": "Auto", "steps": []}));
    world.load_widgets(&new, json!({})).ok();
    assert_eq!(
        live_spec_schema(&world)["properties"],
        json!({"size": size(2, 9), "value": value})
    );
    assert_eq!(
        world.get("Widget", "shop/other")["spec"]["value"],
        "standard"
    );
    world.holds("shop/other", "standard");
}

#[test]
fn a_parent_that_a_new_schema_or_rule_would_refuse_holds_the_revision_and_fails_offline_too() {
    let world = World::new();
    let _host = world.host();
    let plain = world.widget_plugin("puppet", vec![plain_widget()], &["ConfigMap"]);
    world.load_widgets(&plain, json!({})).ok();
    for value in ["ok", "too-long"] {
        world.apply(widget(value, json!({"value": value})));
        world.ready("Widget", &format!("shop/{value}"));
    }
    let file = world.scratch.write(
        "widget.json",
        widget("a", json!({"value": "too-long"})).to_string(),
    );
    let before = all_that_an_owner_can_read(&world);

    let rule = json!({"rule": "size(self.value) < 4", "message": "keep it short"});
    for (field, more, words) in [
        (
            json!({"maxLength": 3}),
            json!({}),
            "spec.value is invalid: length must be <=3",
        ),
        (
            json!({}),
            json!({"x-kubernetes-validations": [rule]}),
            "spec is invalid: keep it short",
        ),
        (json!({}), json!({"required": ["value", "tier"]}), "'tier'"),
    ] {
        let fields =
            json!({"value": merged(json!({"type": "string"}), field), "tier": {"type": "string"}});
        let strict = plugin_with(&world, fields, more);
        offline(&["render", &strict, "-f", &file]).exits(2, words);
        world.oarlock(&["diff", "widgets", &strict]).exits(1, words);
        world
            .load_widgets(&strict, json!({}))
            .exits(1, "would fail")
            .exits(1, words);
        assert_eq!(all_that_an_owner_can_read(&world), before);
    }
}

#[test]
fn a_crd_that_the_api_server_would_refuse_or_that_would_lose_values_does_not_become_a_candidate() {
    let world = World::new();
    let _host = world.host();
    let plain = world.widget_plugin("puppet", vec![plain_widget()], &["ConfigMap"]);
    world.load_widgets(&plain, json!({})).ok();
    world.apply(widget("w", json!({"value": "one"})));
    let before = world.widget_crd();

    // A team that can only replace the module has no `load` to check it.
    let source = json!({"configMap": null, "sha256": null, "file": {"path": "pushed.wasm"}});
    world.patch(
        CONTROLLER.0,
        CONTROLLER.1,
        json!({"spec": {"plugin": source}}),
    );
    let push = |module: String| {
        world
            .scratch
            .write("plugins/pushed.wasm", std::fs::read(module).unwrap())
    };

    let list = json!({"type": "array", "items": {"type": "string"}});
    let costly =
        json!({"rule": "self.list.all(a, self.list.all(b, self.list.all(c, a + b != c)))"});
    let renamed = widget_version("v2", json!({"other": {"type": "string"}}), json!({}));
    for (module, words) in [
        (
            plugin_with(&world, json!({"value": {"type": "integer"}}), json!({})),
            "cannot hold spec.value as string",
        ),
        (
            world.widget_plugin("puppet", vec![renamed], &["ConfigMap"]),
            "its version v2 cannot hold spec.value",
        ),
        (
            plugin_with(
                &world,
                json!({"list": list}),
                json!({"x-kubernetes-validations": [costly]}),
            ),
            "cost exceeds budget",
        ),
    ] {
        push(module);
        let controller = world.unready(CONTROLLER.0, CONTROLLER.1, "InvalidParent", words);
        assert_eq!(controller["status"]["candidate"], Value::Null);
        assert_eq!(world.widget_crd(), before);
    }
    world.apply(widget("w", json!({"value": "two"})));
    world.holds("shop/w", "two");

    let fields =
        json!({"value": {"type": "string"}, "tier": {"type": "string", "default": "gold"}});
    push(plugin_with(&world, fields, json!({})));
    world.wait("Widget", "shop/w", |it| it["spec"]["tier"] == "gold");
}

#[test]
fn a_load_after_an_unload_is_rehearsed_too_and_a_list_may_lose_its_key() {
    let world = World::new();
    let _host = world.host();
    let list = |name: Value| json!({"type": "array", "items": {"type": "object", "properties": {"name": name}}});
    let keyed = json!({"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["name"], "items": {"required": ["name"]}});
    let fields = json!({"value": {"type": "string"}, "list": merged(list(json!({"type": "string"})), keyed)});
    world
        .load_widgets(&plugin_with(&world, fields, json!({})), json!({}))
        .ok();
    world.apply(widget("w", json!({"value": "too-long"})));
    world.ready("Widget", "shop/w");
    world.oarlock(&["unload", "widgets"]).ok();
    let before = world.widget_crd();

    let fields = json!({"value": {"type": "string", "maxLength": 3}, "list": list(json!({"type": "string", "nullable": true}))});
    world
        .load_widgets(&plugin_with(&world, fields.clone(), json!({})), json!({}))
        .exits(1, "spec.value is invalid");
    assert_eq!(world.widget_crd(), before);
    world.oarlock(&["rollout", "approve", "widgets"]).ok();
    assert_eq!(live_spec_schema(&world)["properties"], fields);
}

#[test]
fn a_changed_default_does_not_reach_a_parent_that_reads_the_old_one() {
    let world = World::new();
    let _host = world.host();
    let with_default = |default: Value| {
        plugin_with(
            &world,
            json!({"value": merged(json!({"type": "string"}), json!({"default": default}))}),
            json!({}),
        )
    };
    world
        .load_widgets(&with_default(Value::Null), json!({}))
        .ok();
    world.apply(widget("w", json!({})));
    world.ready("Widget", "shop/w");

    world
        .load_widgets(&with_default("first".into()), json!({}))
        .ok();
    world
        .load_widgets(&with_default("second".into()), json!({}))
        .ok();
    assert_eq!(world.get("Widget", "shop/w")["spec"]["value"], "first");
    assert_eq!(
        world.apply(widget("new", json!({})))["spec"]["value"],
        "second"
    );
}

#[test]
fn a_default_waits_until_every_controller_of_the_kind_has_been_tried_with_it() {
    let world = World::new();
    let _host = world.host();
    let old = world.widget_plugin("puppet", vec![plain_widget()], &["ConfigMap"]);
    let new = plugin_with(
        &world,
        json!({"value": {"type": "string", "default": "standard"}}),
        json!({}),
    );
    let default = || live_spec_schema(&world)["properties"]["value"]["default"].take();
    world.load_widgets(&old, json!({})).ok();
    world
        .oarlock(&["load", &old, "--name", "others", "--yes"])
        .ok();

    let unmanaged = json!({"spec": {"parent": {"manageCrd": false}}});
    world.patch(CONTROLLER.0, "others", unmanaged);

    world.load_widgets(&new, json!({})).ok();
    assert_eq!(default(), Value::Null);
    world.oarlock(&["load", &new, "--name", "others"]).ok();
    eventually("the default is live", || default() == "standard");
}

#[test]
fn the_host_may_change_only_its_own_crd_and_none_that_an_administrator_keeps() {
    let world = World::new();
    let _host = world.host();
    let plain = world.widget_plugin("puppet", vec![plain_widget()], &["ConfigMap"]);
    world.load_widgets(&plain, json!({})).ok();
    let may_patch = |name: &str| {
        world.allows(&format!(
            "patch crd/{name} --as=system:serviceaccount:oarlock-system:controller-widgets"
        ))
    };
    assert!(may_patch(WIDGET_CRD.1) && !may_patch("puppets.test.example"));

    world.patch(
        CONTROLLER.0,
        CONTROLLER.1,
        json!({"spec": {"parent": {"manageCrd": false}}}),
    );
    let before = world.widget_crd();
    let wider = plugin_with(&world, json!({"tier": {"type": "string"}}), json!({}));
    world
        .load_widgets(&wider, json!({}))
        .exits(1, "lacks spec.tier");
    assert_eq!(world.widget_crd(), before);
    assert!(!may_patch(WIDGET_CRD.1));
}

#[test]
fn the_serving_revisions_validation_returns_after_a_rollback() {
    let world = World::new();
    let _host = world.host();
    let plugin = |rule: &str| {
        let value = json!({"type": "string", "maxLength": 64, "x-kubernetes-validations": [{"rule": rule}]});
        world.widget_plugin(
            "puppet",
            vec![widget_version("v1", json!({"value": value}), json!({}))],
            &["ConfigMap"],
        )
    };
    world
        .load_widgets(&plugin("self == oldSelf"), json!({}))
        .ok();
    world.apply(widget("w", json!({"value": "one"})));
    world.ready("Widget", "shop/w");
    let before = world.widget_crd()["spec"].take();

    let failing = json!({"all": stalling_unforeseen(&[config_map("$name", "$value")])});
    world
        .load_widgets(&plugin("self == oldSelf || oldSelf == 'one'"), failing)
        .exits(1, "RolledBack");
    world.wait(WIDGET_CRD.0, WIDGET_CRD.1, |it| it["spec"] == before);
    eventually("the field cannot be changed", || {
        let path = Client::path("Widget", "shop/w") + "?dryRun=All";
        world
            .call(
                "PATCH",
                &path,
                Some(("merge-patch+json", &json!({"spec": {"value": "two"}}))),
            )
            .is_err()
    });
}

#[test]
fn a_field_changes_its_type_unless_a_parent_has_a_value_in_it() {
    let world = World::new();
    let _host = world.host();
    let word = json!({"type": "string"});
    let list = json!({"type": "array", "items": word});
    let [old, new] = [json!({"type": "object", "properties": {"a": word}}), list]
        .map(|extra| plugin_with(&world, json!({"value": word, "extra": extra}), json!({})));
    let extra_type = || live_spec_schema(&world)["properties"]["extra"]["type"].take();
    world.load_widgets(&old, json!({})).ok();
    world.apply(widget("plain", json!({"value": "one"})));
    world.ready("Widget", "shop/plain");
    // No rehearsal looks at a paused parent.
    let paused = json!({"metadata": {"annotations": {"oarlock.dev/paused": "true"}}});
    world.apply(merged(widget("set", json!({"extra": {"a": "b"}})), paused));

    let before = world.widget_crd();
    let words = "cannot hold spec.extra as object, which is set in Widget shop/set";
    world
        .oarlock(&["diff", "widgets", &new])
        .exits(1, words)
        .exits(1, "1 CRD failing");
    world.load_widgets(&new, json!({})).exits(2, words);
    assert_eq!(world.widget_crd(), before);

    world.patch("Widget", "shop/set", json!({"spec": {"extra": null}}));
    world.oarlock(&["diff", "widgets", &new]).exits(
        1,
        "v1 spec.extra: type\n      - \"object\"\n      + \"array\"",
    );
    world.set_rollout("widgets", json!({"steps": []}));
    world.load_widgets(&new, json!({})).ok();
    assert_eq!(extra_type(), "array");

    // A value of the outgoing type that is set after the check keeps the field open.
    world.set_rollout("widgets", json!({"approval": "Manual"}));
    world
        .load_widgets(&old, json!({}))
        .exits(1, "approval is Manual");
    world.patch("Widget", "shop/set", json!({"spec": {"extra": ["late"]}}));
    world.oarlock(&["rollout", "approve", "widgets"]).ok();
    assert_eq!(extra_type(), Value::Null);
    assert_eq!(
        world.get("Widget", "shop/set")["spec"]["extra"],
        json!(["late"])
    );
}

#[test]
fn load_says_when_kubectl_would_take_the_parent_kind_for_another_of_the_cluster() {
    let world = World::new();
    let _host = world.host();
    let plain = world.widget_plugin("puppet", vec![plain_widget()], &["ConfigMap"]);
    assert!(
        !world
            .oarlock(&["load", &plain])
            .exits(2, "--yes")
            .err
            .contains("stands for")
    );

    let elsewhere =
        json!({"metadata": {"name": "widgets.zoo.example"}, "spec": {"group": "zoo.example"}});
    world.apply(merged(crd("Widget", "Namespaced", false), elsewhere));
    let words = "the name widgets stands for both widgets.test.example and widgets.zoo.example";
    eventually("the kind is discovered", || {
        world.oarlock(&["load", &plain]).err.contains(words)
    });
    world
        .load_widgets(&plain, json!({}))
        .exits(0, "give the plugin another kind");
    world
        .load_widgets(&plain, json!({}))
        .exits(0, "write the name with its group");
}
