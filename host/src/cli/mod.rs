//! The command line: one file for each command, and what several of them share.
//!
//! A command parses its flags, calls the library crates, and prints. These modules are shared:
//!
//! - [`context`] has the global flags, and [`inputs`] has those of the offline commands.
//! - [`live`] reads a cluster with the user's credentials, to call a plugin on its objects.
//! - [`policy`] has the flags and the rehearsal of a policy. For a controller, [`take_over`] has a flag
//!   and [`preview`] the rehearsal.
//! - [`target`] changes a WasmController or WasmPolicy and waits for the host.
//! - [`grant`] widens a grant and its RBAC before a rollout, and narrows them after it.
//! - [`apply`], [`crd`], [`placement`] and [`prerequisites`] create and delete the other objects that
//!   a plugin needs.
//! - [`output`] prints, and [`remedy`] says what to do about a reason.

#[macro_use]
mod output;

mod apply;
mod audit;
mod check;
mod context;
mod crd;
mod diff;
mod grant;
mod inputs;
mod inspect;
mod live;
mod load;
mod new;
mod pack;
mod placement;
mod policy;
mod prerequisites;
mod preview;
mod prune;
mod push;
mod remedy;
mod render;
mod rights;
mod rollout;
mod run;
mod status;
mod take_over;
mod target;
mod test;
mod unload;
mod why;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use context::Global;
use oarlock_core::timers;
use oarlock_sandbox::compiler;

use crate::operator::telemetry::logs;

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

#[derive(Subcommand)]
enum Command {
    Run(run::Args),
    Load(load::Args),
    Unload(unload::Args),
    Diff(diff::Args),
    Rollout(rollout::Args),
    Status(status::Args),
    Why(why::Args),
    Prune(prune::Args),
    Audit(audit::Args),
    New(new::Args),
    Inspect(inspect::Args),
    Render(render::Args),
    Check(check::Args),
    Test(test::Args),
    Pack(pack::Args),
    Push(push::Args),
    /// Print Oarlock's CustomResourceDefinitions
    #[command(after_help = "Examples:\n  oarlock crds | kubectl apply --server-side -f -")]
    Crds(output::Output),
    /// Print a script that makes a shell complete these commands
    #[command(after_help = "Examples:\n  source <(oarlock completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// The result of a command. `Ok(true)` exits with 0. `Ok(false)` is a negative result, such as a
/// failed case, and exits with 1. An error exits with 2.
type Outcome = Result<bool>;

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

fn start(Cli { command, global }: Cli) -> Outcome {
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
    let outcome = runtime.block_on(dispatch(command, &global));
    // Do not wait for a plugin call that is still running on a blocking thread.
    runtime.shutdown_background();
    outcome
}

async fn dispatch(command: Command, global: &Global) -> Outcome {
    match command {
        Command::Run(args) => args.run(global).await,
        Command::Load(args) => args.run(global).await,
        Command::Unload(args) => args.run(global).await,
        Command::Diff(args) => args.run(global).await,
        Command::Rollout(args) => args.run(global).await,
        Command::Status(args) => args.run(global).await,
        Command::Why(args) => args.run(global).await,
        Command::Prune(args) => args.run(global).await,
        Command::Audit(args) => args.run(global).await,
        Command::New(args) => args.run(),
        Command::Inspect(args) => args.run(global).await,
        Command::Render(args) => args.run(global).await,
        Command::Check(args) => args.run(global).await,
        Command::Test(args) => args.run(global).await,
        Command::Pack(args) => args.run(global).await,
        Command::Push(args) => args.run(global).await,
        Command::Crds(output) => {
            output.objects(&oarlock_core::api::crds());
            Ok(true)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "oarlock", &mut script);
            say!("{}", String::from_utf8_lossy(&script));
            Ok(true)
        }
    }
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
