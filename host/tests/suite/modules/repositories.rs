//! `pack --repo` and `--version`, beside the real `helm`.

use std::{
    process::Command,
    sync::{Arc, Mutex},
};

use base64::prelude::*;

use super::{
    registry::Registry,
    server::{gate, serve},
};
use crate::support::*;

fn archive(scratch: &Scratch) -> Vec<u8> {
    scratch.write(
        "web/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    );
    let path = scratch.path("web.tgz");
    run(Command::new("tar").args(["-czf", &path, "-C", &scratch.path(""), "web"])).ok();
    std::fs::read(path).unwrap()
}

fn ok(body: impl AsRef<[u8]>) -> Vec<u8> {
    [b"200 OK\r\n\r\n", body.as_ref()].concat()
}

fn path_of(head: &str) -> &str {
    head.split(' ').nth(1).unwrap()
}

fn pack(scratch: &Scratch, arguments: &[&str]) -> Ran {
    let output = scratch.path("packed.wasm");
    offline(&[&["pack", &plugin("puppet"), "-o", &output], arguments].concat())
}

/// Generates versions and ranges from so few numbers that they often meet.
struct Generator(fastrand::Rng);

impl Generator {
    fn one_of(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.0.usize(..choices.len())]
    }

    fn version(&mut self) -> String {
        let [major, minor, patch] = [(); 3].map(|()| self.one_of(&["0", "1", "2", "10"]));
        let pre = self.one_of(&["", "", "", "", "-0", "-rc.2", "-rc.10", "-beta"]);
        format!("{major}.{minor}.{patch}{pre}")
    }

    fn bound(&mut self) -> String {
        let numbers = ["0", "0", "1", "1", "2", "2", "10", "x", "*"];
        let parts = Vec::from_iter((0..self.0.usize(1..=3)).map(|_| self.one_of(&numbers)));
        let prefix = self.one_of(&["", "", "", "v"]);
        let pre = self.one_of(&["", "", "", "", "-0", "-rc.2"]);
        format!("{prefix}{}{pre}", parts.join("."))
    }

    fn comparison(&mut self) -> String {
        let signs = [
            "", "", "=", "!=", ">", ">=", ">= ", "<", "<=", "~", "~>", "^", "^",
        ];
        match self.0.u8(..8) {
            0 => format!("{} - {}", self.bound(), self.bound()),
            _ => format!("{}{}", self.one_of(&signs), self.bound()),
        }
    }

    fn range(&mut self) -> String {
        let mut range = self.comparison();
        while self.0.u8(..3) == 0 {
            let next = self.comparison();
            // Helm refuses a hyphen range that follows another comparison with only a space between them.
            let separators = [" ", ", ", " || "];
            range += self.one_of(&separators[usize::from(next.contains(" - "))..]);
            range += &next;
        }
        range
    }
}

#[test]
fn a_range_chooses_the_version_that_helm_chooses() {
    let scratch = Scratch::default();
    let mut generator = Generator(fastrand::Rng::with_seed(28));
    let mut ranges = Vec::from_iter(["", "newest", ">=1 <"].map(String::from));
    ranges.extend((0..40).map(|_| generator.range()));

    // Each range gets a repository of its own, whose versions are in no order.
    let mut indexes = Vec::new();
    for _ in &ranges {
        let versions = std::collections::BTreeSet::from_iter((0..30).map(|_| generator.version()));
        let mut versions = Vec::from_iter(versions);
        generator.0.shuffle(&mut versions);
        let entries = Vec::from_iter(versions.iter().map(|version| {
            let version = [generator.one_of(&["", "", "v"]), version, generator.one_of(&["", "", "+b"])].concat();
            json!({"apiVersion": "v2", "name": "web", "urls": [format!("{version}.tgz")], "version": version})
        }));
        let index = json!({"apiVersion": "v1", "entries": {"web": entries}});
        indexes.push(oarlock_manifests::files::to_yaml(&index));
    }
    let downloaded = Arc::new(Mutex::new(None));
    let (archive, last) = (archive(&scratch), downloaded.clone());
    let server = serve(move |head| {
        let (case, file) = path_of(head)[1..].split_once('/').unwrap();
        if file == "index.yaml" {
            return ok(&indexes[case.parse::<usize>().unwrap()]);
        }
        *last.lock().unwrap() = Some(file.to_owned());
        ok(&archive)
    });

    let mut found = 0;
    for (case, range) in ranges.iter().enumerate() {
        let chart = [
            "web",
            "--repo",
            &format!("http://{server}/{case}"),
            "--version",
            range,
        ];
        let choice_of = |ran: Ran| {
            let choice = downloaded.lock().unwrap().take();
            assert_eq!(ran.code == 0, choice.is_some(), "{range}: {ran:#?}");
            choice
        };
        let mut helm = Command::new("helm");
        helm.env("HOME", scratch.root())
            .env("NO_PROXY", "127.0.0.1");
        let wanted = choice_of(run(helm
            .current_dir(scratch.root())
            .arg("pull")
            .args(chart)));
        assert_eq!(choice_of(pack(&scratch, &chart)), wanted, "{range}");
        found += usize::from(wanted.is_some());
    }
    assert!(
        found > ranges.len() / 2,
        "only {found} ranges match anything"
    );
}

