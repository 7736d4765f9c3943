//! Compiles a module in a child process. A hostile module can make the compiler hang or eat memory,
//! and a process can be killed.

use std::{
    io::{Read, Write},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use oarlock_core::model::text;
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use tokio::{io::AsyncWriteExt, process::Command};
use wasmtime::{Config, Engine};

use crate::memory_cap;

/// The hidden command that runs [`main`].
pub const COMMAND: &str = "compile-stdin";
const CPU_TIME: Duration = Duration::from_secs(600);
/// A compiler that has been stopped uses no CPU time, and must not keep all others waiting for good.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// The compiler ended for a reason that need not be the module's, so another try may succeed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Interrupted(String);

pub(super) fn engine() -> Result<Engine> {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    Ok(Engine::new(&config)?)
}

/// Native code for a component, or for a core module with wit-bindgen's type information.
pub(super) async fn compile(module: &[u8]) -> Result<Vec<u8>> {
    ensure!(!module.is_empty(), "it is empty");
    ensure!(
        module.starts_with(b"\0asm"),
        "it is not WebAssembly; give the .wasm file that the build made"
    );
    // This link still works after the binary has been replaced on disk.
    let own = Some(PathBuf::from("/proc/self/exe")).filter(|link| Path::exists(link));
    let memory = memory_cap::for_compiler();
    let mut child = Command::new(own.map_or_else(std::env::current_exe, Ok)?)
        .args([COMMAND, &memory.to_string()])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| Interrupted(format!("the compiler could not be started: {error}")))?;
    let mut input = child.stdin.take().context("the compiler has no input")?;
    let feed = async move { input.write_all(module).await };
    let (_, output) = tokio::join!(
        feed,
        tokio::time::timeout(LONGEST_WAIT, child.wait_with_output())
    );
    let output =
        output.map_err(|_| Interrupted("the compiler has not ended within an hour".into()))??;
    let last_words = text::clipped(&String::from_utf8_lossy(&output.stderr), 1024);
    match output.status.signal() {
None if output.status.success() => Ok(output.stdout),
None => bail!("{last_words}"),
Some(signal) if signal == Signal::XCPU.as_raw() => bail!("compiling it takes more than {} s of CPU time", CPU_TIME.as_secs()),
// Rust aborts when an allocation fails.
Some(signal) if signal == Signal::ABORT.as_raw() => bail!(
"compiling it takes more than the {} MiB that the compiler may use here; it gets up to 4 GiB if the \
         host's memory limit leaves that much ({last_words})",
memory >> 20
),
Some(signal) => Err(Interrupted(format!(
"the compiler was killed by signal {signal} and not by a limit of Oarlock's; if that goes on, the \
         machine or the container is probably short of memory"
)).into()),
}
}

/// The child process: its memory limit as an argument, a module on standard input, and native code on
/// standard output.
pub fn main() -> ExitCode {
    let run = || -> Result<()> {
        let memory = std::env::args()
            .nth(2)
            .context("it was given no memory limit")?
            .parse()?;
        // The first limit on CPU time sends a signal of its own. The second kills.
        let seconds = CPU_TIME.as_secs();
        for (resource, first, last) in [
            (Resource::Cpu, seconds, seconds + 10),
            (Resource::Data, memory, memory),
            (Resource::Core, 0, 0),
        ] {
            // This fails only where the limit is lower already.
            setrlimit(
                resource,
                Rlimit {
                    current: Some(first),
                    maximum: Some(last),
                },
            )
            .ok();
        }
        // Should the kernel have to kill something for memory all the same, let it be the compiler.
        std::fs::write("/proc/self/oom_score_adj", "1000").ok();
        // Compiling must not slow down the plugins that serve.
        rustix::process::nice(5).ok();
        let mut module = Vec::new();
        std::io::stdin().read_to_end(&mut module)?;
        Ok(std::io::stdout().write_all(&precompile(module)?)?)
    };
    run().map_or_else(
        |error| {
            eprint!("{error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn precompile(mut module: Vec<u8>) -> Result<Vec<u8>> {
    let explain = |error: String, otherwise: &str| match error.contains("unexpected end") {
        true => anyhow!("it is cut short; copy or build it again"),
        false => anyhow!("{otherwise}: {error}"),
    };
    let engine = engine()?;
    if module.get(4..8) == Some(&[1, 0, 0, 0]) {
        // The encoder trusts the lengths of sections.
        wasmtime::Module::validate(&engine, &module)
            .map_err(|error| explain(format!("{error:#}"), "it is not a valid module"))?;
        let mut encoder = wit_component::ComponentEncoder::default();
        module = encoder.module(&module).and_then(|encoder| encoder.validate(true).encode()).map_err(|error| {
            let advice = "it is a core module that cannot be made a component; build it with wit-bindgen for \
                          wasm32-unknown-unknown, or as a component";
            explain(format!("{error:#}"), advice)
        })?;
    }
    engine
        .precompile_component(&module)
        .map_err(|error| explain(format!("{error:#}"), "it is not a valid component"))
}
