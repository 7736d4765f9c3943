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
use wasmtime::{Config, Engine, Strategy};

use crate::{memory_cap, memory_cap::Shortage, preview1};

/// The hidden command that runs [`main`].
pub const COMMAND: &str = "compile-stdin";
/// Its argument for [`Tier::Baseline`].
const BASELINE: &str = "baseline";
const CPU_TIME: Duration = Duration::from_secs(600);
/// The limit on wall-clock time. A suspended compiler never reaches [`CPU_TIME`], and must not
/// block all other compilations for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(3600);
/// Each thread holds the function that it compiles, so more would need more memory on a larger machine.
const MOST_THREADS: usize = 4;

/// The compiler failed for a reason that may have nothing to do with the module, so a retry may
/// succeed.
#[derive(Debug, thiserror::Error)]
pub enum Interrupted {
    /// The host may need less of the container's memory later.
    #[error("{0}")]
    ForMemory(String),
    #[error("{0}")]
    Otherwise(String),
}

/// Which of wasmtime's compilers makes the code. An engine runs the code of only one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Tier {
    /// Cranelift. One large function, such as that which parses a Pod's volumes in Rust, can cost it 500 MiB.
    Optimizing,
    /// Winch, whose code is slower. It needs memory only in proportion to the module.
    Baseline,
}

/// An engine that can compile.
pub(super) fn engine(tier: Tier) -> Result<Engine> {
    Ok(Engine::new(&config(tier))?)
}

/// The settings for an engine that only runs what [`engine`] has compiled. It has no compiler, since
/// setting one up would bring megabytes of the program's file into memory.
pub(super) fn config_for_calls(tier: Tier) -> Config {
    let mut config = config(tier);
    // The baseline engine is the exception. Without a compiler, an engine cannot run code in Winch's calling
    // convention.
    config.enable_compiler(tier == Tier::Baseline);
    config
}

/// The settings that the compiler and the engines that run its code must share.
///
/// If you add a setting of Cranelift's here, add it to `Runtime::engine_hash` too. Otherwise code that
/// was compiled without it is still taken from the cache.
fn config(tier: Tier) -> Config {
    let mut config = Config::new();
    if tier == Tier::Baseline {
        config.strategy(Strategy::Winch);
    }
    config
        .epoch_interruption(true)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        .native_unwind_info(false);
    config
}

/// Returns native code for a component, for a core module with wit-bindgen's type information, or for
/// a module from Go. It is optimised, unless the container lacks the memory for that.
pub(super) async fn compile(module: &[u8]) -> Result<Vec<u8>> {
    ensure!(!module.is_empty(), "it is empty");
    ensure!(
        module.starts_with(b"\0asm"),
        "it is not WebAssembly; give the .wasm file that the build made"
    );

    let memory_error = match compile_as(Tier::Optimizing, module).await {
        Err(error) if matches!(error.downcast_ref(), Some(Interrupted::ForMemory(_))) => error,
        ended => return ended,
    };
    let code = compile_as(Tier::Baseline, module)
        .await
        .map_err(|_| memory_error)?;
    tracing::warn!(
        "the memory limit is too low to optimise a plugin, so its calls will take longer"
    );
    Ok(code)
}

async fn compile_as(tier: Tier, module: &[u8]) -> Result<Vec<u8>> {
    // This link still works after the binary has been replaced on disk.
    let self_link = Path::new("/proc/self/exe");
    let program = if self_link.exists() {
        self_link.to_owned()
    } else {
        std::env::current_exe()?
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut child = Command::new(program)
        .arg(COMMAND)
        .args((tier == Tier::Baseline).then_some(BASELINE))
        .env("RAYON_NUM_THREADS", cores.min(MOST_THREADS).to_string())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| {
            Interrupted::Otherwise(format!("the compiler could not be started: {error}"))
        })?;

    let mut input = child.stdin.take().context("the compiler has no input")?;
    let feed = async move { input.write_all(module).await };
    // This future completes only if the compiler takes too much memory. Returning then drops the child, which kills
    // it.
    let shortage = memory_cap::shortage(child.id().context("the compiler has ended")?);
    let ended = async {
        tokio::join!(
            feed,
            tokio::time::timeout(LONGEST_WAIT, child.wait_with_output())
        )
    };
    let too_large = || {
        format!(
            "compiling it takes more than the {} MiB that the compiler may use",
            memory_cap::own_limit() >> 20
        )
    };
    let (_, output) = tokio::select! {
        ended = ended => ended,
        shortage = shortage => return Err(match shortage {
            Shortage::OwnLimit => anyhow!(too_large()),
            Shortage::Container(cgroup) => Interrupted::ForMemory(cgroup.advice(module.len())).into(),
        }),
    };
    let output = output.map_err(|_| {
        Interrupted::Otherwise("the compiler has not ended within an hour".into())
    })??;

    let stderr = text::clipped(&String::from_utf8_lossy(&output.stderr), 1024);
    match output.status.signal() {
        None if output.status.success() => Ok(output.stdout),
        None => bail!("{stderr}"),
        Some(signal) if signal == Signal::XCPU.as_raw() => bail!(
            "compiling it takes more than {} s of CPU time",
            CPU_TIME.as_secs()
        ),
        // Rust aborts when an allocation fails.
        Some(signal) if signal == Signal::ABORT.as_raw() => bail!("{} ({stderr})", too_large()),
        Some(signal) => {
            let message = format!(
                "the compiler was killed by signal {signal} and not by a limit of Oarlock's; if \
                 that goes on, the machine or the container is probably short of memory"
            );
            Err(Interrupted::Otherwise(message).into())
        }
    }
}

/// The entry point of the child process. It reads a module from standard input, and writes native code to
/// standard output.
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
    limit_this_process();

    let mut module = Vec::new();
    std::io::stdin().read_to_end(&mut module)?;
    let tier = match std::env::args().nth(2) {
        Some(word) if word == BASELINE => Tier::Baseline,
        _ => Tier::Optimizing,
    };
    let code = precompile(module, tier)?;
    Ok(std::io::stdout().write_all(&code)?)
}

fn limit_this_process() {
    // The soft limit on CPU time sends SIGXCPU, which the parent recognises. The hard limit kills.
    let seconds = CPU_TIME.as_secs();
    for (resource, soft, hard) in [
        (Resource::Cpu, seconds, seconds + 10),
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

fn precompile(mut module: Vec<u8>, tier: Tier) -> Result<Vec<u8>> {
    let explain = |error: String, otherwise: &str| match error.contains("unexpected end") {
        true => anyhow!("it is cut short; copy or build it again"),
        false => anyhow!("{otherwise}: {error}"),
    };
    let engine = engine(tier)?;

    let is_core_module = module.get(4..8) == Some(&[1, 0, 0, 0]);
    if is_core_module {
        // Validate first, since the component encoder trusts the lengths of sections.
        wasmtime::Module::validate(&engine, &module)
            .map_err(|error| explain(format!("{error:#}"), "it is not a valid module"))?;
        // Falling back to the baseline tier cannot help a Go module. Running its initialisation takes the most
        // memory, and that uses the baseline compiler in either tier.
        ensure!(
            tier == Tier::Optimizing || !preview1::is_from_go(&module)?,
            "it is from Go"
        );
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
