//! Applies that the API server misreads or refuses, and what the host does about them.

use crate::support::*;

fn deployment(container: Value, spec: Value) -> Value {
    let pod =
        json!({"spec": {"containers": [merged(json!({"name": "main", "image": "a"}), container)]}});
    merged(
        child(
            "Deployment",
            "web",
            merged(deployment_spec(pod), json!({"spec": spec})),
        ),
        json!({"ready": true}),
    )
}

#[test]
fn any_string_arrives_as_it_was_sent() {
    let world = World::new();
    world.define(crd("Widget", "Namespaced", false));
    let _host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", "Widget"])}));
    let special = [
        '\u{2028}',
        '\u{2029}',
        '\u{feff}',
        '\u{fffd}',
        '\u{fffe}',
        '\u{ffff}',
        '😀',
        '\u{10ffff}',
    ];
    let text: String = ('\0'..='\u{ff}')
        .chain(special)
        .flat_map(|character| [' ', character])
        .collect();
    let values = json!({&text: text, "k".repeat(2000): "long", "<<": {"a": "b"}});
    let widget = child("Widget", "w", json!({"spec": values}));
    let script = json!({"children": [config_map("a", &text), widget], "status": {"text": text}});
    // Set the script with a patch, since server-side apply would corrupt this text in the parent
    // just as it would in a child.
    world.script("p", json!({}));
    world.patch("Puppet", "shop/p", json!({"spec": script}));

    let parent = world.ready("Puppet", "shop/p");
    assert_eq!(parent["status"]["text"], text);
    assert_eq!(world.get("ConfigMap", "shop/a")["data"]["key"], text);
    assert_eq!(world.get("Widget", "shop/w")["spec"], values);
}

