//! `oarlock run`: the host.

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
};
use tokio_util::sync::CancellationToken;

use super::{Global, Outcome};
use crate::{
    cluster::{Api, Cache, Election, Scope},
    controller::{Host, keep_policies, supervise},
    model::{Namespaces, text},
    sandbox::Runtime,
    source::{Registries, Sources},
    task,
    telemetry::{self, Gate, Readiness, logs},
    webhook::{self, Address},
};

/// How long the webhook goes on answering after it has reported itself unready.
const DRAIN: Duration = Duration::from_secs(3);

/// Run the host: serve every WasmController and WasmPolicy
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock run
  oarlock run --listen 0.0.0.0:8080 --webhook-listen 0.0.0.0:8443 --log-format json
  oarlock run --shard batch --plugin-dir /plugins")]
pub struct Args {
    /// The folder that file sources are relative to
    #[arg(long, env = "OARLOCK_PLUGIN_DIR", value_name = "DIR")]
    plugin_dir: Option<PathBuf>,
    /// Serve /healthz, /readyz and /metrics here [default: nowhere]
    #[arg(long, env = "OARLOCK_LISTEN", value_name = "ADDRESS", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Serve the admission webhook here [default: nowhere]
    #[arg(long, env = "OARLOCK_WEBHOOK_LISTEN", value_name = "ADDRESS", value_parser = address)]
    webhook_listen: Option<SocketAddr>,
    /// How the API server reaches the webhook [default: the Service oarlock-webhook]
    #[arg(long, env = "OARLOCK_WEBHOOK_URL", value_name = "URL", requires = "webhook_listen")]
    webhook_url: Option<String>,
    /// Serve the WasmControllers labelled oarlock.dev/shard=NAME [default: the unlabelled ones]
    #[arg(long, env = "OARLOCK_SHARD", value_name = "NAME", conflicts_with = "webhook_listen")]
    shard: Option<String>,
    /// Reconciles at once, for each controller
    #[arg(long, env = "OARLOCK_WORKERS", default_value = "16", value_name = "COUNT")]
    workers: NonZeroUsize,
    /// The form of log lines; RUST_LOG=oarlock=debug gives more of them
    #[arg(long, env = "OARLOCK_LOG_FORMAT", default_value = "text", value_name = "FORMAT")]
    pub log_format: logs::Format,
}

fn address(text: &str) -> Result<SocketAddr> {
    let text = if text.starts_with(':') {
        format!("0.0.0.0{text}")
    } else {
        text.replace("localhost:", "127.0.0.1:")
    };
    text.parse().ok().context("give an address and a port, such as 127.0.0.1:8080 or :8080")
}

async fn bind(address: Option<SocketAddr>, flag: &str) -> Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listener = TcpListener::bind(address).await.with_context(|| format!("{flag} {address}"))?;
    tracing::info!("{flag} is {}", listener.local_addr()?);
    Ok(Some(listener))
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        ensure!(
            self.shard.as_deref().is_none_or(text::is_label),
            "--shard must be lower-case letters, digits and dashes"
        );
        if let Some(folder) = &self.plugin_dir {
            ensure!(folder.is_dir(), "--plugin-dir {} is not a folder", folder.display());
        }
        let (stop, readiness) = (CancellationToken::new(), Readiness::default());
        let (mut terminate, mut interrupt, stopper) =
            (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?, stop.clone());
        tokio::spawn(async move {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            stopper.cancel();
        });

        let (address, api) = (Address::parse(self.webhook_url.as_deref())?, global.connect().await?);
        let controllers_listed = readiness.gate("the WasmControllers are not listed");
        let policies_loaded = readiness.gate("the policies are not loaded yet");
        let introduced = readiness.gate("the API server has not said who the host is");
        let hook = bind(self.webhook_listen, "--webhook-listen").await?;
        let hook = hook.map(|listener| (listener, readiness.gate("the webhook has no certificate yet")));
        let _probes = bind(self.listen, "--listen").await?.map(|listener| {
            let served = telemetry::serve(listener, readiness.clone());
            task::spawn("serves the probes", async move {
                task::exit(&format!("--listen has ended: {:?}", served.await))
            })
        });

        let mut election = Election::new(api.clone(), &global.host_namespace, self.shard.as_deref());
        let host = Arc::new(self.host(global, api.clone(), &election)?);
        let drained = CancellationToken::new();
        let _policies = task::spawn("keeps the policies", keep_policies(host.clone(), policies_loaded));
        let hook = hook.map(|(listener, has_certificate)| {
            let served = webhook::serve(host.clone(), listener, address, drained.clone(), has_certificate);
            task::spawn("serves the webhook", async move {
                if let Err(error) = served.await {
                    task::exit(&format!("the webhook has failed: {error:#}"));
                }
            })
        });
        let mut supervisor = task::spawn(
            "supervises the controllers",
            supervise(host.clone(), stop.clone(), controllers_listed),
        );

        let _stopping = tokio::select! {
        () = election.run(&readiness) => None,
        // Beside the rest, since the question may have to pass the host's own webhook.
        Err(error) = introduce(&api, &host, introduced) => return Err(error),
        stopping = async {
        stop.cancelled().await;
        let stopping = readiness.gate("the host is stopping");
        (&mut supervisor).await.ok();
        stopping
        } => Some(stopping),
        };
        election.resign().await;
        if let Some(hook) = hook {
            tokio::time::sleep(DRAIN).await;
            drained.cancel();
            tokio::time::timeout(DRAIN * 4, hook).await.ok();
        }
        tracing::info!("stopped");
        Ok(true)
    }

    fn host(self, global: &Global, api: Api, election: &Election) -> Result<Host> {
        let namespace = global.host_namespace.clone();
        let namespaces = Namespaces::listed(std::slice::from_ref(&namespace));
        let config_maps = Cache::signalling(
            &api,
            Scope { namespaces, metadata_only: true, ..Scope::all("v1", "ConfigMap") },
            || {},
        );
        let sources = global.sources(&api)?;
        // Whoever writes a WasmController must not borrow the credentials of whoever runs the host.
        let registries = Registries { use_docker_config: false, ..sources.registries.clone() };
        Ok(Host {
            api: api.fenced(election.fence.clone()),
            fence: election.fence.clone(),
            user: Default::default(),
            namespace,
            shard: self.shard,
            workers: self.workers.get(),
            runtime: Runtime::new(sources.cache.clone())?,
            sources: Sources {
                plugin_dir: self.plugin_dir,
                registries,
                config_maps: Some(config_maps),
                ..sources
            },
            leading: election.leading.subscribe(),
            policies: watch::Sender::new(None),
            refused_webhooks: watch::Sender::new(self.webhook_listen.map(|_| Default::default())),
        })
    }
}

/// Waits for the API server, and learns the name under which it knows the host.
async fn introduce(api: &Api, host: &Host, mut introduced: Gate) -> Result<()> {
    let mut attempt = 0u64;
    loop {
        match api.who_am_i().await {
            Ok(user) => {
                tracing::info!("Oarlock {} is running as {user}", env!("CARGO_PKG_VERSION"));
                host.user.get_or_init(|| user);
                introduced.set_ready(true);
                return Ok(());
            }
            Err(error) if error.code == 401 => {
                return Err(error).context("the API server refuses the host's credentials");
            }
            Err(error) if attempt.is_multiple_of(30) => tracing::warn!("waiting for the API server: {error}"),
            Err(_) => {}
        }
        attempt += 1;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}
