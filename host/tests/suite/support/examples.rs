//! What tests of the example plugins share.

use super::*;

pub fn webapp(name: &str, image: &str) -> Value {
    object(
        "WebApp",
        &format!("shop/{name}"),
        json!({"spec": {"image": image, "replicas": 2, "settings": {"key": "one"}}}),
    )
}

pub fn image_of(deployment: &Value) -> &str {
    text(&deployment["spec"]["template"]["spec"]["containers"][0]["image"])
}

pub fn define_snapshots(client: &Client) {
    for (kind, scope) in [
        ("VolumeSnapshot", "Namespaced"),
        ("VolumeSnapshotContent", "Cluster"),
    ] {
        client.define(merged(
            crd(kind, scope, true),
            json!({"metadata": {"annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in"}}}),
        ));
    }
}

/// Whether `live` has everything that `rendered` has.
fn contains(live: &Value, rendered: &Value) -> bool {
    match rendered {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, value)| contains(&live[name], value)),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .all(|(index, item)| contains(&live[index], item)),
        _ => live == rendered,
    }
}

/// Creates the parent of a case, and compares its children with what `render` prints for it.
#[track_caller]
pub fn assert_renders_as_live(world: &World, module: &str, controller: &str, case: &str) {
    let input = in_repo(&format!("plugins/{controller}/cases/{case}/input.yaml"));
    let reads = in_repo(&format!("plugins/{controller}/cases/{case}/reads.yaml"));
    let reads = if std::path::Path::new(&reads).exists() {
        vec!["--reads", &reads]
    } else {
        vec![]
    };
    world
        .kubectl(&["apply", "--server-side", "-f", &input])
        .ok();
    let parent = world.kubectl(&["get", "-f", &input, "-o", "yaml"]).ok();
    let render = |parent: &str, children: &str| {
        let parent = world.scratch.write("parent.yaml", parent);
        let command = [
            "render",
            module,
            "-o",
            "json",
            "-f",
            &parent,
            "--children",
            children,
        ];
        offline(&[&command[..], &reads[..]].concat()).json()["items"].take()
    };
    until("the live children are the rendered ones", || {
        let label = format!("oarlock.dev/controller={controller}");
        let kinds = world.get("WasmController", controller)["spec"]["children"]
            .as_array()
            .unwrap()
            .iter()
            .map(|rule| text(&rule["kind"]))
            .collect::<Vec<_>>()
            .join(",");
        let live = world.kubectl(&["get", &kinds, "-A", "-l", &label, "-o", "json"]);
        // `render` is given the live Secrets and their Namespace, because it would otherwise
        // generate a different password.
        let secrets: Vec<_> = live.json()["items"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["kind"] == "Secret" || it["kind"] == "Namespace")
            .map(|it| {
                object(
                    text(&it["kind"]),
                    &Client::name_of(it),
                    json!({"data": it["data"]}),
                )
            })
            .collect();
        let secrets = world.scratch.write(
            "secrets.json",
            json!({"kind": "List", "items": secrets}).to_string(),
        );
        let mut rendered = render(&parent, &secrets);
        if controller == "postgres-cluster" {
            // This plugin's first call only records the primary, so it is rendered twice.
            rendered = render(
                &rendered.as_array().unwrap().last().unwrap().to_string(),
                &secrets,
            );
        }

        let live = live.json()["items"].take();
        let (_parent, children) = rendered.as_array().unwrap().split_last().unwrap();
        let missing = children.iter().find(|child| {
            !live
                .as_array()
                .unwrap()
                .iter()
                .any(|live| contains(live, child))
        });
        if missing.is_none() && children.len() == live.as_array().unwrap().len() {
            Ok(())
        } else {
            Err(format!("{missing:?} in {live}"))
        }
    });
}

/// Whether a controller's parents get through a resync with no call of its plugin.
pub fn reuses_answers(world: &World, host: &Host, controller: &str) -> bool {
    let label = format!("controller=\"{controller}\"");
    let calls = || host.metric_or_zero("oarlock_plugin_cpu_seconds_count", &label);
    let reconciles = || host.metric("oarlock_reconciles_total", &label);
    let set_period = |period: Value| {
        world.patch(
            "WasmController",
            controller,
            json!({"spec": {"resyncPeriod": period}}),
        );
    };

    host.settle(1);
    let calls_before = calls();
    let reconciles_before = reconciles();
    set_period("1s".into());
    eventually("it has resynced", || reconciles() > reconciles_before);
    set_period(Value::Null);
    calls() == calls_before
}
