//! From `oarlock new` to a running plugin, in each language.

use std::process::Command;

use crate::support::*;

/// A shell in which `oarlock` is the binary under test, outside the checkout.
fn shell(world: &World, folder: &str, script: &str) -> Ran {
    let tools = std::path::Path::new(&binary_path()).parent().unwrap().display().to_string();
    let mut command = Command::new("bash");
    command
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(folder)
        .env("PATH", format!("{tools}:{}", std::env::var("PATH").unwrap()));
    command.envs([
        ("KUBECONFIG", world.kubeconfig.clone()),
        ("KUBECACHEDIR", world.scratch.path("kubectl-cache")),
        ("PLUGINS", world.scratch.path("plugins")),
    ]);
    run(command.env("OARLOCK_CACHE_DIR", target_dir().join("test-cache")))
}

/// The lines of a page's `sh` blocks.
fn commands(page: &str) -> String {
    let page = std::fs::read_to_string(page).unwrap();
    page.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect()
}

#[test]
fn the_tutorial_works_as_written() {
    let world = World::new();
    let _host = world.host();
    // Only to spare later runs from building the dependencies again.
    let reuse = format!(
        "cd() {{ builtin cd \"$1\"; mkdir -p {0}; ln -s {0} target; }}; unset CARGO_TARGET_DIR\n",
        target_dir().join("tutorial").display()
    );
    shell(&world, &world.scratch.path(""), &(reuse + &commands(&in_repo("docs/tutorial.md"))))
        .exits(0, "Good morning, world!");
}

/// Follows the README of a new project, and then breaks the plugin.
fn starts_anew(language: &str, source: &str, broken: &str, example: &str, case: &str) {
    let world = World::new();
    let _host = world.host();
    for (name, flag) in [("greeter", ""), ("owners", "--policy")] {
        shell(&world, &world.scratch.path(""), &format!("oarlock new {name} --lang {language} {flag}")).ok();
    }
    let follow = |name: &str| {
        let readme =
            commands(&world.scratch.path(&format!("{name}/README.md"))).replace("DIR", "$PLUGINS --yes");
        readme
            .replace("oarlock why", "kubectl wait --for=condition=Ready greeter/sample; oarlock why")
            .replace("oarlock check", "! oarlock check")
    };
    shell(&world, &world.scratch.path("greeter"), &follow("greeter"))
        .exits(0, "ConfigMap default/sample  ready");
    shell(&world, &world.scratch.path("greeter"), "oarlock load greeter.wasm")
        .exits(2, "too big for a ConfigMap");
    shell(&world, &world.scratch.path("owners"), &follow("owners")).exits(0, "policy/owners is Ready");

    // The example, and beside it a parent on which it throws.
    let folder = world.scratch.path(example);
    shell(
        &world,
        &world.scratch.path(""),
        &format!("tar -chC '{}' --exclude node_modules {example} | tar -x", in_repo("plugins")),
    )
    .ok();
    let build = commands(&world.scratch.path("greeter/README.md")).lines().next().unwrap().to_owned();
    let prepare = format!("kubectl create namespace platform; kubectl apply -f cases/{case}/reads.yaml");
    shell(&world, &folder, &format!("{build}; oarlock test {example}.wasm cases; {prepare}; oarlock load {example}.wasm --plugin-dir $PLUGINS --yes")).ok();
    assert_renders_as_live(&world, &format!("{folder}/{example}.wasm"), example, case);
    world.scratch.write(&format!("{example}/broken.yaml"), broken);
    shell(
        &world,
        &folder,
        &format!("oarlock render {example}.wasm -f broken.yaml --reads cases/{case}/reads.yaml"),
    )
    .exits(1, source);
}

#[test]
fn python_plugins_are_made_built_tested_and_loaded() {
    starts_anew(
        "python",
        "KeyError: 'data', at plugin.py:",
        "{apiVersion: examples.oarlock.dev/v1, kind: TeamQuota, metadata: {name: a}, spec: {tier: empty}}",
        "team-quota",
        "small",
    );
}

#[test]
fn javascript_plugins_are_made_built_tested_and_loaded() {
    starts_anew(
        "js",
        "NoService: there is no Service absent",
        "{apiVersion: examples.oarlock.dev/v1, kind: PublicRoute, metadata: {name: a}, spec: {service: absent}}",
        "public-route",
        "served",
    );
}
