//! Values that come from a Secret, and what someone who can edit a release's Secrets can do.

use base64::prelude::*;

use crate::support::*;

const TEMPLATE: &str = r#"
{{ if .Values.db.refuses }}{{ fail (printf "the password %s is refused" .Values.db.password) }}{{ end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}
stringData: {password: {{ .Values.db.password | quote }} }
"#;

fn set_source(world: &World, values: &str) {
    let data = json!({"stringData": {"values.yaml": values}});
    world.apply(object("Secret", "shop/source", data));
}

fn start(world: &World, template: &str, password: &str) -> Value {
    let chart = small_chart(&world.scratch, "1.0.0", template, "valuesFrom: true");
    world.oarlock(&["load", &pack(&chart), "--yes"]).ok();
    let sources = json!([{"kind": "Secret", "name": "source"}]);
    world.apply(shop("main", json!({"oarlock": {"valuesFrom": sources}})));
    world.unready("Shop", "shop/main", "ValuesNotFound", "Secret source");
    set_source(world, &format!("db: {{password: {password}}}"));
    world.ready("Shop", "shop/main")
}

#[test]
fn a_release_follows_its_secret_and_shows_nothing_of_it() {
    let (world, _kubelet, host) = running_world();
    let first = start(&world, TEMPLATE, "first-Sesame7");

    // The digest of equal values differs between releases, so it tells nothing about those values.
    let data = json!({"stringData": {"values.yaml": "db: {password: first-Sesame7}"}});
    world.apply(object("Secret", "shop/copy", data));
    let sources = json!([{"kind": "Secret", "name": "copy"}]);
    world.apply(shop("twin", json!({"oarlock": {"valuesFrom": sources}})));
    let twin = world.ready("Shop", "shop/twin");
    assert_ne!(twin["status"]["digest"], first["status"]["digest"]);

    // A source that is lost and made again changes nothing.
    world.delete("Secret", "shop/source");
    world.unready("Shop", "shop/main", "ValuesNotFound", "does not exist");
    assert!(world.keeps("Secret", "shop/main"));
    set_source(&world, "db: {password: first-Sesame7}");
    assert_eq!(world.ready("Shop", "shop/main")["status"]["revision"], 1);

    set_source(&world, "db: {password: second-Sesame7}");
    let encoded = BASE64_STANDARD.encode("second-Sesame7");
    world.wait("Secret", "shop/main", |it| {
        it["data"]["password"] == encoded
    });

    set_source(&world, "db: {password: third-Sesame7, refuses: true}");
    let stalled = world.unready("Shop", "shop/main", "RenderFailed", "*** is refused");
    let why = world.oarlock(&["why", "shop/main", "-n", "shop"]);
    let events = json!(world.list("Event", "shop"));
    for shown in [
        stalled.to_string(),
        events.to_string(),
        why.out,
        why.err,
        host.process.log(),
    ] {
        assert!(!shown.contains("Sesame7"), "{shown}");
    }
}

#[test]
fn a_record_that_someone_has_edited_is_not_run_and_a_deleted_namespace_goes() {
    let (world, _kubelet, host) = running_world();
    let hook = hook_job(
        "backup",
        "pre-delete",
        "before-hook-creation",
        "'{{ .Values.db.password }}'",
    );
    start(&world, &[TEMPLATE, &hook].concat(), "chosen");

    // The record of another release stands in for one that was written by hand.
    world.apply(shop("other", json!({"db": {"password": "forged"}})));
    world.ready("Shop", "shop/other");
    let forged = world.get("Secret", "shop/release.shop.other")["data"].take();
    drop(host);
    world.forget_leader();
    world.patch("Secret", "shop/release.shop.main", json!({"data": forged}));
    world.delete("Shop", "shop/main");
    let host = world.host();
    world.wait_gone("Shop", "shop/main");
    assert_eq!(image_of(&world.get("Job", "shop/main-backup")), "chosen");
    assert!(!world.has("Job", "shop/other-backup"));

    let sources = json!([{"kind": "Secret", "name": "source"}]);
    world.apply(shop("last", json!({"oarlock": {"valuesFrom": sources}})));
    world.ready("Shop", "shop/last");
    drop(host);
    world.forget_leader();
    world.delete("Namespace", "shop");
    for secret in ["shop/source", "shop/release.shop.last"] {
        world.wait_gone("Secret", secret);
    }
    let _host = world.host();
    world.wait_gone("Shop", "shop/last");
}
