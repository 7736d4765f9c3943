//! Runs `oarlock` and other programs, and checks how they end.

use std::process::Stdio;

use super::*;

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        self.exits(0, "").out
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("{self:#?}"))
    }

    #[track_caller]
    pub fn exits(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && (self.out.contains(words) || self.err.contains(words)),
            "wanted {code} and {words:?}, got {}:\n{}\n{}",
            self.code,
            self.out,
            self.err
        );
        self
    }
}

pub fn run(command: &mut Command) -> Ran {
    let output = command.output().unwrap_or_else(|error| {
        panic!(
            "{:?} cannot be run: {error}; `make test` gets the tools",
            command.get_program()
        )
    });
    Ran {
        code: output.status.code().unwrap_or(-1),
        out: String::from_utf8_lossy(&output.stdout).into(),
        err: String::from_utf8_lossy(&output.stderr).into(),
    }
}

/// The `oarlock` binary under test. Set `OARLOCK_TEST_BINARY` to test an installed one.
pub fn binary_path() -> String {
    std::env::var("OARLOCK_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_oarlock").into())
}

/// An `oarlock` command that has no cluster and uses the compile cache that all tests share.
pub fn binary() -> Command {
    let mut command = Command::new(binary_path());
    command
        .env("KUBECONFIG", "/nonexistent")
        .env("DOCKER_CONFIG", "/nonexistent")
        .env("OARLOCK_CACHE_DIR", target_dir().join("test-cache"));
    command.env("NO_PROXY", "127.0.0.1").stdin(Stdio::null());
    command
}

pub fn offline(arguments: &[&str]) -> Ran {
    run(binary().args(arguments))
}
