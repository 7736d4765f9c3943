//! A parent neither gains a claim on what it has not made, nor loses its claim on what it has.

use std::sync::mpsc;

use super::*;

const PATH: &str = "/things/shop/a";

fn answer_writes_with(api: &OutsideApi, status: u16) {
    api.treat(move |request| match &*request.method {
        "GET" => Treatment::Serve,
        _ => Treatment::Answer(status, String::new(), String::new()),
    });
}

#[test]
fn an_external_cannot_become_another_thing_under_its_name() {
    let (world, _host, api) = stage(World::new(), json!({}));
    let named = |path| {
        children(&[merged(
            thing(path, 1),
            json!({"external": {"name": "queue"}}),
        )])
    };
    world.plays("p", named("a"));
    api.set("/things/shop/theirs", Some(json!({"size": 7})));
    api.take_writes();

    for path in ["theirs", "new"] {
        let words = format!("would now be what DELETE /things/shop/{path} deletes");
        world.fails("p", named(path), "InvalidOutput", &words);
    }
    delete_parent(&world, "p");
    assert_eq!(api.take_writes(), [format!("DELETE {PATH}")]);
}

#[test]
fn a_creation_that_never_succeeds_claims_nothing() {
    let (world, _host, api) = stage(World::new().with_timers("reply=1s"), json!({}));
    answer_writes_with(&api, 503);
    world.fails("p", children(&[thing("a", 1)]), "ApplyFailed", "503");
    answer_writes_with(&api, 400);
    eventually("the record is gone", || {
        world.list("External", "").is_empty()
    });

    api.set(PATH, Some(json!({"size": 7})));
    world.unready("Puppet", "shop/p", "NameTaken", "is not this Puppet's");
    api.mend();
    delete_parent(&world, "p");
    assert_eq!(api.documents()[PATH], json!({"size": 7}));
}

#[test]
fn what_a_post_has_made_is_the_parents_though_the_reply_is_a_redirect() {
    let (world, _host, api) = stage(World::new(), json!({}));
    let server = api.clone();
    api.treat(move |request| match &*request.method {
        "POST" => {
            server.set(
                "/lists/shop/all/1",
                Some(json!({"id": 1, "name": "a", "size": 1})),
            );
            Treatment::Answer(303, "location: /lists/shop/all/1\r\n".into(), String::new())
        }
        _ => Treatment::Serve,
    });
    world.plays("p", children(&[item("a", 1)]));
    delete_parent(&world, "p");
    assert_eq!(api.paths(), NONE);
}

#[test]
fn the_body_of_a_delete_is_stored_encrypted_and_is_sent_by_the_next_host() {
    let (world, host, api) = stage(World::new(), json!({}));
    let body = json!({"token": "the-token-to-revoke"});
    let more = json!({"external": {"delete": {"body": body}}});
    world.plays("p", children(&[merged(thing("a", 1), more)]));
    let record = world.list("External", "").remove(0);
    assert_eq!(
        record["spec"]["delete"],
        json!({"method": "DELETE", "path": PATH})
    );

    let _host = world.restart(host);
    let (sender, bodies) = mpsc::channel();
    api.treat(move |request| {
        _ = sender.send(request.body.clone());
        Treatment::Serve
    });
    delete_parent(&world, "p");
    assert!(bodies.try_iter().any(|it| it == body.to_string().as_str()));
}

#[test]
fn a_delete_is_still_sent_once_its_path_has_left_the_grant() {
    let (world, _host, api) = stage(World::new(), json!({}));
    world.plays("p", children(&[thing("a", 1), item("b", 1)]));
    let narrowed = json!({"spec": {"endpoints": [endpoint(&api, json!({"paths": []}))]}});
    world.patch("WasmController", "puppet", narrowed);
    world.unready("Puppet", "shop/p", "NotGranted", "its paths are");
    delete_parent(&world, "p");
    assert_eq!(api.paths(), NONE);
}

#[test]
fn a_parent_does_not_forget_its_externals_when_the_last_endpoint_is_removed() {
    let (world, _host, api) = stage(World::new(), json!({}));
    world.plays("p", children(&[thing("a", 1)]));
    world.wait("WasmController", "puppet", |it| {
        it["status"]["externals"] == 1
    });
    let grant = |endpoints: Value| {
        world.patch(
            "WasmController",
            "puppet",
            json!({"spec": {"endpoints": endpoints}}),
        );
    };
    grant(json!([]));
    world.unready("Puppet", "shop/p", "NotGranted", "is not in spec.endpoints");
    world.delete("Puppet", "shop/p");
    world.wait("Puppet", "shop/p", |it| {
        mentions(
            &condition(it, "Ready")["message"],
            "no endpoint has that as its url",
        )
    });

    grant(json!([endpoint(&api, json!({}))]));
    world.wait_gone("Puppet", "shop/p");
    assert_eq!(api.paths(), NONE);
}

#[test]
fn an_endpoint_that_allows_deletes_needs_a_login_check() {
    let world = World::new();
    let (api, _host) = (world.outside_api(), world.host());
    let mut asked = endpoint_request();
    asked.as_object_mut().unwrap().remove("loginCheck");
    let description = json!({"name": "puppet", "parent": rule("Puppet"), "endpoints": [asked]});
    let module = world
        .scratch
        .write("a.wasm", described("puppet", &description));
    let load = |flag: &str| world.oarlock(&["load", &module, "--yes", "--endpoint", flag]);
    load(&endpoint_flag(&api)).exits(2, "add check=PATH to --endpoint");
    load(&format!("{},check=/whoami", endpoint_flag(&api))).ok();
    world.oarlock(&["load", &module]).ok();
}
