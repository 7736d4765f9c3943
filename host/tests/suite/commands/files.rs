//! How the commands read input files: encodings, line endings, YAML quirks and mistakes.

use crate::support::*;

fn spec_as_kubectl_reads_it(world: &World, file: &str) -> Value {
    let arguments = [
        "create",
        "--dry-run=client",
        "--validate=false",
        "-o",
        "json",
        "-f",
        file,
    ];
    world.kubectl(&arguments).json()["spec"].take()
}

const PLAIN: &str = "apiVersion: examples.oarlock.dev/v1\nkind: WebApp\nmetadata:\n  name: shop\nspec:\n  image: shop:1\n  replicas: 8\n  settings:\n    A: é\n";

fn render(file: &str) -> Ran {
    offline(&[
        "render",
        &plugin("webapp"),
        "--now",
        "2026-01-01T00:00:00Z",
        "-f",
        file,
    ])
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

#[test]
fn every_way_of_saving_a_parent_gives_the_same_result() {
    let scratch = Scratch::default();
    let expected = render(&scratch.write("plain.yaml", PLAIN)).ok();
    assert!(expected.contains("port: 8080"), "it has the CRD's defaults");
    let json = object(
        "WebApp",
        "shop",
        json!({"spec": {"image": "shop:1", "replicas": 8, "settings": {"A": "é"}}}),
    );
    for content in [
        PLAIN.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}# note\n---\n---\n{PLAIN}...\n---\n").into(),
        utf16(&format!("\u{feff}{PLAIN}"), u16::to_le_bytes),
        utf16(&format!("\u{feff}{PLAIN}"), u16::to_be_bytes),
        PLAIN.replace("replicas: 8", "replicas: 010").into(),
        PLAIN
            .replace("replicas: 8", "<<: &base {replicas: 8e0}\n  port: null")
            .into(),
        format!("{json:#}").replace("  ", "\t").into(),
        json!({"apiVersion": "v1", "kind": "List", "items": [json]})
            .to_string()
            .into(),
    ] {
        assert_eq!(
            render(&scratch.write("folder/a.yml", &content)).ok(),
            expected,
            "{}",
            String::from_utf8_lossy(&content)
        );
    }
    scratch.write("folder/notes.txt", "not YAML: [");
    assert_eq!(render(&scratch.path("folder")).ok(), expected);
    let mut piped = binary();
    piped
        .args([
            "render",
            &plugin("webapp"),
            "--now",
            "2026-01-01T00:00:00Z",
            "-f",
            "-",
        ])
        .stdin(std::fs::File::open(scratch.path("plain.yaml")).unwrap());
    assert_eq!(run(&mut piped).ok(), expected);
}

#[test]
fn a_faulty_file_gets_its_name_line_and_cause() {
    let scratch = Scratch::default();
    for (old, new, words) in [
        (
            "  replicas: 8",
            "  replicas: 8\n  replicas: 9",
            "a.yaml:8: duplicate key \"replicas\"",
        ),
        (
            "  replicas: 8",
            "\treplicas: 8",
            "a.yaml:7: this line is indented with a tab",
        ),
        (
            "kind: WebApp",
            "kind: Deployment",
            "a.yaml:2: this is a Deployment",
        ),
        (
            "replicas: 8",
            "replicaz: 8",
            "a.yaml:7: unknown field spec.replicaz",
        ),
        (
            "replicas: 8",
            "replicas: -1",
            "a.yaml:7: spec.replicas is invalid",
        ),
        (
            "A: é",
            "A: yes",
            "a.yaml:9: spec.settings.A is invalid: want string, but got boolean",
        ),
        (
            "  image: shop:1\n",
            "",
            "a.yaml:5: spec is invalid: missing properties 'image'",
        ),
        (
            "name: shop",
            "name: 123",
            "a.yaml:4: metadata.name is 123, which is not a string",
        ),
        (PLAIN, "# nothing", "holds no object"),
        (
            PLAIN,
            "- a list",
            "a.yaml:1: this is not a Kubernetes object",
        ),
    ] {
        render(&scratch.write("a.yaml", PLAIN.replace(old, new))).exits(2, words);
    }
    render(&scratch.write("a.yaml", b"a: 1\nb: \xe9\n"))
        .exits(2, "line 2 is neither UTF-8 nor UTF-16");
    render(&scratch.write("a.yaml", utf16(PLAIN, u16::to_le_bytes))).exits(
        2,
        "line 1 is neither UTF-8 nor UTF-16 with a byte order mark",
    );
    render("/dev/zero").exits(2, "larger than 64 MiB");
}

