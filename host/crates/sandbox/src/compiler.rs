//! Compiles a module in a child process. A hostile module can make the compiler hang or exhaust
//! memory, and a separate process can be limited and killed.

use std::{
    io::{Read, Write},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use oarlock_core::model::text;
use rustix::process::{Resource, Rlimit, Signal, setrlimit};
use tokio::{io::AsyncWriteExt, process::Command};
use wasmtime::{Config, Engine};

use crate::{memory_cap, preview1};

/// The hidden command that runs [`main`].
pub const COMMAND: &str = "compile-stdin";
const CPU_TIME: Duration = Duration::from_secs(600);
/// The limit on wall-clock time. A suspended compiler never reaches [`CPU_TIME`], and must not
/// block all other compilations for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

/// The compiler failed for a reason that may have nothing to do with the module, so a retry may
/// succeed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Interrupted(String);

/// An engine that can compile.
pub(super) fn engine() -> Result<Engine> {
    Ok(Engine::new(&config())?)
}

/// The settings for an engine that only runs what [`engine`] has compiled. It has no compiler, since
/// setting one up would bring megabytes of the program's file into memory.
pub(super) fn config_for_calls() -> Config {
    let mut config = config();
    config.enable_compiler(false);
    config
}

/// The settings that the compiler and the engines that run its code must share.
///
/// If you add a setting of Cranelift's here, add it to `Runtime::engine_hash` too. Otherwise code that
/// was compiled without it is still taken from the cache.
fn config() -> Config {
    let mut config = Config::new();
    config
        .epoch_interruption(true)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    config
}

/// Returns native code for a component, for a core module with wit-bindgen's type information, or for
/// a module from Go.
pub(super) async fn compile(module: &[u8]) -> Result<Vec<u8>> {
    ensure!(!module.is_empty(), "it is empty");
    ensure!(
        module.starts_with(b"\0asm"),
        "it is not WebAssembly; give the .wasm file that the build made"
    );

    // This link still works after the binary has been replaced on disk.
    let self_link = Path::new("/proc/self/exe");
    let program = if self_link.exists() {
        self_link.to_owned()
    } else {
        std::env::current_exe()?
    };
    let memory = memory_cap::for_compiler();
    let mut child = Command::new(program)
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

    let stderr = text::clipped(&String::from_utf8_lossy(&output.stderr), 1024);
    match output.status.signal() {
        None if output.status.success() => Ok(output.stdout),
        None => bail!("{stderr}"),
        Some(signal) if signal == Signal::XCPU.as_raw() => bail!(
            "compiling it takes more than {} s of CPU time",
            CPU_TIME.as_secs()
        ),
        // Rust aborts when an allocation fails.
        Some(signal) if signal == Signal::ABORT.as_raw() => bail!(
            "compiling it takes more than the {} MiB that the compiler may use here; it gets up \
             to 4 GiB if the host's memory limit leaves that much ({stderr})",
            memory >> 20
        ),
        Some(signal) => {
            let message = format!(
                "the compiler was killed by signal {signal} and not by a limit of Oarlock's; if \
                 that goes on, the machine or the container is probably short of memory"
            );
            Err(Interrupted(message).into())
        }
    }
}

/// The entry point of the child process. It takes its memory limit as an argument, reads a module
/// from standard input, and writes native code to standard output.
pub fn main() -> ExitCode {
    match compile_stdin() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprint!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn compile_stdin() -> Result<()> {
    let memory = std::env::args()
        .nth(2)
        .context("it was given no memory limit")?
        .parse()?;
    limit_this_process(memory);

    let mut module = Vec::new();
    std::io::stdin().read_to_end(&mut module)?;
    let code = precompile(module)?;
    Ok(std::io::stdout().write_all(&code)?)
}

fn limit_this_process(memory: u64) {
    // The soft limit on CPU time sends SIGXCPU, which the parent recognises. The hard limit kills.
    let seconds = CPU_TIME.as_secs();
    for (resource, soft, hard) in [
        (Resource::Cpu, seconds, seconds + 10),
        (Resource::Data, memory, memory),
        (Resource::Core, 0, 0),
    ] {
        let limit = Rlimit {
            current: Some(soft),
            maximum: Some(hard),
        };
        // This fails only where the limit is lower already.
        setrlimit(resource, limit).ok();
    }

    // If the kernel still has to kill a process for memory, it should choose the compiler.
    std::fs::write("/proc/self/oom_score_adj", "1000").ok();
    // Compiling must not slow down the plugins that are running.
    rustix::process::nice(5).ok();
}

fn precompile(mut module: Vec<u8>) -> Result<Vec<u8>> {
    let explain = |error: String, otherwise: &str| match error.contains("unexpected end") {
        true => anyhow!("it is cut short; copy or build it again"),
        false => anyhow!("{otherwise}: {error}"),
    };
    let engine = engine()?;

    let is_core_module = module.get(4..8) == Some(&[1, 0, 0, 0]);
    if is_core_module {
        // Validate first, since the component encoder trusts the lengths of sections.
        wasmtime::Module::validate(&engine, &module)
            .map_err(|error| explain(format!("{error:#}"), "it is not a valid module"))?;
        module = match preview1::to_component(&module)? {
            Some(component) => component,
            None => {
                let mut encoder = wit_component::ComponentEncoder::default();
                let encoded = encoder
                    .module(&module)
                    .and_then(|encoder| encoder.validate(true).encode());
                let advice = "it is a core module that cannot be made a component; build it with \
                              wit-bindgen for wasm32-unknown-unknown, with Go's SDK and \
                              -buildmode=c-shared, or as a component";
                encoded.map_err(|error| explain(format!("{error:#}"), advice))?
            }
        };
    }

    engine
        .precompile_component(&module)
        .map_err(|error| explain(format!("{error:#}"), "it is not a valid component"))
}
