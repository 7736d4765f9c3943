//! From `oarlock new` to a running plugin, in each language.

use crate::support::*;

#[test]
fn the_tutorial_works_as_written() {
    let (world, broker) = (World::new(), Server::rabbitmq());
    let _host = world.host();
    // This only saves later runs time. With `target` linked to a shared folder, Cargo need not rebuild the dependencies.
    // With no paths in it, a Go module is the same in every run, and so is in the compile cache.
    let reuse = format!(
        "cd() {{ builtin cd \"$1\"; mkdir -p {0}; ln -sfn {0} target; }}; unset CARGO_TARGET_DIR; export GOFLAGS=-trimpath\n",
        target_dir().join("tutorial").display()
    );
    shell(
        &world,
        &world.scratch.path(""),
        &format!(
            "BROKER={}\n{reuse}{}",
            broker.url,
            commands(&in_repo("docs/tutorial.md"))
        ),
    )
    .exits(0, "Good morning, world!")
    .exits(0, r#""description":"Orders""#)
    .exits(0, "Object Not Found")
    .exits(0, "Good evening, world!");
}

/// Follows the README of a new project, and then breaks the plugin.
fn starts_anew(language: &str, source: &str, broken: &str, example: &str, case: &str) {
    let world = World::new();
    let host = world.host();
    for (name, flag) in [("greeter", ""), ("owners", "--policy")] {
        shell(
            &world,
            &world.scratch.path(""),
            &format!("oarlock new {name} --lang {language} {flag}"),
        )
        .ok();
    }
    let follow = |name: &str| {
        let readme = commands(&world.scratch.path(&format!("{name}/README.md")))
            .replace("oarlock load", "oarlock load --yes");
        readme
            .replace(
                "oarlock why",
                "kubectl wait --for=condition=Ready greeter/sample; oarlock why",
            )
            .replace("oarlock check", "! oarlock check")
    };
    shell(&world, &world.scratch.path("greeter"), &follow("greeter"))
        .exits(0, "ConfigMap default/sample  ready");
    let unit_tests = if language == "python" {
        "python3 -B -m unittest"
    } else {
        "node --test"
    };
    shell(&world, &world.scratch.path("greeter"), unit_tests).ok();
    // Python's runtime takes random bytes in every call.
    assert_eq!(
        reuses_answers(&world, &host, "greeter"),
        language != "python"
    );
    shell(&world, &world.scratch.path("owners"), &follow("owners"))
        .exits(0, "policy/owners is Ready");

    // Copy and build the example plugin. It is also tried on a parent that makes it throw.
    let folder = world.scratch.path(example);
    shell(
        &world,
        &world.scratch.path(""),
        &format!(
            "tar -chC '{}' --exclude node_modules {example} | tar -x",
            in_repo("plugins")
        ),
    )
    .ok();
    let build = commands(&world.scratch.path("greeter/README.md"))
        .lines()
        .next()
        .unwrap()
        .to_owned();
    let prepare =
        format!("kubectl create namespace platform; kubectl apply -f cases/{case}/reads.yaml");
    shell(&world, &folder, &format!("{build}; oarlock test {example}.wasm cases; {prepare}; oarlock load {example}.wasm --plugin-dir $PLUGINS --yes")).ok();
    assert_renders_as_live(&world, &format!("{folder}/{example}.wasm"), example, case);
    world
        .scratch
        .write(&format!("{example}/broken.yaml"), broken);
    shell(
        &world,
        &folder,
        &format!("oarlock render {example}.wasm -f broken.yaml --reads cases/{case}/reads.yaml"),
    )
    .exits(1, source);
}

#[test]
fn slow_python_plugins_are_made_built_tested_and_loaded() {
    starts_anew(
        "python",
        "KeyError: 'data', at plugin.py:",
        "{apiVersion: examples.oarlock.dev/v1, kind: TeamQuota, metadata: {name: a}, spec: {tier: empty}}",
        "team-quota",
        "small",
    );
}

#[test]
fn slow_javascript_plugins_are_made_built_tested_and_loaded() {
    starts_anew(
        "js",
        "NoService: there is no Service absent",
        "{apiVersion: examples.oarlock.dev/v1, kind: PublicRoute, metadata: {name: a}, spec: {service: absent}}",
        "public-route",
        "served",
    );
}

/// Builds one plugin that is a reconciler, a finalizer, a converter and a policy. `source` picks a way to
/// misbehave by the name of the object that it is given, and `sorts` lists those names.
fn fails_unless_it_has_answered(language: &str, file: &str, source: &str, sorts: &[&str]) {
    let world = World::new();
    let folder = world.scratch.path("odd");
    shell(
        &world,
        &world.scratch.path(""),
        &format!("oarlock new odd --lang {language}"),
    )
    .ok();
    world.scratch.write(&format!("odd/{file}"), source);
    let everything = "world all-plugin { include finalizing-converting-plugin; export policy; }";
    let build = commands(&world.scratch.path("odd/README.md"))
        .lines()
        .next()
        .unwrap()
        .to_owned();
    let configure = "for file in build.sh package.json; do [ ! -e $file ] || sed -i.bak s/reconcile-plugin/all-plugin/ $file; done";
    shell(
        &world,
        &folder,
        &format!("echo '{everything}' >>wit/world.wit; {configure}; {build}"),
    )
    .ok();

    let module = format!("{folder}/odd.wasm");
    let parent = |name: &str, metadata: Value| {
        let parent = json!({"apiVersion": "example.com/v1", "kind": "Odd", "metadata": merged(json!({"name": name}), metadata), "spec": {}});
        world.scratch.write("parent.json", parent.to_string())
    };
    for sort in sorts {
        offline(&["render", &module, "-f", &parent(sort, json!({}))])
            .exits(1, "reason: PluginFailed");
        offline(&[
            "render",
            &module,
            "-f",
            &parent(sort, json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})),
        ])
        .exits(1, "PluginFailed");
        offline(&["check", &module, "-f", &parent(sort, json!({}))]).exits(1, "PluginFailed");
    }

    let packed = world.scratch.path("packed.wasm");
    offline(&[
        "pack",
        &module,
        &world.scratch.write("note", "packed"),
        "-o",
        &packed,
    ])
    .ok();
    offline(&["render", &packed, "-f", &parent("files", json!({}))])
        .exits(1, "packed with no cluster: true");

    // Its converter turns the `before` of v0 into the `after` of v1, which names the Job.
    let older = json!({"apiVersion": "example.com/v0", "kind": "Odd", "metadata": {"name": "once"}, "spec": {}});
    let render_older = |spec: Value| {
        let file = world.scratch.write(
            "older.json",
            merged(older.clone(), json!({"spec": spec})).to_string(),
        );
        offline(&["render", &module, "-f", &file])
    };
    render_older(json!({"before": "x"})).exits(0, "name: x");
    render_older(json!({"before": 1})).exits(1, "ConversionFailed");

    // The Job has a time to live, so without the `once` option there would be a warning.
    let well = offline(&["render", &module, "-f", &parent("once", json!({}))])
        .exits(0, "ttlSecondsAfterFinished");
    assert!(!well.err.contains("JobWillRerun"), "{}", well.err);
    let crd = offline(&["inspect", &module, "-o", "json"]).json()["crd"].take();
    world.apply(merged(
        object("CustomResourceDefinition", "odds.example.com", json!({})),
        crd,
    ));
    until("a new parent is not current", || {
        let made = world.kubectl(&[
            "create",
            "-f",
            &parent("new", json!({})),
            "-o",
            "jsonpath={.status.observedGeneration}",
        ]);
        if made.out == "-1" {
            Ok(())
        } else {
            Err(format!("{made:?}"))
        }
    });
}

