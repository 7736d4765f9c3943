//! A released host and its plugins create parents and children, and the host under test takes them
//! over.

use std::{collections::BTreeMap, process::Command};

use crate::support::*;

const PUPPETS: usize = 8;
const CHILD_KINDS: [&str; 7] = [
    "ConfigMap",
    "Secret",
    "Job",
    "Deployment",
    "Service",
    "ClusterRole",
    "Widget",
];
const RESOURCES: [(&str, &str); 3] = [
    ("WasmController", "puppet"),
    ("WasmController", "webapp"),
    ("WasmPolicy", "default-resources"),
];

/// The files of a release, built from the repository's history.
struct Release {
    folder: String,
}

impl Release {
    fn build(commit: &str) -> Self {
        // Two tests must not unpack the same source at once.
        static BUILDING: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let _building = BUILDING.lock();
        run(Command::new(in_repo("scripts/released.sh")).arg(commit)).ok();
        Self {
            folder: format!("{}/released/{commit}", target_dir().display()),
        }
    }

    fn plugin(&self, name: &str) -> String {
        format!(
            "{}/wasm32-unknown-unknown/plugin/{}.wasm",
            self.folder,
            name.replace('-', "_")
        )
    }

    /// Packs these files with one of the release's runtimes.
    fn pack(&self, world: &World, runtime: &str, folder: &str) -> String {
        let module = world.scratch.path(&format!("{runtime}.wasm"));
        let runtime = format!("{}/plugins/{runtime}.wasm", self.folder);
        self.oarlock(
            world,
            &[
                "pack",
                &runtime,
                &format!("{}/source/{folder}", self.folder),
                "-o",
                &module,
            ],
        )
        .ok();
        module
    }

    fn oarlock(&self, world: &World, arguments: &[&str]) -> Ran {
        run(&mut self.command(world.command().args(arguments)))
    }

