//! Logging: to the host when running as Wasm, and to standard error in native tests.

/// The severity of a log line.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Level {
    Debug,
    Info,
    Warn,
    Error,
}

/// Writes to the host's log, which `oarlock why`, `render` and `test` also show.
pub fn log(level: Level, message: impl std::fmt::Display) {
    #[cfg(target_family = "wasm")]
    log_to_host(level, &message.to_string());
    #[cfg(not(target_family = "wasm"))]
    eprintln!("{level:?}: {message}");
}

#[cfg(target_family = "wasm")]
fn log_to_host(level: Level, message: &str) {
    use crate::bindings::imports::oarlock::plugin::context;

    let level = match level {
        Level::Debug => context::Level::Debug,
        Level::Info => context::Level::Info,
        Level::Warn => context::Level::Warn,
        Level::Error => context::Level::Error,
    };
    context::log(level, message);
}
