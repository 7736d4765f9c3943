//! Finds and changes what a compiled plugin imports from the host.

use std::ops::Range;

const PACKAGE: &[u8] = b"oarlock:plugin/";

/// An import of a core module, which may be nested in a component.
pub struct Import {
    /// Such as `reconciliation`.
    pub interface: String,
    /// Such as `[method]request.parent`.
    pub function: String,
    /// Where the function's name is in the module, with the byte before it that holds its length.
    place: Range<usize>,
}

/// A core import is encoded as two names, each after its length, and then a zero for "function".
pub fn imports(module: &[u8]) -> Vec<Import> {
    let name_at = |start: usize| {
        let end = start + 1 + usize::from(*module.get(start)?);
        Some((str::from_utf8(module.get(start + 1..end)?).ok()?, end))
    };
    let import_at = |start: usize| {
        let (interface, middle) = name_at(start)?;
        let (interface, _version) = interface.get(PACKAGE.len()..)?.split_once('@')?;
        let (function, end) = name_at(middle)?;
        (module.get(end) == Some(&0)).then(|| Import {
            interface: interface.into(),
            function: function.into(),
            place: middle..end,
        })
    };
    let names = (1..module.len())
        .filter(|&at| module[at] == PACKAGE[0] && module[at..].starts_with(PACKAGE));
    names.filter_map(|at| import_at(at - 1)).collect()
}

/// Returns the module with the names of two imports exchanged, so that a call of either reaches the other. They must
/// have the same core signature. No section changes its size, so nothing else needs to be encoded again.
pub fn exchanged(module: &[u8], functions: [&str; 2]) -> Vec<u8> {
    let mut found = imports(module);
    found.retain(|import| functions.contains(&&*import.function));
    let [first, second] = &found[..] else {
        panic!("the module imports {functions:?} {} times", found.len());
    };
    let (first, second) = (first.place.clone(), second.place.clone());
    [
        &module[..first.start],
        &module[second.clone()],
        &module[first.end..second.start],
        &module[first],
        &module[second.end..],
    ]
    .concat()
}