    /// The same command, run by the released binary.
    fn command(&self, today: &Command) -> Command {
        let mut command = Command::new(format!("{}/debug/oarlock", self.folder));
        command.args(today.get_args());
        command.envs(
            today
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    }
}

/// A config under which each Puppet has one child of each sort that the host treats in its own way.
fn logic(value: &str) -> Value {
    let password = child(
        "Secret",
        "$name",
        json!({"stringData": {"password": "$random"}}),
    );
    let mut widget = child("Widget", "$name", json!({"spec": {"size": 1}}));
    widget["manifest"]["spec"]["unset"] = Value::Null;
    let children = json!([
        with_option(password, "createOnly"),
        with_option(child("Job", "$name", job_spec("migrate")), "recreate"),
        with_option(config_map("$name-retained", "kept"), "retain"),
        merged(config_map("$name", value), json!({"after": [0]})),
        child("ClusterRole", "$name", json!({"rules": []})),
        // As text, since a null would not survive in the WasmController's config.
        {"raw": widget["manifest"].to_string()},
    ]);
    let finalize =
        json!({"children": [config_map("$name-clean-up", "")], "until": "$name-clean-up"});
    json!({"all": {"children": children, "conditions": [["Backup", true]], "finalize": finalize}})
}

fn controller(value: &str, approval: &str) -> Value {
    let children = rules(&["ConfigMap", "Secret", "Job", "ClusterRole", "Widget"]);
    finalizing(
        json!({"children": children, "config": logic(value), "rollout": {"approval": approval}}),
    )
}

fn make_fleet(world: &World, release: &Release) {
    world.define(crd("Widget", "Namespaced", false));
    let module = std::fs::read(release.plugin("puppet-finalizing")).unwrap();
    world
        .scratch
        .write("plugins/puppet-finalizing.wasm", module);
    let mut host = Host::start(
        &mut release.command(&world.host_command("host", &world.url)),
        &world.scratch,
    );
    for name in ["default-resources", "webapp"] {
        run(&mut release.command(
            world
                .command()
                .args(["load", &release.plugin(name), "--yes"]),
        ))
        .ok();
    }
    world.apply(webapp("web", "shop:1"));
    world.controller(controller("old", "Auto"));
    for index in 0..PUPPETS {
        world.script(&format!("p{index}"), json!({}));
        let job = world.wait_there("Job", &format!("shop/p{index}"));
        assert_eq!(
            job["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"],
            "100m"
        );
        world.complete_job(&format!("shop/p{index}"));
        world.ready("Puppet", &format!("shop/p{index}"));
    }
    world.unready("WebApp", "shop/web", "Progressing", "Deployment");
    world.declare("puppet", controller("new", "Manual"));
    world.unready("WasmController", "puppet", "Held", "approval is Manual");
    assert!(host.process.stop().success());
}

/// The UID and resourceVersion of every child.
fn children(world: &World) -> BTreeMap<String, (String, Value)> {
    let mut found = BTreeMap::new();
    for kind in CHILD_KINDS {
        for object in world.list(kind, "") {
            if object["metadata"]["labels"]["oarlock.dev/controller"].is_string() {
                let version = (uid(&object), object["metadata"]["resourceVersion"].clone());
                found.insert(format!("{kind} {}", Client::name_of(&object)), version);
            }
        }
    }
    found
}

fn revisions(world: &World) -> [Value; 3] {
    RESOURCES.map(|(kind, name)| {
        let status = world.get(kind, name)["status"].take();
        json!([
            status["current"],
            status["candidate"],
            status["previous"],
            status["rollout"]["phase"],
            status["rollout"]["message"]
        ])
    })
}

#[test]
fn todays_host_takes_over_the_first_releases_fleet_and_changes_nothing() {
    let release = Release::build("bf5a67f");
    let world = World::installed_from(&format!("{}/source/deploy", release.folder));
    make_fleet(&world, &release);
    let children_before = children(&world);
    let revisions_before = revisions(&world);
    assert_eq!(children_before.len(), PUPPETS * 6 + 3);

    let audit = world.audit();
    world.install(&in_repo("deploy"));
    let host = world.host();
    host.settle(PUPPETS + 1);
    assert_eq!(
        brief(&audit.writes()),
        NONE,
        "neither a child nor a parent is written"
    );
    for index in 0..PUPPETS {
        world.reconciled_again(&format!("p{index}"));
    }
    assert_eq!(child_writes(&audit), NONE);
    assert_eq!(children(&world), children_before);
    assert_eq!(revisions(&world), revisions_before);

    // A resync changes nothing either. In particular, it does not add a null that the old host
    // dropped.
    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"resyncPeriod": "1s"}}),
    );
    eventually("all have been applied again", || {
        child_writes(&audit).len() >= PUPPETS * 5 * 2
    });
    world.patch(
        "WasmController",
        "puppet",
        json!({"spec": {"resyncPeriod": "10h"}}),
    );
    world.unready("WasmController", "puppet", "Held", "");
    assert_eq!(children(&world), children_before);

    // Today's `load` hands the CRD to the host with no question, and changes nothing else.
    let crd = || world.get("CustomResourceDefinition", "webapps.examples.oarlock.dev");
    let crd_before = crd();
    world
        .oarlock(&["load", &release.plugin("webapp")])
        .exits(0, "from now on the host updates the CRD");
    assert_eq!(
        (crd(), children(&world)),
        (crd_before, children_before.clone())
    );
    assert_eq!(revisions(&world)[1], revisions_before[1]);

    // The old plugins still serve.
    world.apply(webapp("web", "shop:2"));
    world.wait("Deployment", "shop/web", |it| image_of(it) == "shop:2");
    world.patch("ConfigMap", "shop/p0", json!({"data": {"key": "drifted"}}));
    world.holds("shop/p0", "old");

    world
        .oarlock(&["rollout", "approve", "puppet"])
        .exits(0, "is Ready");
    for index in 0..PUPPETS {
        world.holds(&format!("shop/p{index}"), "new");
    }
    // The migration is stored with that write of the status.
    let status = world.get("WasmController", "puppet")["status"].take();
    assert_eq!(status["format"], 3);
    let without_defaults = status["crd"]["withoutDefaults"].as_array().unwrap();
    assert!(without_defaults.contains(&status["current"]["revision"]));

    // Jobs that the old host made under a mutating policy do not run again when that policy goes.
    world.oarlock(&["unload", "default-resources"]).ok();
    world.wait("Deployment", "shop/web", |it| {
        it["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"].is_null()
    });
    world.reconciled_again("p0");
    let _host = world.restart(host);
    world.reconciled_again("p0");
    assert_eq!(
        uid(&world.get("Job", "shop/p0")),
        children_before["Job shop/p0"].0
    );

    // The old host's finalizer is honoured: the plugin cleans up, and only what is retained stays.
    world.delete("Puppet", "shop/p1");
    world.wait_gone("Puppet", "shop/p1");
    assert!(child_writes(&audit).contains(&"patch configmaps shop/p1-clean-up".to_owned()));
    assert!(!world.has("ClusterRole", "p1"));
    assert!(world.has("ConfigMap", "shop/p1-retained"));
}

