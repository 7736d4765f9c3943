//! The commands. Each parses its flags, calls the library crates, and prints.
//!
//! To add one, write a file with an `Args` and its `run`, and list it in [`Command`] and in [`Command::run`]. The doc
//! comments of `Args` are its help, from which `make manifests` writes its part of the manual's reference.

mod audit;
mod check;
mod completions;
mod crds;
mod diff;
mod grant;
mod inspect;
mod load;
mod new;
mod pack;
mod prune;
mod push;
mod render;
mod rollout;
mod run;
mod status;
mod test;
mod ui;
mod unload;
mod why;

use clap::Subcommand;

use super::{CommandResult, Global};

#[derive(Subcommand)]
pub enum Command {
    Run(run::Args),
    Load(load::Args),
    Unload(unload::Args),
    Grant(grant::Args),
    Diff(diff::Args),
    Rollout(rollout::Args),
    Status(status::Args),
    Why(why::Args),
    Ui(ui::Args),
    Prune(prune::Args),
    Audit(audit::Args),
    New(new::Args),
    Inspect(inspect::Args),
    Render(render::Args),
    Check(check::Args),
    Test(test::Args),
    Pack(pack::Args),
    Push(push::Args),
    Crds(crds::Args),
    Completions(completions::Args),
}

impl Command {
    pub async fn run(self, global: &Global) -> CommandResult {
        match self {
            Self::Run(args) => args.run(global).await,
            Self::Load(args) => args.run(global).await,
            Self::Unload(args) => args.run(global).await,
            Self::Grant(args) => args.run(global).await,
            Self::Diff(args) => args.run(global).await,
            Self::Rollout(args) => args.run(global).await,
            Self::Status(args) => args.run(global).await,
            Self::Why(args) => args.run(global).await,
            Self::Ui(args) => args.run(global).await,
            Self::Prune(args) => args.run(global).await,
            Self::Audit(args) => args.run(global).await,
            Self::New(args) => args.run(),
            Self::Inspect(args) => args.run(global).await,
            Self::Render(args) => args.run(global).await,
            Self::Check(args) => args.run(global).await,
            Self::Test(args) => args.run(global).await,
            Self::Pack(args) => args.run(global).await,
            Self::Push(args) => args.run(global).await,
            Self::Crds(args) => args.run(),
            Self::Completions(args) => args.run(),
        }
    }
}
