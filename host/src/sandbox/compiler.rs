//! Compiles a module in a child process. A hostile module can make the compiler hang or eat memory,
//! and a process can be killed.

use std::{
    io::{Read, Write},
    path::{Path, PathBuf},
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Resource, Rlimit, setrlimit};
use tokio::{io::AsyncWriteExt, process::Command};
use wasmtime::{Config, Engine};

use crate::model::text;

/// The hidden command that runs [`main`].
pub const COMMAND: &str = "compile-stdin";
const CPU_TIME: Duration = Duration::from_secs(600);
const MEMORY: u64 = 4 << 30;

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
    ensure!(module.starts_with(b"\0asm"), "it is not WebAssembly; give the .wasm file that the build made");
    // This link still works after the binary has been replaced on disk.
    let own = Some(PathBuf::from("/proc/self/exe")).filter(|link| Path::exists(link));
    let mut child = Command::new(own.map_or_else(std::env::current_exe, Ok)?)
        .arg(COMMAND)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .context("the compiler could not be started")?;
    let mut input = child.stdin.take().context("the compiler has no input")?;
    let feed = async move { input.write_all(module).await };
    let (_, output) = tokio::join!(feed, tokio::time::timeout(CPU_TIME, child.wait_with_output()));
    let over_limit =
        || anyhow!("compiling it takes more than {} s or {} GiB", CPU_TIME.as_secs(), MEMORY >> 30);
    let output = output.map_err(|_| over_limit())??;
    match output.status.code() {
        Some(0) => Ok(output.stdout),
        Some(_) => bail!("{}", text::clipped(&String::from_utf8_lossy(&output.stderr), 1024)),
        None => Err(over_limit()),
    }
}

/// The child process: a module on standard input, native code on standard output.
pub fn main() -> ExitCode {
    let run = || -> Result<()> {
        for (resource, limit) in
            [(Resource::Cpu, CPU_TIME.as_secs()), (Resource::Data, MEMORY), (Resource::Core, 0)]
        {
            // This fails only where the limit is lower already.
            setrlimit(resource, Rlimit { current: Some(limit), maximum: Some(limit) }).ok();
        }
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
