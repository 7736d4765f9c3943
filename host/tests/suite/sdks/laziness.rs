//! The host calls a plugin again when any part that it has fetched changes, so an SDK must fetch only what the plugin
//! asks for.
//!
//! No command shows which parts were fetched. So these tests exchange the import of a request's method with that of a
//! child's. A call of either then passes a handle of the wrong type, which is a trap.

use super::{imports::exchanged, modules::Language};
use crate::support::*;

pub fn check(language: Language) {
    let module = std::fs::read(language.module()).unwrap();
    let module = exchanged(
        &module,
        ["[method]request.parent", "[method]observed-child.object"],
    );

    let no_objects = Rigged::new(&module);
    no_objects.allows(&[
        "request.children",
        "observed-child.target",
        "observed-child.ready",
        "response.keep-child",
    ]);
    no_objects.allows(&["response.delete-child"]);
    no_objects.traps("request.parent");
    no_objects.traps("observed-child.object");

    let module = exchanged(
        &module,
        ["[method]request.children", "[method]observed-child.target"],
    );
    let no_children = Rigged::new(&module);
    no_children.allows(&["request.parent-without-status", "request.child-field"]);
    no_children.traps("request.children");
}

/// A module in which some imports trap.
struct Rigged(Scratch);

impl Rigged {
    fn new(module: &[u8]) -> Self {
        let scratch = Scratch::default();
        scratch.write("plugin.wasm", module);
        scratch.write(
            "children.json",
            object("ConfigMap", "child", json!({})).to_string(),
        );
        Self(scratch)
    }

    #[track_caller]
    fn allows(&self, calls: &[&str]) {
        self.render(calls).ok();
    }

    #[track_caller]
    fn traps(&self, call: &str) {
        self.render(&[call]).exits(1, "wrong type");
    }

    /// Renders a parent that has one child, and makes these calls about it.
    fn render(&self, calls: &[&str]) -> Ran {
        let step = |call| json!({"call": call, "name": "child", "pointer": "/kind"});
        let parent = json!({
            "apiVersion": "conformance.test/v1",
            "kind": "Script",
            "metadata": {"name": "script"},
            "spec": {"steps": Vec::from_iter(calls.iter().map(step))},
        });
        let parent = self.0.write("parent.json", parent.to_string());
        let [module, children] = ["plugin.wasm", "children.json"].map(|it| self.0.path(it));
        offline(&["render", &module, "-f", &parent, "--children", &children])
    }
}