#[test]
fn a_host_that_is_upgraded_before_its_crds_serves_and_rolls_out_once_they_are_applied() {
    let release = Release::build("37523d6");
    let world = World::installed_from(&in_repo("deploy"));
    let apply_crds = |deploy: &str| {
        let crds = format!("{deploy}/chart/crds");
        let apply = ["apply", "--server-side", "--force-conflicts", "-f", &crds];
        world.kubectl(&apply).ok();
    };
    apply_crds(&format!("{}/source/deploy", release.folder));
    let _host = world.host();
    let giving =
        |value: &str| json!({"config": {"all": {"children": [config_map("$name", value)]}}});
    let format = || world.get("WasmController", "puppet")["status"]["format"].take();

    world.controller(giving("first"));
    world.plays("p", json!({}));
    world.holds("shop/p", "first");
    assert_eq!(format(), Value::Null);

    // The earlier CRD has no room for a rollout's state.
    world.declare("puppet", giving("second"));
    world.event("StatusRefused", "Oarlock's CRDs");
    world.reconciled_again("p");
    world.holds("shop/p", "first");

    apply_crds(&in_repo("deploy"));
    world.holds("shop/p", "second");
    eventually("the format is stored", || format() == 3);
}

/// Has the second release make a Helm release, a Gatekeeper pack, a converted kind, a pin and two held rollouts.
/// Returns the approval that its host has asked for.
fn make_second_fleet(world: &World, release: &Release, port: u16) -> String {
    let module = std::fs::read(release.plugin("puppet")).unwrap();
    world.scratch.write("plugins/puppet.wasm", module);
    let mut host = Host::start(
        &mut release.command(&world.webhook_host_command(&world.url, port, port)),
        &world.scratch,
    );
    let load = |module: &str, flags: &[&str]| {
        release
            .oarlock(world, &[&["load", module, "--yes"], flags].concat())
            .ok()
    };

    load(
        &release.pack(world, "helm", "plugins/helm/testdata/shop"),
        &[],
    );
    world.apply(shop("main", json!({"owner": "ann"})));
    world.ready("Shop", "shop/main");

    load(&release.plugin("scheduled-route"), &[]);
    world.apply(object(
        "BusRoute",
        "shop/r",
        json!({"spec": {"number": "7", "active": true, "schedule": "0 3 * * *"}}),
    ));
    world.ready("BusRoute", "shop/r");
    load(&release.plugin("scheduled-route-v2"), &[]);

    let puppet = |value: &str, approval: &str| json!({"config": {"all": {"children": [config_map("$name", value)]}}, "rollout": {"allowPins": true, "approval": approval}});
    world.controller(puppet("first", "Auto"));
    let first = world.get("WasmController", "puppet")["status"]["current"]["revision"].take();
    world.apply(object(
        "Puppet",
        "shop/pinned",
        json!({"metadata": {"annotations": {"oarlock.dev/revision": first}}}),
    ));
    world.ready("Puppet", "shop/pinned");
    world.plays("free", json!({}));
    world.controller(puppet("second", "Auto"));
    world.declare("puppet", puppet("third", "Manual"));
    let held = world.unready("WasmController", "puppet", "Held", "approval is Manual");

    // The release's own Pods break these rules, and its policy has no `rollout`.
    load(
        &release.pack(world, "gatekeeper", "plugins/gatekeeper/testdata/rules"),
        &["--applies-to", "admission,audit"],
    );
    world.policy(
        "staged",
        json!({}),
        json!({"rollout": {"approval": "Manual"}}),
    );
    world.unready("WasmPolicy", "staged", "Held", "approval is Manual");
    eventually("the rules are enforced", || {
        world
            .dry_run(&object("Pod", "shop/bad", pod_spec("nginx")))
            .is_err()
    });
    host.settle(4);
    assert!(host.process.stop().success());
    text(&held["status"]["candidate"]["revision"]).into()
}

