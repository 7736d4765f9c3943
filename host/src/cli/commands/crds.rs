//! `oarlock crds` prints Oarlock's own CRDs.

use crate::{cli::CommandResult, output::Output};

/// Print Oarlock's CustomResourceDefinitions
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  oarlock crds | kubectl apply --server-side -f -")]
pub struct Args {
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self) -> CommandResult {
        self.output.objects(&oarlock_core::api::crds());
        Ok(true)
    }
}
