//! Every function in wit/ matters to some case. Since every language passes the same cases, a function cannot be added
//! to wit/ and left out of an SDK.

use wit_parser::{Resolve, WorldItem};

use super::{
    cases::Case,
    cluster::{self, Served},
    imports::imports,
    modules::Language,
};
use crate::support::*;

struct Function {
    interface: String,
    /// As a module imports it, such as `get` or `[method]request.parent`.
    name: String,
    /// Whether some world has the plugin implement it.
    is_exported: bool,
}

impl Function {
    fn all() -> Vec<Self> {
        let mut wit = Resolve::default();
        wit.push_dir(in_repo("wit")).unwrap();
        let exports = || wit.worlds.iter().flat_map(|(_, it)| it.exports.values());
        let mut functions = Vec::new();
        for (id, interface) in &wit.interfaces {
            let is_it =
                |item: &WorldItem| matches!(item, WorldItem::Interface { id: it, .. } if *it == id);
            functions.extend(interface.functions.keys().map(|name| Self {
                interface: interface.name.clone().unwrap(),
                name: name.clone(),
                is_exported: exports().any(is_it),
            }));
        }
        functions
    }

    fn those(is_exported: bool) -> Vec<Self> {
        let mut functions = Self::all();
        functions.retain(|it| it.is_exported == is_exported);
        assert!(!functions.is_empty());
        functions
    }

    /// What a step calls it, such as `context.get` or `request.parent`.
    fn call(&self) -> String {
        match self.name.split_once(']') {
            Some((_, method)) => method.into(),
            None => format!("{}.{}", self.interface, self.name),
        }
    }

    /// Returns a case's input without the steps that call it, or `None` if it has no such step.
    fn left_out_of(&self, input: &str) -> Option<String> {
        let starts = [',', '}'].map(|end| format!("- {{call: {}{end}", self.call()));
        let is_other = |line: &&str| !starts.iter().any(|start| line.contains(start));
        let rest: String = input.split_inclusive('\n').filter(is_other).collect();
        (rest != input).then_some(rest)
    }
}

#[test]
fn some_case_fails_without_each_function_of_the_host() {
    let module = Language::Rust.module();
    let cases = Case::all();
    let mut uncovered = Function::those(false);
    uncovered.retain(|function| {
        !cases.iter().any(|case| {
            let input = case.input();
            let without = function.left_out_of(&input);
            without.is_some_and(|it| case.effects(module, &it) != case.effects(module, &input))
        })
    });

    let served = Served::by(module);
    uncovered.retain(|function| {
        let namespace = function.call().replace('.', "-");
        let input = function.left_out_of(&cluster::input());
        !input.is_some_and(|input| served.fails_with(&namespace, &input))
    });
    assert_eq!(Vec::from_iter(uncovered.iter().map(Function::call)), NONE);
}

/// The linkers of Rust and Go drop an import that nothing calls, so this shows that no step stands in for its function
/// with another. A component in Python or JavaScript imports its whole world.
#[test]
fn the_plugins_in_rust_and_go_import_each_function_of_the_host() {
    for language in [Language::Rust, Language::Go] {
        let imports = imports(&std::fs::read(language.module()).unwrap());
        let mut unused = Function::those(false);
        unused.retain(|function| {
            !imports
                .iter()
                .any(|it| it.interface == function.interface && it.function == function.name)
        });
        let unused = Vec::from_iter(unused.iter().map(Function::call));
        assert_eq!(unused, NONE, "{language:?}");
    }
}

#[test]
fn some_case_fails_without_each_export() {
    let module = std::fs::read(Language::Rust.module()).unwrap();
    let scratch = Scratch::default();
    for function in Function::those(true) {
        // The host ignores an interface that it does not know.
        let name = format!("plugin/{}@", function.interface);
        let unknown = format!("plugin/{}@", "x".repeat(function.interface.len()));
        let mut hidden = module.clone();
        while let Some(start) = hidden
            .windows(name.len())
            .position(|it| it == name.as_bytes())
        {
            hidden[start..start + name.len()].copy_from_slice(unknown.as_bytes());
        }
        let hidden = scratch.write("hidden.wasm", hidden);
        let fails = |case: &Case| case.run(&hidden).is_err();
        assert!(Case::all().iter().any(fails), "{}", function.call());
    }
}
