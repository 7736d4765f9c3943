//! Bindings generated from the WIT interfaces that a plugin imports. A plugin's exports differ by
//! its type, so `code.rs` looks them up by name.

wasmtime::component::bindgen!({
    path: "wit",
    interfaces: "
        import oarlock:plugin/context@1.2.0;
        import oarlock:plugin/files@1.2.0;
        import oarlock:plugin/http@1.2.0;
        import oarlock:plugin/reconciliation@1.2.0;
        import oarlock:plugin/admission@1.2.0;
    ",
    imports: { default: trappable },
});

pub use oarlock::plugin::{admission, context, files, http, reconciliation, types};
use oarlock_core::model::{ObjectRef, Problem};
use wasmtime::component::{ComponentType, Lift};

pub const PACKAGE: &str = "oarlock:plugin";
/// Must equal the package's version in `wit/`. CONTRIBUTING.md says how to raise it.
pub const VERSION: semver::Version = semver::Version::new(1, 2, 0);

/// The result of `finalize`. It is declared here because no bindings are generated for exports.
#[derive(Clone, Copy, PartialEq, ComponentType, Lift)]
#[component(enum)]
#[repr(u8)]
#[allow(dead_code, reason = "only lifting constructs these")]
pub enum Progress {
    #[component(name = "pending")]
    Pending,
    #[component(name = "done")]
    Done,
}

impl From<types::ObjectRef> for ObjectRef {
    fn from(target: types::ObjectRef) -> Self {
        Self {
            api_version: target.api_version,
            kind: target.kind,
            namespace: target.namespace,
            name: target.name,
        }
    }
}

impl From<Problem> for types::Failure {
    fn from(problem: Problem) -> Self {
        Self {
            reason: problem.reason,
            message: problem.message,
            retry: problem.retry,
        }
    }
}

impl types::ObjectRef {
    /// The bytes that this reference counts for against `limits.output`.
    pub fn size(&self) -> usize {
        self.api_version.len()
            + self.kind.len()
            + self.namespace.as_ref().map_or(0, String::len)
            + self.name.len()
    }
}