#[test]
fn todays_host_takes_over_the_second_releases_fleet_and_changes_nothing() {
    let release = Release::build("37523d6");
    let mut world = World::installed_from(&format!("{}/source/deploy", release.folder));
    world.start_controllers();
    world.allow_webhook();
    let _kubelet = Kubelet::start(&world);
    let port = free_port();
    let approval = make_second_fleet(&world, &release, port);

    let rollouts = || {
        let all = [
            world.list("WasmController", ""),
            world.list("WasmPolicy", ""),
        ]
        .concat();
        let rollout = |it: &Value| {
            let status = &it["status"];
            json!([
                status["current"],
                status["candidate"],
                (it["kind"] == "WasmController").then_some(&status["history"]),
                status["terms"],
                status["rollout"]["phase"],
                status["crd"]
            ])
        };
        Vec::from_iter(all.iter().map(rollout))
    };
    let before = (children(&world), rollouts());
    let audit = world.audit();
    world.install(&in_repo("deploy"));
    world.allow_webhook();
    let host = world.host_with_webhook(port, port);
    eventually("the host is ready", || host.is_ready());
    host.settle(4);
    for kind in ["Shop", "BusRoute", "Puppet"] {
        world.reconcile_all(&host, kind);
    }
    assert_eq!(brief(&audit.writes()), NONE);
    assert_eq!((children(&world), rollouts()), before);

    // That release kept no history for a policy, so it begins with the revisions that the policy has.
    for (name, role, outcome) in [
        ("gatekeeper", "current", "Complete"),
        ("staged", "candidate", "Underway"),
    ] {
        let status = world.get("WasmPolicy", name)["status"].take();
        let history = status["history"].as_array().unwrap();
        assert_eq!(
            Vec::from_iter(
                history
                    .iter()
                    .map(|entry| (&entry["revision"], &entry["outcome"]))
            ),
            [(&status[role]["revision"], &json!(outcome))]
        );
    }

    let refusal = world
        .dry_run(&object("Pod", "shop/bad", pod_spec("nginx")))
        .unwrap_err();
    assert!(refusal.contains("is not trusted"), "{refusal}");
    world.ready("WasmPolicy", "gatekeeper");
    let in_v2 = world
        .call(
            "GET",
            &Client::path("BusRoute", "shop/r").replace("/v1/", "/v2/"),
            None,
        )
        .unwrap();
    assert_eq!(
        (
            &in_v2["spec"]["line"],
            &world.get("BusRoute", "shop/r")["spec"]["number"]
        ),
        (&json!("7"), &json!("7"))
    );

    // The approval that the old host has printed still releases its hold, and the pin stays.
    world.patch(
        "WasmController",
        "puppet",
        json!({"metadata": {"annotations": {"oarlock.dev/approve": approval}}}),
    );
    world.holds("shop/free", "third");
    world.ready("WasmController", "puppet");
    world.holds("shop/pinned", "first");
    world
        .oarlock(&["rollout", "approve", "staged"])
        .exits(0, "is Ready");

    // Today's runtime takes over the generated values, and an upgrade runs the hooks.
    world.oarlock(&["unload", "gatekeeper"]).ok();
    let secret = world.get("Secret", "shop/main")["data"].take();
    let hook = uid(&world.get("Job", "shop/main-migrate"));
    let module = pack(&chart(
        &world.scratch,
        "shop",
        &[("values.yaml", "shop:1", "shop:2")],
    ));
    world
        .oarlock(&["load", &module, "--yes"])
        .exits(0, "is Ready");
    assert_eq!(image_of(&world.get("Deployment", "shop/main")), "shop:2");
    assert_ne!(uid(&world.get("Job", "shop/main-migrate")), hook);
    assert_eq!(world.get("Secret", "shop/main")["data"], secret);
}

