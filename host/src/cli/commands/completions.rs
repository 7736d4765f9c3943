//! `oarlock completions` prints a completion script for a shell.

use clap::CommandFactory;

use crate::cli::{Cli, CommandResult};

/// Print a script that makes a shell complete these commands
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  source <(oarlock completions bash)")]
pub struct Args {
    /// The shell
    shell: clap_complete::Shell,
}

impl Args {
    pub fn run(self) -> CommandResult {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "oarlock", &mut script);
        say!("{}", String::from_utf8_lossy(&script));
        Ok(true)
    }
}
