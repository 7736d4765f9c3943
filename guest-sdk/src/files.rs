//! The files that `oarlock pack` has put in the module: the host's when running as Wasm, and those
//! that a test has set in a native build.

#[cfg(target_family = "wasm")]
use crate::bindings::imports::oarlock::plugin::files as source;

/// The sorted paths of the files that `oarlock pack` has put in the module. This needs no
/// [`Context`](crate::Context), so a converter and the values in [`plugin!`](crate::plugin) can
/// call it too.
pub fn file_paths() -> Vec<String> {
    source::paths()
}

/// The content of one of the files that [`file_paths`] lists.
pub fn read_file(path: &str) -> Option<Vec<u8>> {
    source::read(path)
}

#[cfg(not(target_family = "wasm"))]
pub(crate) mod source {
    use std::{cell::RefCell, collections::BTreeMap};

    thread_local! {
        pub static FILES: RefCell<BTreeMap<String, Vec<u8>>> = RefCell::default();
    }

    pub fn paths() -> Vec<String> {
        FILES.with_borrow(|files| files.keys().cloned().collect())
    }

    pub fn read(path: &str) -> Option<Vec<u8>> {
        FILES.with_borrow(|files| files.get(path).cloned())
    }
}
