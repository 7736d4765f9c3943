//! The gitea-repository example, against a real Gitea.

use crate::support::*;

const PARENT: &str = "shop/website";

#[test]
fn a_repository_gets_a_token_that_works_and_that_survives_the_loss_of_its_secret() {
    let (gitea, world) = (Server::gitea(), World::new());
    let host = world.host();
    world
        .oarlock(&[
            "load",
            &plugin("gitea-repository"),
            "--endpoint",
            &gitea.flag(&world, "gitea"),
            "--yes",
        ])
        .ok();
    let describe = |words: &str| {
        world.apply(object(
            "Repository",
            PARENT,
            json!({"spec": {"description": words}}),
        ))
    };
    let token = || secret_value(&world.wait_there("Secret", PARENT), "password");
    let read_with = |token: &str| {
        gitea.call_as(
            ("shop.website", token),
            "GET",
            "/repos/shop/website",
            Value::Null,
        )
    };

    describe("first");
    world.unready(
        "Repository",
        PARENT,
        "ApplyFailed",
        "POST /orgs/shop/repos at the endpoint gitea failed: it answers 404",
    );
    gitea.call("POST", "/orgs", json!({"username": "shop"}));
    describe("second");
    world.ready("Repository", PARENT);
    let first = token();
    assert_eq!(read_with(&first).1["permissions"]["push"], true);

    let _host = world.restart(host);
    world.delete("Secret", PARENT);
    assert_eq!(token(), first);
    describe("third");
    world.ready("Repository", PARENT);
    assert_eq!(read_with(&first).1["description"], "third");

    gitea.call("DELETE", "/users/shop.website/tokens/oarlock", Value::Null);
    eventually("there is a new token", || token() != first);
    assert_eq!(read_with(&token()).0, 200);

    world.delete("Repository", PARENT);
    world.wait_gone("Repository", PARENT);
    for path in ["/repos/shop/website", "/users/shop.website"] {
        assert_eq!(gitea.call("GET", path, Value::Null).0, 404);
    }
}
