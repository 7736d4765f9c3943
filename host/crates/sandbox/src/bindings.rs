//! The generated side of the interface. Exports are looked up by hand, since each is optional.

wasmtime::component::bindgen!({
    path: "wit",
    interfaces: "
        import oarlock:plugin/context@1.1.0;
        import oarlock:plugin/reconciliation@1.1.0;
        import oarlock:plugin/admission@1.1.0;
    ",
    imports: { default: trappable },
});

pub use oarlock::plugin::{admission, context, reconciliation, types};
use oarlock_core::model::{ObjectRef, Problem};
use wasmtime::component::{ComponentType, Lift};

pub const PACKAGE: &str = "oarlock:plugin";
pub const VERSION: semver::Version = semver::Version::new(1, 1, 0);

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
    fn from(
        types::ObjectRef {
            api_version,
            kind,
            namespace,
            name,
        }: types::ObjectRef,
    ) -> Self {
        Self {
            api_version,
            kind,
            namespace,
            name,
        }
    }
}

impl From<Problem> for types::Failure {
    fn from(
        Problem {
            reason,
            message,
            retry,
            ..
        }: Problem,
    ) -> Self {
        Self {
            reason,
            message,
            retry,
        }
    }
}

impl types::ObjectRef {
    pub fn size(&self) -> usize {
        self.api_version.len()
            + self.kind.len()
            + self.namespace.as_ref().map_or(0, String::len)
            + self.name.len()
    }
}
