//! `oarlock run` turns its flags into options for the host, and runs it until a signal arrives.

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    num::NonZeroUsize,
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use oarlock_core::model::text;
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

use crate::{
    cli::{CommandResult, Global},
    operator::{manager, manager::HostOptions, telemetry::logs, webhook::Address},
};

/// Run the host, the operator that runs every WasmController and WasmPolicy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock run
  oarlock run --listen :8080 --webhook-listen :8443 --log-format json
  oarlock run --shard batch --plugin-dir /plugins")]
pub struct Args {
    /// The folder that file sources are relative to
    #[arg(long, env = "OARLOCK_PLUGIN_DIR", value_name = "DIR")]
    plugin_dir: Option<PathBuf>,
    /// Serve /healthz, /readyz and /metrics on this address; :PORT means every IPv4 and IPv6 address [default: off]
    #[arg(long, env = "OARLOCK_LISTEN", value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Serve the admission and conversion webhooks on this address [default: off]
    #[arg(long, env = "OARLOCK_WEBHOOK_LISTEN", value_name = "ADDRESS", value_parser = address)]
    webhook_listen: Option<SocketAddr>,
    /// How the API server reaches the webhook [default: the Service oarlock-webhook]
    #[arg(
        long,
        env = "OARLOCK_WEBHOOK_URL",
        value_name = "URL",
        requires = "webhook_listen"
    )]
    webhook_url: Option<String>,
    /// Run the WasmControllers labelled oarlock.dev/shard=NAME [default: those without that label]
    #[arg(
        long,
        env = "OARLOCK_SHARD",
        value_name = "NAME",
        conflicts_with = "webhook_listen"
    )]
    shard: Option<String>,
    /// The number of concurrent reconciles for each controller
    #[arg(
        long,
        env = "OARLOCK_WORKERS",
        default_value = "16",
        value_name = "COUNT"
    )]
    workers: NonZeroUsize,
    /// Store compiled plugins in the cluster, and use those that other hosts have stored; the chart turns this on
    #[arg(long, env = "OARLOCK_SHARE_CODE")]
    share_code: bool,
    /// The form of log lines; RUST_LOG=oarlock=debug logs more
    #[arg(
        long,
        env = "OARLOCK_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT"
    )]
    pub log_format: logs::Format,
}

/// Parses a listen address, also accepting `:PORT` and `localhost:PORT`.
fn address(text: &str) -> Result<SocketAddr> {
    let text = if text.starts_with(':') {
        format!("[::]{text}")
    } else {
        text.replace("localhost:", "127.0.0.1:")
    };
    text.parse()
        .ok()
        .context("give an address and a port, such as 127.0.0.1:8080 or :8080")
}

async fn bind(address: Option<SocketAddr>, flag: &str) -> Result<Option<TcpListener>> {
    let Some(address) = address else {
        return Ok(None);
    };
    let listener = match address.ip() == Ipv6Addr::UNSPECIFIED {
        true => listen_everywhere(address.port()).await,
        false => TcpListener::bind(address).await,
    };
    let listener = listener.with_context(|| format!("{flag} {address}"))?;
    tracing::info!("{flag} is {}", listener.local_addr()?);
    Ok(Some(listener))
}

/// Listens on IPv6 and IPv4, or on IPv4 alone if the kernel has no IPv6.
async fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    let Ok(socket) = TcpSocket::new_v6() else {
        return TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)).await;
    };
    rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    socket.set_reuseaddr(true)?;
    socket.bind((Ipv6Addr::UNSPECIFIED, port).into())?;
    socket.listen(1024)
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        ensure!(
            self.shard.as_deref().is_none_or(text::is_label),
            "--shard must be lower-case letters, digits and dashes"
        );
        if let Some(folder) = &self.plugin_dir {
            ensure!(
                folder.is_dir(),
                "--plugin-dir {} is not a folder",
                folder.display()
            );
        }

        let stop = stop_on_signal()?;
        let webhook_address = Address::parse(self.webhook_url.as_deref())?;
        let options = HostOptions {
            api: global.connect_as_host().await?.0,
            namespace: global.host_namespace.clone(),
            shard: self.shard,
            workers: self.workers.get(),
            plugin_dir: self.plugin_dir,
            registries: global.registries()?,
            cache: global.cache(),
            shares_code: self.share_code,
            webhook: bind(self.webhook_listen, "--webhook-listen")
                .await?
                .map(|listener| (listener, webhook_address)),
            probes: bind(self.listen, "--listen").await?,
        };
        manager::run(options, stop).await?;
        Ok(true)
    }
}

/// A token that SIGTERM or SIGINT cancels.
fn stop_on_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let cancel = stop.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        cancel.cancel();
    });
    Ok(stop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bare_port_is_reached_by_every_address_family_that_the_machine_has() {
        let listener = bind(address(":0").ok(), "--listen").await.unwrap().unwrap();
        let port = listener.local_addr().unwrap().port();
        std::net::TcpStream::connect(("127.0.0.1", port)).unwrap();
        let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
        assert_eq!(
            std::net::TcpStream::connect(("::1", port)).is_ok(),
            has_ipv6
        );
    }
}