#[test]
fn yaml_means_what_it_means_to_kubectl_and_what_render_prints_reads_back_unchanged() {
    let world = World::new();
    let scalars = "[yes, No, on, OFF, y, ~, 0644, 0o17, 089, 0x1F, 0b11, 1e3, 1.0, .5, +1, 1_000, 1:30, 2026-01-01, '1e3', 1e, 1.2.3, !!str 1, !!binary aGk=]";
    let strings = json!([
        "yes",
        "y",
        "0644",
        "1e3",
        "1_0",
        "~",
        "",
        " a",
        "a: b",
        "a #b",
        "- a",
        "<<",
        "=",
        "12:30",
        "2026-01-01",
        "a\nb\n",
        "a\n b",
        "a \nb",
        "\u{85}\u{2028}\u{7f}",
        "é😀",
        "a\tb",
        "---\nb"
    ]);
    let file = world.scratch.write("in.yaml", format!("apiVersion: test.example/v1\nkind: Puppet\nmetadata: {{name: p, namespace: shop}}\nspec:\n  scalars: {scalars}\n  keys: {{on: 1, 0644: 2}}\n  one: &one {{a: 1, b: 1}}\n  two: {{a: 2, <<: [*one, {{c: 3, b: 3}}]}}\n  strings: {}\n", strings.to_string().replace('\u{85}', "\\u0085").replace('\u{7f}', "\\u007f").replace('\u{2028}', "\\u2028")));
    let kubectl = |file: &str| spec_as_kubectl_reads_it(&world, file);
    world.scratch.write(
        "case/options.yaml",
        json!({"grant": {"parent": rule("Puppet")}}).to_string(),
    );
    std::fs::copy(&file, world.scratch.path("case/input.yaml")).unwrap();
    offline(&[
        "test",
        &plugin("puppet"),
        &world.scratch.path("case"),
        "--update",
    ])
    .ok();
    assert_eq!(kubectl(&file)["strings"], strings);
    assert_eq!(
        kubectl(&world.scratch.path("case/expected.yaml")),
        kubectl(&file)
    );
}

#[test]
fn every_short_string_of_awkward_characters_reads_back_unchanged_in_kubectl() {
    let mut strings = vec![String::new()];
    let mut longest = strings.clone();
    for _ in 0..4 {
        longest = longest
            .iter()
            .flat_map(|start| {
                " \t\n\u{202e}#:-.01en"
                    .chars()
                    .map(move |c| format!("{start}{c}"))
            })
            .collect();
        strings.extend(longest.clone());
    }
    let as_keys: serde_json::Map<_, _> = strings.iter().map(|it| (it.clone(), json!(it))).collect();
    let spec = json!({"items": strings, "keys": as_keys, "last": "blank lines\n\n\n"});

    let world = World::new();
    let yaml =
        oarlock_manifests::files::to_yaml(&object("Puppet", "shop/p", json!({"spec": spec})));
    let file = world.scratch.write("out.yaml", yaml);
    let read = spec_as_kubectl_reads_it(&world, &file);
    let difference = json_patch::diff(&spec, &read);
    assert!(difference.is_empty(), "{difference:#}");
}

#[test]
fn check_announces_all_that_it_does_not_judge() {
    let scratch = Scratch::default();
    let privileged = object(
        "Pod",
        "rogue",
        merged(pod_spec("a"), json!({"spec": {"hostPID": true}})),
    )
    .to_string();
    scratch.write(
        "app/map.yaml",
        object("ConfigMap", "a", json!({})).to_string(),
    );
    scratch.write("app/kustomization.yaml", "resources: [map.yaml]");
    scratch.write("app/pod.yaml.bak", &privileged);
    scratch.write("app/deep/er/pod.yaml", &privileged);
    let check = |flags: &[&str]| {
        offline(
            &[
                &["check", &plugin("pod-security"), "-f", &scratch.path("app")],
                flags,
            ]
            .concat(),
        )
    };

    let remarks = check(&[]).exits(0, "").err;
    for words in [
        "app/deep; -R reads subfolders",
        "app/pod.yaml.bak",
        "kustomization.yaml is passed over",
        "1 object was not judged",
    ] {
        assert!(remarks.contains(words), "{words} in {remarks}");
    }
    check(&["-R"]).exits(1, "Pod default/rogue: denied");
    scratch.write("app/typo.yaml", privileged.replace("\"Pod\"", "\"Pdo\""));
    check(&[]).exits(
        2,
        "typo.yaml:1: Kubernetes has no kind Pdo; did you mean Pod?",
    );
}
