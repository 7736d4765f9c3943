//! Builds the conformance plugins.

use std::{process::Command, sync::OnceLock};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub enum Language {
    Rust,
    Go,
    Python,
    JavaScript,
}

impl Language {
    /// The path of its conformance plugin, packed with the shared files. The first call builds it.
    pub fn module(self) -> &'static str {
        static BUILT: [OnceLock<String>; 4] = [const { OnceLock::new() }; 4];
        BUILT[self as usize].get_or_init(|| self.build())
    }

    fn build(self) -> String {
        let argument = match self {
            Self::Rust => "rust",
            Self::Go => "go",
            Self::Python => "python",
            Self::JavaScript => "js",
        };
        let built = run(Command::new(conformance("build.sh")).arg(argument)).ok();
        let (module, files) = (built.trim(), conformance("files"));
        let packed = format!("{}-packed.wasm", module.trim_end_matches(".wasm"));
        // The plugin reads its name from a file while it describes itself.
        offline(&["pack", module, &files, "-o", &packed]).exits(0, "is conformance");
        packed
    }
}

pub fn conformance(path: &str) -> String {
    in_repo(&format!("host/testkit/conformance/{path}"))
}