#[test]
fn a_null_is_kept_wherever_the_schema_keeps_it() {
    let world = World::new();
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let text = json!({"type": "string"});
    let list = json!({"type": "array", "items": {"type": "object", "properties": {"typed": text}}});
    let fields = json!({"values": free, "typed": text, "list": list, "nullable": {"type": "string", "nullable": true}});
    let mut widgets = crd("Widget", "Namespaced", false);
    widgets["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    world.define(widgets);
    let host = world.host();
    world.controller(json!({"children": rules(&["Widget"])}));
    let play = |spec: Value| {
        let mut widget = object("Widget", "w", json!({}));
        widget["spec"] = spec;
        world.plays("p", json!({"children": [{"raw": widget.to_string()}]}));
        world.get("Widget", "shop/w")["spec"].take()
    };

    let sent = json!({"values": {"a": {"b": null}}, "typed": null, "list": [{"typed": null}], "nullable": null, "unknown": null});
    assert_eq!(
        play(sent),
        json!({"values": {"a": {"b": null}}, "list": [{}], "nullable": null})
    );
    for values in [
        json!({"a": 1}),
        json!({"a": 1, "b": null}),
        json!({"a": 1}),
        json!({"a": null}),
    ] {
        assert_eq!(play(json!({"values": values})), json!({"values": values}));
    }
    let audit = world.audit();
    world.restart(host).settle(1);
    assert_eq!(child_writes(&audit), NONE);
}

#[test]
fn an_edit_that_makes_the_plugins_fields_invalid_is_undone_and_what_is_not_in_the_way_stays() {
    let world = World::new();
    let mut host = world.host();
    world.controller(json!({"children": rules(&["Service", "Deployment"])}));
    let main = json!({
        "env": [{"name": "MODE", "value": "a"}],
        "ports": [{"name": "http", "containerPort": 80}],
        "livenessProbe": {"httpGet": {"port": 80}},
        "resources": {"requests": {"cpu": "500m"}},
        "volumeMounts": [{"name": "files", "mountPath": "/files"}],
    });
    let volumes = json!({"template": {"spec": {"volumes": [{"name": "files", "configMap": {"name": "files"}}]}}});
    world.plays("p", json!({"children": [service("web", json!({"ports": [{"name": "http", "port": 80}]})), deployment(main, volumes)]}));

    world.edit(
        "Service",
        "shop/web",
        &[("/spec/ports/-", json!({"name": "metrics", "port": 90}))],
    );
    world.edit("Service", "shop/web", &[("/spec/ports/0/port", 81.into())]);
    world.wait("Service", "shop/web", |it| {
        let mut ports: Vec<_> = it["spec"]["ports"]
            .as_array()
            .unwrap()
            .iter()
            .map(|port| port["port"].as_u64())
            .collect();
        ports.sort();
        ports == [Some(80), Some(90)]
    });
    world.event("FieldRemoved", "which someone has set");

    // Make several changes at once, while no host is running.
    let mut expected = world.get("Deployment", "shop/web")["spec"]["template"].take();
    host.process.stop();
    let changes = [
        (
            "containers/0/env/0",
            json!({"name": "MODE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}),
        ),
        ("containers/0/ports/0/containerPort", json!(8080)),
        (
            "containers/0/livenessProbe",
            json!({"exec": {"command": ["true"]}}),
        ),
        (
            "containers/0/resources",
            json!({"requests": {"cpu": "100m"}, "limits": {"cpu": "100m", "memory": "1Gi"}}),
        ),
        (
            "volumes/0",
            json!({"name": "files", "secret": {"secretName": "files"}}),
        ),
    ];
    for (path, value) in changes {
        world.edit(
            "Deployment",
            "shop/web",
            &[(&format!("/spec/template/spec/{path}"), value)],
        );
    }
    let _host = world.host();
    expected["spec"]["containers"][0]["resources"]["limits"] = json!({"memory": "1Gi"});
    world.wait("Deployment", "shop/web", |it| {
        it["spec"]["template"] == expected
    });
    world.ready("Puppet", "shop/p");
}

#[test]
fn a_default_gives_way_to_new_content_and_someone_elses_field_does_not() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Service", "Deployment", "StatefulSet"])}));
    let script = |changes: bool, ports: Value| {
        let when = |value: Value| if changes { value } else { json!({}) };
        let set = merged(
            deployment_spec(pod_spec("a")),
            when(json!({"spec": {"updateStrategy": {"type": "OnDelete"}}})),
        );
        let set = merged(child("StatefulSet", "db", set), json!({"ready": true}));
        json!({"children": [deployment(json!({}), when(json!({"strategy": {"type": "Recreate"}}))), set, service("web", json!({"ports": ports}))]})
    };
    let http = json!({"name": "http", "port": 80});
    world.plays("p", script(false, json!([http])));
    world.plays("p", script(true, json!([http])));
    assert_eq!(
        world.get("Deployment", "shop/web")["spec"]["strategy"],
        json!({"type": "Recreate"})
    );
    assert_eq!(
        world.get("StatefulSet", "shop/db")["spec"]["updateStrategy"],
        json!({"type": "OnDelete"})
    );

    world.edit(
        "Service",
        "shop/web",
        &[("/spec/ports/-", json!({"name": "metrics", "port": 90}))],
    );
    let before = world.get("Service", "shop/web");
    let colliding = script(true, json!([http, {"name": "metrics", "port": 91}]));
    world.fails(
        "p",
        colliding,
        "ApplyFailed",
        "spec.ports[1], which someone has set, is in the way",
    );
    assert_eq!(world.get("Service", "shop/web"), before);
}

#[test]
fn an_edit_that_cannot_be_undone_in_place_is_named_and_costs_no_state() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    world.plays(
        "p",
        json!({"children": [with_option(config_map("a", "one"), "recreate")]}),
    );
    let edited = world.patch(
        "ConfigMap",
        "shop/a",
        json!({"data": {"key": "theirs"}, "immutable": true}),
    );
    world.unready(
        "Puppet",
        "shop/p",
        "ApplyFailed",
        "the edit by someone cannot be undone in place",
    );
    assert_eq!(world.get("ConfigMap", "shop/a"), edited);
}

#[test]
fn a_repair_restores_ports_that_share_a_number_a_free_form_list_and_a_reclaimed_child() {
    let world = World::new();
    world.define(crd("Widget", "Namespaced", false));
    let _host = world.host();
    world.controller(json!({"children": rules(&["Service", "Widget", "ConfigMap"])}));
    let ports =
        json!([{"name": "https", "port": 443}, {"name": "quic", "port": 443, "protocol": "UDP"}]);
    let widget = child("Widget", "w", json!({"spec": {"values": {"hosts": ["a"]}}}));
    let script = json!({"children": [service("web", json!({"ports": ports})), widget, with_option(config_map("kept", "one"), "retain")]});
    world.plays("p", script.clone());

    let spec = world.get("Service", "shop/web")["spec"].take();
    world.edit(
        "Service",
        "shop/web",
        &[("/spec/ports/0/name", "edited".into())],
    );
    world.wait("Service", "shop/web", |it| it["spec"] == spec);
    world.patch(
        "Widget",
        "shop/w",
        json!({"spec": {"values": {"hosts": ["edited"]}}}),
    );
    world.wait("Widget", "shop/w", |it| {
        it["spec"]["values"]["hosts"] == json!(["a"])
    });

    world.delete("Puppet", "shop/p");
    world.wait("WasmController", "puppet", |it| {
        it["status"]["parents"]["total"] == 0
    });
    world.patch("ConfigMap", "shop/kept", json!({"data": {"key": "edited"}}));
    world.plays("p", script);
    world.holds("shop/kept", "one");
}

#[test]
fn an_error_that_only_mentions_a_field_is_not_taken_for_a_conflict() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({}));
    let invalid = child("ConfigMap", "a", json!({"data": {"not metadata.uid": ""}}));
    world.fails(
        "p",
        json!({"children": [invalid]}),
        "ApplyFailed",
        "a valid config key",
    );
}