#[test]
fn a_download_is_checked_and_the_password_goes_only_to_the_repository() {
    let scratch = Scratch::default();
    let archive = archive(&scratch);
    let digest = sha256(&archive);
    let copy = archive.clone();
    let mirror = serve(move |head| match head.contains("authorization") {
        true => b"400 Leaked\r\n\r\n".into(),
        false => ok(&copy),
    });

    let entry =
        |url: &str, digest: &str| json!([{"version": "1.0.0", "urls": [url], "digest": digest}]);
    let index = json!({"entries": {
        "relative": entry("files/web.tgz", &digest),
        "absolute": entry(&format!("http://{mirror}/web.tgz"), &digest),
        "redirected": entry("away", &digest),
        "unchecked": entry("files/web.tgz", ""),
        "changed": entry("files/web.tgz", &sha256(b"other")),
        "circle": entry("circle", &digest),
        "large": entry("large", &digest),
        "missing": entry("missing", &digest),
        "local": entry(&format!("file://{}", scratch.path("web.tgz")), &digest),
    }});
    let password = "p@ss:%41 é";
    let login = BASE64_STANDARD.encode(format!("team:{password}"));
    let server = serve(move |head| match path_of(head) {
        _ if !head.contains(&login) => b"401 No\r\n\r\n".into(),
        "/charts/index.yaml" => b"301 Moved\r\nlocation: /moved.yaml\r\n\r\n".into(),
        "/moved.yaml" => ok(index.to_string()),
        "/charts/files/web.tgz" => ok(&archive),
        "/charts/away" => format!("302 Away\r\nlocation: http://{mirror}/web.tgz\r\n\r\n").into(),
        "/charts/circle" => b"302 Again\r\nlocation: circle\r\n\r\n".into(),
        "/charts/large" => b"200 OK\r\ncontent-length: 99999999\r\n\r\n".into(),
        _ => b"404 No\r\n\r\n".into(),
    });

    let packed = || std::fs::read(scratch.path("packed.wasm")).unwrap();
    pack(&scratch, &[&scratch.path("web.tgz")]).ok();
    let of_file = packed();
    let repo = format!("http://{server}/charts");
    pack(&scratch, &["relative", "--repo", &repo]).exits(2, "check --username");
    for (name, code, words) in [
        ("relative", 0, "with 1 file"),
        ("absolute", 0, "with 1 file"),
        ("redirected", 0, "with 1 file"),
        ("unchecked", 0, "is not checked"),
        ("changed", 2, "and the index gives"),
        ("circle", 2, "more than 10 times"),
        ("large", 2, "larger than 64 MiB"),
        ("missing", 2, "404"),
        ("local", 2, "neither HTTPS nor HTTP"),
        ("relativ", 2, "no such chart; it has relative"),
    ] {
        let flags = [
            "--repo",
            &repo,
            "--username",
            "team",
            "--password",
            password,
        ];
        let ran = pack(&scratch, &[&[name], &flags[..]].concat()).exits(code, words);
        assert!(!ran.err.contains("ss:"), "{}", ran.err);
        assert!(packed() == of_file);
    }
}

#[test]
fn a_range_is_chosen_from_every_page_of_a_registrys_tags() {
    let registry = Registry::start(false);
    let scratch = &registry.scratch;
    let local = archive(scratch);
    registry.push_chart("web", "1.2.0+build");
    let gate = gate(&registry, |head| match path_of(head) {
        "/v2/charts/web/tags/list" => Some(format!(
            "200 OK\r\nlink: </v2/charts/web/tags/list?last=9>; rel=\"next\"\r\n\r\n{}",
            json!({"tags": ["1.1.0", "3.0.0-rc.1", "9"]})
        )),
        _ => None,
    });

    // Only the registry, which gives the second page, has the chart.
    let chart = format!("oci://{gate}/charts/web");
    let pack = |flags: &[&str]| pack(scratch, &[flags, &["--insecure-registry", &gate]].concat());
    pack(&[&chart]).exits(0, "with 1 file");
    pack(&[&chart, "--version", "^1.1"]).exits(0, "with 1 file");
    pack(&[&chart, "--version", "2.x"]).exits(2, "it has 3.0.0-rc.1, 1.2.0+build, 1.1.0");
    pack(&[&format!("{chart}:1.1.0"), "--version", "1.x"]).exits(2, "with no tag");

    // An index may point to a registry.
    let entry = |digest: String| json!([{"version": "1.2.0", "urls": [format!("{chart}:1.2.0+build")], "digest": digest}]);
    let published = std::fs::read(scratch.path("web-1.2.0+build.tgz")).unwrap();
    let index =
        json!({"entries": {"web": entry(sha256(&published)), "changed": entry(sha256(&local))}});
    let repo = format!("http://{}", serve(move |_| ok(index.to_string())));
    pack(&["web", "--repo", &repo]).exits(0, "with 1 file");
    pack(&["changed", "--repo", &repo]).exits(2, "and the index gives");
}
