//! The command line. [`commands`] has a file or a folder for each command, and the other modules are what several
//! commands share:
//!
//! - [`context`] has the global flags, and [`flags`] has others.
//! - [`target`] finds and changes a WasmController or WasmPolicy, and [`follow`] waits for the host to act on it.
//! - [`install`] creates and deletes the other objects that a plugin needs.
//! - [`ancestry`] goes from any object up to its parent, and [`server_preview`] has the host rehearse a plugin.
//! - [`remedy`] says what to do about a reason.

mod ancestry;
mod commands;
mod context;
mod flags;
mod follow;
mod install;
mod remedy;
mod server_preview;
mod target;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser};
use commands::Command;
use context::Global;
use oarlock_core::timers;
use oarlock_sandbox::compiler;

use crate::{operator::telemetry::logs, output};

const ABOUT: &str = "\
PLUGIN is a .wasm file or oci://REFERENCE. NAME is controller/x, policy/x, or x if that is unambiguous.
Exit status: 0 success, 1 a negative result (a difference, denial, failed case or held rollout), 2 could not run.

Examples:
  oarlock run                          Start the host
  oarlock load webapp.wasm             Install a plugin, or swap it
  oarlock status                       See how everything is doing
  oarlock new greeter                  Start writing one";

/// Runs Kubernetes reconcile and policy logic as sandboxed WebAssembly plugins.
#[derive(Parser)]
#[command(name = "oarlock", version, after_help = ABOUT)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

/// The result of a command. `Ok(true)` exits with 0. `Ok(false)` is a negative result, such as a
/// failed case, and exits with 1. An error exits with 2.
type CommandResult = Result<bool>;

pub fn main() -> ExitCode {
    // Plugins are compiled in a child process, which is this binary with a hidden command.
    if std::env::args_os()
        .nth(1)
        .is_some_and(|command| command == compiler::COMMAND)
    {
        return compiler::main();
    }
    match start(parse()) {
        Ok(positive) => ExitCode::from(u8::from(!positive)),
        Err(error) => {
            output::error(&error);
            ExitCode::from(2)
        }
    }
}

/// kubectl runs a link named `kubectl-oarlock` as its plugin, and the usage should then say so.
fn parse() -> Cli {
    let mut command = Cli::command();
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    if program
        .file_stem()
        .is_some_and(|name| name == "kubectl-oarlock")
    {
        command = command.bin_name("kubectl oarlock");
    }
    Cli::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit())
}

fn start(Cli { command, global }: Cli) -> CommandResult {
    if let Ok(entries) = std::env::var(timers::VARIABLE) {
        timers::override_with(&entries)?;
    }
    #[allow(
        deprecated,
        reason = "the other provider needs a C++ toolchain and minutes to build"
    )]
    rustls::crypto::ring::default_provider()
        .install_default()
        .ok();
    let _flush = match &command {
        Command::Run(args) => logs::start(args.log_format, "info", true)?,
        _ => logs::start(logs::Format::Text, "warn", false)?,
    };

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(command.run(&global));
    // Do not wait for a plugin call that is still running on a blocking thread.
    runtime.shutdown_background();
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_examples_and_every_flag_has_help() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            assert!(
                command
                    .get_after_help()
                    .is_some_and(|help| help.to_string().contains("Examples:")),
                "{command}"
            );
            assert!(
                command
                    .get_arguments()
                    .all(|argument| argument.get_help().is_some()),
                "{command}"
            );
        }
    }
}
