//! `diff --server`, for an account that can only make previews.

use super::stage::*;
use crate::support::*;

fn preview(world: &World, arguments: &[&str]) -> Ran {
    let account = world.user_with("payments", "ci", &["oarlock-previewer"]);
    world.oarlock_as(
        &account,
        &[
            &["diff", "puppet"],
            arguments,
            &["--server", "-n", "payments"],
        ]
        .concat(),
    )
}

#[test]
fn an_account_that_can_only_make_previews_prints_the_fleets_diff() {
    let Stage {
        world, host: _host, ..
    } = &Stage::new();
    let (second, edited) = (
        module(world, "2", json!({})),
        config(world, &[config_map("$name", "two")]),
    );
    let audit = world.audit();
    for format in [&[][..], &["-o", "json"], &["-o", "markdown"]] {
        let arguments = [&[&second, "--config", &edited], format].concat();
        let local = world
            .oarlock(&[&["diff", "puppet"], &arguments[..]].concat())
            .exits(1, "two");
        assert_eq!(preview(world, &arguments).exits(1, "two").out, local.out);
    }
    preview(world, &[&second]).exits(0, "no change");
    world.holds("shop/p0", "one");
    let mut writes = audit.writes();
    writes.retain(|it| it.name.starts_with("shop/"));
    assert_eq!(brief(&writes), NONE);

    preview(world, &[&world.scratch.write("text.wasm", "text")]).exits(2, "it is not WebAssembly");
    let stranger = world.user_with("payments", "stranger", &[]);
    world
        .oarlock_as(&stranger, &["diff", "puppet", "-n", "payments"])
        .exits(2, r#"cannot create resource "wasmpreviews""#);
    world
        .oarlock_without_host(&["diff", "puppet", "-n", "shop"])
        .exits(2, "--delegate shop");
}

#[test]
fn unreviewed_code_that_can_see_secrets_gives_only_counts_and_kinds() {
    let sees_secrets = json!({"reads": rules(&["Secret"])});
    let stage = Stage::with(sees_secrets.clone(), &[]);
    let world = &stage.world;
    let second = module(world, "2", sees_secrets);
    let spelling = json!({"all": {"children": [config_map("spelt-$name", "spelt")]}, "p0": {"fail": "spelt"}, "p1": {"children": [child("Spelt", "a", json!({}))]}});
    let spelling = world.scratch.write("spelling.json", spelling.to_string());
    for format in [&[][..], &["-o", "json"], &["-o", "markdown"]] {
        preview(world, &[&[&second, "--config", &spelling], format].concat()).exits(1, "ConfigMap");
    }
    for preview in world.list("WasmPreview", "payments") {
        assert_eq!(preview["status"]["phase"], "Complete");
        assert!(
            !preview["status"]
                .to_string()
                .to_lowercase()
                .contains("spelt"),
            "{}",
            preview["status"]
        );
    }

    // Whoever may ship has reviewed what is held.
    stage
        .team(&["load", &second, "--config", &spelling])
        .exits(1, "is held");
    preview(world, &[]).exits(1, "spelt-p2");
}
