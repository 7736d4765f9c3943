//! The conformance plugin in Rust. host/testkit/conformance/README.md says what each step does.

mod context;
mod externals;
mod policy;
mod reconcile;
mod script;

use oarlock_sdk::{Convert, Error, Result, Value, kind, move_field, plugin};

use crate::{
    context::text_of,
    script::{Script, v0},
};

kind!(ConfigMap, "v1");
kind!(Job, "batch/v1");

plugin!(Conformance {
    name: &text_of("name").unwrap_or_default(),
    parent: Script {
        allow_labels: ["example.com/*"],
        allow_annotations: ["example.com/*"],
        allow_delete: true
    },
    versions: [v0::Script],
    children: [ConfigMap { namespaces: [".", "other"] }, Job],
    reads: [ConfigMap { namespaces: [".", "other"] }],
    patches: [ConfigMap { fields: ["/data"], namespaces: [".", "other"] }],
    endpoints: ["api" { paths: ["/**?page=*"], methods: ["GET", "PUT", "POST", "PATCH", "DELETE"], login_check: "/whoami" }],
    finalizer: true,
    converter: true,
    judges: ["scripts.conformance.test"] { operations: ["*"] },
    mutating: true,
    rules: ["first", "second"],
});

impl Convert for Conformance {
    fn convert(mut script: Value, api_version: &str, config: &Value) -> Result<Value> {
        if let Some(message) = script["spec"]["unconvertible"].as_str() {
            return Err(Error::stalled("Unconvertible", message));
        }
        let old = ["spec", config["field"].as_str().unwrap_or("before")];
        let new = ["spec", &text_of("field").unwrap_or_default()];
        match api_version {
            "conformance.test/v1" => move_field(&mut script, &old, &new),
            _ => move_field(&mut script, &new, &old),
        }
        Ok(script)
    }
}