#[test]
fn each_releases_cases_pass_with_its_plugins() {
    assert_eq!(["bf5a67f", "37523d6"].map(run_cases_of), [7, 9]);
}

/// Returns how many plugins were tested.
fn run_cases_of(commit: &str) -> usize {
    let release = Release::build(commit);
    let mut ran = 0;
    for entry in std::fs::read_dir(format!("{}/source/plugins", release.folder)).unwrap() {
        let folder = entry.unwrap().path();
        if folder.join("Cargo.toml").exists() {
            let module = release.plugin(folder.file_name().unwrap().to_str().unwrap());
            offline(&["test", &module, folder.join("cases").to_str().unwrap()])
                .exits(0, " 0 failed");
            ran += 1;
        }
    }
    ran
}

#[test]
fn a_release_of_the_first_chart_is_upgraded_with_its_values_and_stays_restricted() {
    let old_chart = format!("{}/source/deploy/chart", Release::build("bf5a67f").folder);
    let mut world = World::bare();
    world.start_controllers();
    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    world.apply(object(
        "Namespace",
        "ops",
        json!({"metadata": {"labels": labels}}),
    ));
    let helm = |arguments: &[&str]| {
        let place = ["-n", "ops", "--kubeconfig", &world.kubeconfig];
        run(Command::new("helm").args(arguments).args(place)).ok()
    };
    let values = "replicas=1,shards={blue},webhook.enabled=true,args={--workers=4}";
    helm(&["install", "oarlock", &old_chart, "--set", values]);
    let pod_spec = || world.get("Deployment", "ops/oarlock")["spec"]["template"]["spec"].take();
    let mut wanted = pod_spec();

    let crds = in_repo("deploy/chart/crds");
    world
        .kubectl(&["apply", "--server-side", "--force-conflicts", "-f", &crds])
        .ok();
    let chart = in_repo("deploy/chart");
    helm(&[
        "upgrade",
        "oarlock",
        &chart,
        "--reuse-values",
        "--set",
        "image=oarlock:new",
    ]);

    wanted["containers"][0]["image"] = "oarlock:new".into();
    wanted["containers"][0]["env"] = json!([{"name": "OARLOCK_SHARE_CODE", "value": "true"}]);
    let security = wanted["securityContext"].as_object_mut().unwrap();
    security.retain(|field, _| field != "runAsUser" && field != "runAsGroup");
    assert_eq!(pod_spec(), wanted);
    eventually("the new Pods are admitted", || {
        let pods = world.list("Pod", "ops");
        let is_new = |pod: &&Value| pod["spec"]["containers"][0]["image"] == "oarlock:new";
        pods.iter().filter(is_new).count() == 2
    });
}
