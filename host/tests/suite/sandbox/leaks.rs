//! Credentials stay out of statuses, events, logs and captured cases.

use base64::prelude::*;

use crate::support::*;

#[test]
fn a_secrets_value_is_masked_whatever_its_type_or_encoding() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["Secret"])}));
    let wrapped = BASE64_STANDARD
        .encode("wrapped-hunter2")
        .replacen('c', "\nc", 1);
    let cases = [
        (
            json!({"password": {"inner": "nested-hunter2"}}),
            "nested-hunter2",
        ),
        (json!({"password": ["listed-hunter2"]}), "listed-hunter2"),
        (json!({"pin": 918273645}), "918273645"),
        (json!("whole-hunter2"), "whole-hunter2"),
        (json!({"password": wrapped}), "wrapped-hunter2"),
    ];
    for (index, (data, value)) in cases.iter().enumerate() {
        let name = format!("p{index}");
        let words = [format!("it is {value}")];
        let script = json!({"children": [child("Secret", &name, json!({"data": data}))], "log": words, "events": words});
        world.script(&name, script);
        let parent = world.wait("Puppet", &format!("shop/{name}"), |it| {
            !condition(it, "Ready").is_null()
        });
        host.settle(index + 1);
        let shown = format!(
            "{} {:?} {}",
            parent["status"],
            world.list("Event", ""),
            host.process.log()
        );
        assert!(!shown.contains(value), "{value} is in {shown}");
    }
    world.unready(
        "Puppet",
        "shop/p0",
        "InvalidOutput",
        "data[\"password\"] that is not a string",
    );
}

#[test]
fn a_captured_release_has_no_password_and_replays() {
    let (world, _kubelet, host) = running_world();
    let template = "{apiVersion: v1, kind: Secret, metadata: {name: given}, stringData: {password: {{ .Values.password | quote }} }}";
    let edits = [
        ("templates/given.yaml", "", template),
        ("values.yaml", "", "password: \"\"\napiToken: \"\"\n"),
    ];
    let module = pack(&chart(&world.scratch, "shop", &edits));
    let config = world
        .scratch
        .write("config.yaml", "password: hunter2-in-config");
    world
        .oarlock(&["load", &module, "--yes", "--config", &config])
        .ok();
    world.apply(shop(
        "main",
        json!({"owner": "ann", "apiToken": "hunter2-in-spec"}),
    ));
    world.ready("Shop", "shop/main");
    host.settle(1);

    let case = world.scratch.path("case");
    world
        .oarlock(&["why", "shop/main", "-n", "shop", "--capture", &case])
        .ok();
    offline(&["test", &module, &case, "--update"]).ok();
    offline(&["test", &module, &case]).exits(0, "1 passed");

    let files = std::fs::read_dir(&case).unwrap();
    let saved: String = files
        .map(|it| std::fs::read_to_string(it.unwrap().path()).unwrap())
        .collect();
    let generated = world.get("Secret", "shop/main")["data"]["password"].take();
    for secret in [
        "hunter2",
        &BASE64_STANDARD.encode("hunter2-in-config"),
        text(&generated),
    ] {
        assert!(!saved.contains(secret), "{secret} is in {saved}");
    }
    let expected = std::fs::read_to_string(format!("{case}/expected.yaml")).unwrap();
    assert!(
        expected.contains("kind: Deployment") && !expected.contains("Stalled"),
        "{expected}"
    );
}

#[test]
fn secret_values_are_masked_in_status_events_and_logs() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"children": rules(&["Secret"]), "reads": rules(&["Secret"])}));
    world.apply(object(
        "Secret",
        "shop/read",
        json!({"stringData": {"password": "read-password"}}),
    ));
    let written = child(
        "Secret",
        "written",
        json!({"stringData": {"password": "written-password"}}),
    );
    let leak = "read-password and written-password";
    let script = json!({"children": [written], "reads": [merged(rule("Secret"), json!({"name": "read"}))], "status": {"note": leak}, "events": [leak], "log": [leak]});
    world.script("p", script);
    world.wait("Puppet", "shop/p", |it| {
        it["status"]["note"] == "*** and ***"
    });
    world.event("Scripted", "*** and ***");
    assert!(
        host.process.log().contains("plugin: *** and ***")
            && !host.process.log().contains("written-password")
    );
}

#[test]
fn names_and_words_from_a_secret_survive_in_status_and_masking_a_password_raises_a_warning() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["Secret"])}));
    let login = child(
        "Secret",
        "login",
        json!({"stringData": {"username": "postgres", "stage": "Running", "password": "opensesame"}}),
    );
    let status =
        json!({"primary": "postgres-1", "phase": "Running", "url": "db://postgres:opensesame@db"});
    let stored = world.plays("p", json!({"children": [login], "status": status}))["status"].take();
    assert_eq!(
        json!([stored["primary"], stored["phase"], stored["url"]]),
        json!(["postgres-1", "Running", "db://postgres:***@db"])
    );
    assert_eq!(
        world.event("StatusMasked", "status.url holds a value of a Secret")["type"],
        "Warning"
    );
}

#[test]
fn the_leaves_of_a_document_in_a_secret_are_masked_wherever_they_go() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"reads": rules(&["Secret"])}));
    let values = "image: {tag: 1.27.3-alpine}\ndb: {phrase: \"hunter 22\"}\n";
    let data = json!({"stringData": {"values.yaml": values}});
    world.apply(object("Secret", "shop/values", data));
    let reads = json!([merged(rule("Secret"), json!({"name": "values"}))]);
    let words = "hunter 22 for 1.27.3-alpine";
    let masked = "*** for 1.27.3-alpine";
    let script = json!({"reads": reads, "children": [config_map("a", words)], "status": {"note": words}, "events": [words], "log": [words]});
    assert_eq!(world.plays("p", script)["status"]["note"], masked);
    world.event("Scripted", masked);

    let module = plugin("puppet");
    let config = json!({"all": {"children": [config_map("a", "other")]}});
    let config = world.scratch.write("config.yaml", config.to_string());
    let case = world.scratch.path("case");
    let diff = world.oarlock(&["diff", "puppet", &module, "--config", &config]);
    let why = world.oarlock(&["why", "puppet/p", "-n", "shop", "--capture", &case]);
    let mut shown = [diff.exits(1, masked), why.exits(0, masked)]
        .map(|it| it.out + &it.err)
        .concat();
    offline(&["test", &module, &case, "--update"]).ok();
    for file in std::fs::read_dir(&case).unwrap() {
        shown += &std::fs::read_to_string(file.unwrap().path()).unwrap();
    }
    let stand_in = r#"{"db":{"phrase":"replaced-0"},"image":{"tag":"1.27.3-alpine"}}"#;
    assert!(shown.contains(&BASE64_STANDARD.encode(stand_in)), "{shown}");

    // The API server quotes the label that it refuses.
    let refused = child(
        "ConfigMap",
        "a",
        json!({"metadata": {"labels": {"a": "hunter 22"}}}),
    );
    let script = json!({"reads": reads, "children": [refused]});
    world.fails("p", script, "ApplyFailed", "\"***\"");
    shown += &format!("{:?} {}", world.list("Event", ""), host.process.log());
    assert!(!shown.contains("hunter"), "{shown}");
}
