//! What `make image` and `make dist` build. `make test-image` and `make test-dist` run these.

use std::process::Command;

use crate::support::*;

const VERSION: &str = env!("CARGO_PKG_VERSION");

fn built(name: &str) -> String {
    target_dir().join(name).display().to_string()
}

#[test]
fn the_image_serves_a_plugin_as_the_chart_runs_it() {
    let world = World::bare();
    run(Command::new("helm")
        .args(["install", "oarlock", &in_repo("deploy/chart")])
        .args(["-n", "oarlock-system", "--create-namespace"])
        .args(["--kubeconfig", &world.kubeconfig]))
    .ok();
    let image = Image::unpack(&built("oarlock-image.tar"), &world.scratch);
    // The container's user owns the unpacked files, so running it cannot show this.
    let private = run(Command::new("find").args([&image.rootfs, "!", "-perm", "-o=r"]));
    assert_eq!(private.ok(), "");
    let mut host = image.start(&world, free_port());

    world.load("webapp");
    world.apply(webapp("web", "shop:1"));
    world.holds("shop/web", "one");
    world.patch("ConfigMap", "shop/web", json!({"data": {"key": "drifted"}}));
    world.holds("shop/web", "one");
    world.oarlock(&["unload", "webapp"]).ok();

    // The host is bubblewrap's only child. As process 1, it gets no signal that it does not handle.
    let bubblewrap = host.process.id().to_string();
    run(Command::new("pkill").args(["-TERM", "--parent", &bubblewrap])).ok();
    let status = until("the container has ended", || {
        host.process.exit_status().ok_or("it still runs")
    });
    assert!(status.success(), "{status}");
    for line in host.process.log().lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert_eq!(entry["level"], "INFO", "{line}");
    }
}

/// Someone who has a cluster, a copy of a release's files and a few common tools, but no Rust.
struct User<'a>(&'a World);

impl<'a> User<'a> {
    fn new(world: &'a World) -> Self {
        let script = format!(
            r#"cp -R "{}" release
            mkdir bin
            for tool in bash cp gzip helm kubectl sha256sum tar; do ln -s "$(command -v $tool)" bin; done"#,
            built("dist")
        );
        shell(world, &world.scratch.path(""), &script).ok();
        Self(world)
    }

    /// Runs a script in the folder of the release's files.
    fn runs(&self, script: &str) -> Ran {
        let scratch = &self.0.scratch;
        run(Command::new(scratch.path("bin/bash"))
            .args(["-euo", "pipefail", "-c", script])
            .current_dir(scratch.path("release"))
            .env_clear()
            .env("HOME", scratch.root())
            .env("PATH", scratch.path("bin"))
            .env("KUBECONFIG", &self.0.kubeconfig)
            .env("VERSION", VERSION))
    }
}

#[test]
fn its_files_alone_install_the_host_run_a_chart_and_enforce_a_policy() {
    let world = World::bare();
    let user = User::new(&world);
    let webhook_port = free_port();
    user.runs(&format!(
        r#"sha256sum --check SHA256SUMS
        tar -xzf oarlock-$VERSION-linux-amd64.tar.gz
        cp -P oarlock-$VERSION-linux-amd64/*oarlock ~/bin
        tar -xzf oarlock-examples-$VERSION.tar.gz
        helm install oarlock ./oarlock-$VERSION.tgz -n oarlock-system --create-namespace \
            --set webhook.enabled=true --set 'args={{--webhook-url=https://127.0.0.1:{webhook_port}}}'
        kubectl oarlock --version"#
    ))
    .exits(0, &format!("oarlock {VERSION}"));
    let deployment = world.get("Deployment", "oarlock-system/oarlock");
    let manifest = std::fs::read_to_string(built("dist/oarlock.yaml")).unwrap();
    assert!(manifest.contains(&format!("image: {}", container(&deployment)["image"])));

    let archive = built(&format!("dist/oarlock-{VERSION}-image.tar"));
    let _host = Image::unpack(&archive, &world.scratch).start(&world, webhook_port);

    user.runs(
        "helm create podinfo
        oarlock pack helm.wasm ./podinfo -o podinfo.wasm
        oarlock load podinfo.wasm --yes
        kubectl apply -n shop -f - <<< '{apiVersion: charts.oarlock.dev/v1, kind: Podinfo, metadata: {name: shop}, spec: {replicaCount: 2}}'",
    )
    .ok();
    world.wait("Deployment", "shop/shop-podinfo", |it| {
        it["spec"]["replicas"] == 2
    });

    user.runs(
        "oarlock pack gatekeeper.wasm oarlock-examples-$VERSION/rules -o rules.wasm
        oarlock load rules.wasm --applies-to admission --yes",
    )
    .ok();
    until("the API server asks the policy", || {
        let ran = user.runs("kubectl run web -n shop --image=nginx --dry-run=server");
        let is_denied = ran.code == 1 && ran.err.contains("the image nginx is not trusted");
        is_denied.then_some(()).ok_or(ran.out + &ran.err)
    });

    user.runs(
        "oarlock pack cel.wasm oarlock-examples-$VERSION/policies -o policies.wasm
        echo '{apiVersion: v1, kind: Pod, metadata: {name: web}, spec: {containers: [{name: web, image: nginx}]}}' >pod.yaml
        oarlock check policies.wasm -f pod.yaml",
    )
    .exits(1, "the image nginx is not trusted");

    user.runs("cd oarlock-examples-$VERSION/webapp && oarlock test webapp.wasm cases")
        .exits(0, "passed");
}
