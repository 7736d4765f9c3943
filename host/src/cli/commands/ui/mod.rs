//! `oarlock ui` serves a read-only web view. The [`server`] answers the browser, [`views`] reads the data with the code of
//! `status`, `why`, `rollout diff` and `audit`, and the folder `assets` has the page that draws it.

mod fleet;
mod memo;
mod server;
mod views;

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, ensure};
use oarlock_core::model::text;
use tokio::net::TcpListener;

use self::views::Views;
use crate::cli::{CommandResult, Global};

/// Serve a read-only web view of the controllers, the policies and their rollouts, with your credentials
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock ui
  oarlock ui -n payments --listen 127.0.0.1:0")]
pub struct Args {
    /// A loopback address; port 0 takes any free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:7700")]
    listen: SocketAddr,
    /// Show the controllers that are delegated to this namespace, with rights there alone
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        ensure!(
            self.listen.ip().is_loopback(),
            "--listen must be a loopback address, since whoever reaches the view reads with your credentials"
        );
        ensure!(
            self.namespace.as_deref().is_none_or(text::is_label),
            "--namespace is not the name of a namespace"
        );
        let listener = TcpListener::bind(self.listen).await;
        let listener = listener.with_context(|| {
            format!(
                "{} cannot be used; choose another with --listen",
                self.listen
            )
        })?;
        let address = listener.local_addr()?;
        say!("The web view is at http://{address}/ until you press Ctrl-C.");
        let views = Arc::new(Views::new(global.clone(), self.namespace));
        axum::serve(listener, server::routes(views, address)).await?;
        Ok(true)
    }
}
