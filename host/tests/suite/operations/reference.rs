//! The pages of the manual that are generated from the CRDs and from the commands' help.

use std::process::Command;

use crate::support::*;

#[test]
fn the_checked_in_reference_pages_are_what_the_host_gives() {
    let scratch = Scratch::default();
    run(Command::new(in_repo("scripts/reference.py")).args([binary_path(), scratch.path("")])).ok();
    for page in ["resources.md", "commands.md"] {
        let checked_in = in_repo(&format!("docs/reference/{page}"));
        let difference = run(Command::new("diff").args(["-u", &checked_in, &scratch.path(page)]));
        assert!(
            difference.code == 0,
            "run `make manifests`:\n{}{}",
            difference.out,
            difference.err
        );
    }
}

/// Checks that each field in the schema has a description, and adds its name to `names`.
fn check_fields(schema: &Value, names: &mut Vec<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_described = field["description"].is_string() || name == "spec" || name == "status";
        assert!(is_described, "{name} has no description");
        names.push(name.clone());
        check_fields(field, names);
        check_fields(&field["items"], names);
    }
}

#[test]
fn every_field_of_the_crds_has_a_description() {
    let crds = offline(&["crds", "-o", "json"]).json();
    let mut names = Vec::new();
    for crd in crds["items"].as_array().unwrap() {
        check_fields(
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
            &mut names,
        );
    }
    assert!(
        names.iter().any(|name| name == "failurePolicy"),
        "fields were overlooked"
    );
}
