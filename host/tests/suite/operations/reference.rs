//! The reference pages of the manual.

use std::collections::BTreeSet;

use crate::support::*;

/// Returns the words that a page of the manual formats as code, inline or in a block. A word in the
/// prose does not count, and neither does a part of a longer name.
fn code_words(page: &str) -> BTreeSet<String> {
    let text = std::fs::read_to_string(in_repo(&format!("docs/{page}.md"))).unwrap();
    // Inline code has one backtick at each end and a fence has three, so in both cases every second
    // part of the split is code.
    let code = text.split('`').skip(1).step_by(2);
    code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric() && c != '-'))
        .map(str::to_owned)
        .collect()
}

/// Adds the name of every field in the schema, and checks that each has a description.
fn collect_fields(schema: &Value, names: &mut BTreeSet<String>) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_described = field["description"].is_string() || name == "spec" || name == "status";
        assert!(is_described, "{name} has no description");
        names.insert(name.clone());
        collect_fields(field, names);
        collect_fields(&field["items"], names);
    }
}

#[track_caller]
fn assert_documented(names: &BTreeSet<String>, page: &str) {
    let missing: Vec<_> = names.difference(&code_words(page)).cloned().collect();
    assert_eq!(missing, NONE, "docs/{page}.md does not name these as code");
}

#[test]
fn the_docs_name_every_field() {
    let crds = offline(&["crds", "-o", "json"]).json();
    let mut names = BTreeSet::new();
    for crd in crds["items"].as_array().unwrap() {
        collect_fields(
            &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"],
            &mut names,
        );
    }
    assert!(names.contains("failurePolicy"), "fields were overlooked");
    assert_documented(&names, "resources");
}

#[test]
fn the_docs_name_every_command_and_every_flag() {
    let help = offline(&["--help"]).ok();
    let commands = help
        .lines()
        .skip_while(|line| *line != "Commands:")
        .skip(1)
        .take_while(|line| !line.is_empty())
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .filter(|name| *name != "help");

    let mut names = BTreeSet::new();
    for command in commands {
        let help = offline(&[command, "-h"]).ok();
        let usage = help.split("Examples:").next().unwrap();
        let flags = usage
            .split([' ', '\n', ',', '[', ']'])
            .filter(|word| word.starts_with("--") && *word != "--help");
        names.extend(flags.chain([command]).map(str::to_owned));
    }
    assert!(names.contains("--plugin-dir"), "flags were overlooked");
    assert_documented(&names, "commands");
}