#[test]
fn slow_a_python_function_that_is_async_a_generator_or_returns_its_answer_fails() {
    let source = r#"
from oarlock import file_paths, parent, read_file

DESCRIPTION = {"name": "odd", **parent("example.com/v1", "Odd", "odds", {"type": "object"}), "children": [{"apiVersion": "batch/v1", "kind": "Job"}]}

versions = DESCRIPTION["crd"]["spec"]["versions"]
versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["x-kubernetes-preserve-unknown-fields"] = True
versions.append({**versions[0], "name": "v0", "storage": False})

def convert(parent, api_version, config):
    spec = parent["spec"]
    if api_version == "example.com/v1":
        return {**parent, "spec": {"after": spec["before"].strip()} if spec else {}}
    return {**parent, "spec": {"before": spec["after"]} if spec else {}}

async def coroutine(): pass
def generator(): yield
async def stream(): yield
def returned(): return {"children": [], "allowed": False}

def reconcile(request, response):
    if request.name == "files":
        raise ValueError(f"{read_file(file_paths()[0]).decode()} with no cluster: {request.cluster is None}".lower())
    if request.name != "once":
        return globals()[request.name]()
    response.add({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": request.parent["spec"].get("after", "a")}, "spec": {"ttlSecondsAfterFinished": 0}}, once=True)

finalize = reconcile

def evaluate(review, verdict):
    return globals()[review.object["metadata"]["name"]]()
"#;
    fails_unless_it_has_answered(
        "python",
        "plugin.py",
        source,
        &["coroutine", "generator", "stream", "returned"],
    );
}

#[test]
fn a_javascript_function_that_is_async_a_generator_or_returns_another_shape_fails() {
    let source = r#"
import { converts, describes, filePaths, finalizes, judges, parent, readFile, reconciles } from "./oarlock.js";

const manifest = { apiVersion: "batch/v1", kind: "Job", metadata: { name: "a" }, spec: { ttlSecondsAfterFinished: 0 } };
const sorts = {
  async promise() { return {}; },
  *generator() {},
  async *stream() {},
  pending: () => ({ done: Promise.resolve(false), denials: Promise.resolve([]) }),
  list: () => [{ manifest }],
  bare: () => manifest,
  files(_spec, request) { throw new Error(`${new TextDecoder().decode(readFile(filePaths()[0]))} with no cluster: ${request.cluster() === null}`); },
  once: (spec) => ({ children: [{ manifest: { ...manifest, metadata: { name: spec.after ?? "a" } }, once: true }] }),
};
const kind = parent("example.com/v1", "Odd", "odds", { type: "object", "x-kubernetes-preserve-unknown-fields": true });
kind.crd.spec.versions.push({ ...kind.crd.spec.versions[0], name: "v0", storage: false });
export const metadata = describes({ name: "odd", ...kind, children: [{ apiVersion: "batch/v1", kind: "Job" }] });
export const converter = converts((odd, apiVersion) => ({
  ...odd,
  spec: apiVersion === "example.com/v1" ? { after: odd.spec.before?.trim() } : { before: odd.spec.after },
}));
export const reconciler = reconciles((request) => sorts[request.name](request.parent.spec, request));
export const finalizer = finalizes((request) => sorts[request.name]());
export const policy = judges((review) => sorts[review.object.metadata.name]());
"#;
    fails_unless_it_has_answered(
        "js",
        "plugin.js",
        source,
        &["promise", "generator", "stream", "pending", "list", "bare"],
    );
}

/// Builds a new project in which `old` is replaced by `new`, whose greeting is then random, and renders two parents.
fn each_parent_gets_other_random_values(language: &str, file: &str, old: &str, new: &str) {
    let world = World::new();
    shell(
        &world,
        &world.scratch.path(""),
        &format!("oarlock new dice --lang {language}"),
    )
    .ok();
    let source = std::fs::read_to_string(world.scratch.path(&format!("dice/{file}"))).unwrap();
    let imports = if language == "python" {
        "import random\n"
    } else {
        ""
    };
    world.scratch.write(
        &format!("dice/{file}"),
        imports.to_owned() + &source.replace(old, new),
    );
    let readme = commands(&world.scratch.path("dice/README.md"));
    shell(
        &world,
        &world.scratch.path("dice"),
        readme.lines().next().unwrap(),
    )
    .ok();

    let parents = ["a", "b"].map(|name| json!({"apiVersion": "example.com/v1", "kind": "Dice", "metadata": {"name": name}, "spec": {"to": "x"}}));
    let parents = world.scratch.write(
        "parents.json",
        json!({"kind": "List", "items": parents}).to_string(),
    );
    let rendered = offline(&[
        "render",
        &world.scratch.path("dice/dice.wasm"),
        "-f",
        &parents,
        "-o",
        "json",
    ])
    .json();
    let [first, second] = [0, 2].map(|index| text(&rendered["items"][index]["data"]["greeting"]));
    assert!(
        first.starts_with("Hello, ") && first != second,
        "{rendered}"
    );
}

#[test]
fn slow_the_usual_random_numbers_of_python_and_javascript_differ_from_call_to_call() {
    each_parent_gets_other_random_values(
        "js",
        "plugin.js",
        "request.parent.spec.to",
        "Math.random()",
    );
    each_parent_gets_other_random_values(
        "python",
        "plugin.py",
        "request.parent['spec']['to']",
        "random.random()",
    );
}
