//! Starts the host's tasks, owns them while it runs, and stops them in order.
//!
//! If a task ends without being asked to, the process exits with an error. The same happens after a
//! panic in any task that these have spawned; see [`oarlock_kube::task`].

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use oarlock_core::model::Namespaces;
use oarlock_kube::{Api, Cache, Election, LeaseState, Scope};
use oarlock_modules::{Registries, SharedCode, Sources};
use oarlock_sandbox::Runtime;
use tokio::{
    net::TcpListener,
    sync::{Semaphore, watch},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use super::{
    HostContext,
    context::WebhookState,
    controller, copies, fitness, policy, telemetry,
    telemetry::{Readiness, ReadinessGate, Series},
    webhook,
};

/// How many packs are loaded at once.
const CONCURRENT_LOADS: usize = 4;

/// What a host is started with. `oarlock run` builds it from its flags.
pub struct HostOptions {
    pub api: Api,
    pub namespace: String,
    pub shard: Option<String>,
    pub workers: usize,
    pub plugin_dir: Option<PathBuf>,
    pub registries: Registries,
    pub cache: oarlock_disk::DiskCache,
    pub shares_code: bool,
    /// For /healthz, /readyz and /metrics.
    pub probes: Option<TcpListener>,
    pub webhook: Option<(TcpListener, webhook::Address)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum HostPart {
    Probes,
    /// Asks the API server for the host's user name. This is the only task that may end by itself.
    WhoAmI,
    Policies,
    Controllers,
    Copies,
    Fitness,
    Webhook,
}

#[derive(Default)]
struct Tasks(JoinSet<(HostPart, Result<()>)>);

impl Tasks {
    fn spawn(&mut self, task: HostPart, work: impl Future<Output = Result<()>> + Send + 'static) {
        self.0.spawn(async move { (task, work.await) });
    }

    /// Waits for the `expected` task to end after `asked` is cancelled. Fails if any task ends
    /// early.
    async fn wait_for(&mut self, expected: HostPart, asked: &CancellationToken) -> Result<()> {
        while let Some(ended) = self.0.join_next().await {
            let (task, result) = ended.context("a task of the host has panicked")?;
            result?;
            if task == expected && asked.is_cancelled() {
                return Ok(());
            }
            if task != HostPart::WhoAmI {
                return Err(anyhow!("the host's task {task:?} has ended unasked"));
            }
        }
        Ok(())
    }
}

/// Serves until `stop` is cancelled.
pub async fn run(mut options: HostOptions, stop: CancellationToken) -> Result<()> {
    let api = options.api.clone().observed_by(Series::of_host());
    let mut election = Election::new(api.clone(), &options.namespace, options.shard.as_deref());
    let host = Arc::new(host_context(&options, &api, &election)?);
    let readiness = Readiness::default();
    let draining = CancellationToken::new();
    let serves_webhook = options.webhook.is_some();

    let mut tasks = Tasks::default();
    let knows_user = readiness.gate("the API server has not said who the host is");
    // The other tasks do not wait for this one, since its request may have to go through the host's
    // own webhook.
    tasks.spawn(HostPart::WhoAmI, learn_user(api, host.clone(), knows_user));
    let policies = policy::supervise(
        host.clone(),
        host.lacks.reporter("the list of policies".into()),
    );
    tasks.spawn(HostPart::Policies, async move {
        policies.await;
        Ok(())
    });
    let controllers = controller::supervise(
        host.clone(),
        stop.clone(),
        readiness.gate("the WasmControllers are not listed"),
        host.lacks.reporter("the list of controllers".into()),
    );
    tasks.spawn(HostPart::Controllers, async move {
        controllers.await;
        Ok(())
    });
    let fitness = fitness::judge(
        host.lacks.clone(),
        &election,
        readiness.gate("the plugins are not loaded yet"),
    );
    tasks.spawn(HostPart::Fitness, async move {
        fitness.await;
        Ok(())
    });
    let copies = copies::keep(host.clone());
    tasks.spawn(HostPart::Copies, async move {
        copies.await;
        Ok(())
    });
    if let Some((listener, address)) = options.webhook.take() {
        let has_certificate = readiness.gate("the webhook has no certificate yet");
        tasks.spawn(
            HostPart::Webhook,
            webhook::serve(host, listener, address, draining.clone(), has_certificate),
        );
    }

    let mut has_lease = readiness.gate("the lease can be neither held nor read");
    // The probes start last. Otherwise /readyz could succeed before all the gates exist.
    if let Some(listener) = options.probes.take() {
        let served = telemetry::serve(listener, readiness.clone());
        tasks.spawn(HostPart::Probes, async move {
            served.await.context("--listen has failed")
        });
    }

    let report_lease = |state| {
        telemetry::set_leader(state == LeaseState::Leading);
        has_lease.set_ready(state != LeaseState::Unreachable);
    };
    let report_stopping = async {
        stop.cancelled().await;
        // This adds a gate that is never opened, so /readyz fails from here on.
        readiness.gate("the host is stopping");
        std::future::pending().await
    };
    // The lease is held until the controllers have finished their last writes.
    let result = tokio::select! {
        biased;
        never = report_stopping => never,
        () = election.run(report_lease) => Err(anyhow!("the election has ended unasked")),
        ended = tasks.wait_for(HostPart::Controllers, &stop) => ended,
    };
    // After a failure, writes may still be under way, so the lease is left to expire.
    result?;
    election.resign().await;

    if serves_webhook {
        draining.cancel();
        let ended = tasks.wait_for(HostPart::Webhook, &draining);
        tokio::time::timeout(webhook::LONGEST_STOP, ended)
            .await
            .unwrap_or(Ok(()))?;
    }
    tracing::info!("stopped");
    Ok(())
}

fn host_context(options: &HostOptions, api: &Api, election: &Election) -> Result<HostContext> {
    let namespaces = Namespaces::listed(std::slice::from_ref(&options.namespace));
    let module_config_maps = Scope {
        namespaces,
        metadata_only: true,
        ..Scope::all("v1", "ConfigMap")
    };
    let sources = Sources {
        api: api.clone(),
        namespace: options.namespace.clone(),
        plugin_dir: options.plugin_dir.clone(),
        team_api: None,
        // Whoever writes a WasmController must not borrow the credentials of whoever runs the host.
        registries: Registries {
            use_docker_config: false,
            ..options.registries.clone()
        },
        cache: options.cache.clone(),
        config_maps: Some(Cache::signalling(api, module_config_maps, || {})),
    };
    let runtime = Runtime::new(options.cache.clone())?;
    let shared_code = SharedCode::new(
        sources.clone(),
        runtime.engine_hash(),
        oarlock_sandbox::container_limit().unwrap_or(0),
    );
    Ok(HostContext {
        api: api.fenced(election.fence.clone()),
        fence: election.fence.clone(),
        user: Default::default(),
        namespace: options.namespace.clone(),
        shard: options.shard.clone(),
        workers: options.workers,
        runtime: Arc::new(runtime),
        sources,
        shared_code: options.shares_code.then(|| Arc::new(shared_code)),
        module_permits: Semaphore::new(CONCURRENT_LOADS),
        preview_permits: Semaphore::new(1),
        lacks: Default::default(),
        leading: election.leading.subscribe(),
        policies: watch::Sender::new(None),
        webhook: watch::Sender::new(match options.webhook {
            Some(_) => WebhookState::Starting,
            None => WebhookState::Off,
        }),
        registrations: watch::Sender::new(options.webhook.as_ref().map(|_| Default::default())),
    })
}

/// Waits for the API server, and learns the name under which it knows the host.
async fn learn_user(api: Api, host: Arc<HostContext>, mut knows_user: ReadinessGate) -> Result<()> {
    let mut attempt = 0u64;
    loop {
        match api.who_am_i().await {
            Ok(user) => {
                tracing::info!("Oarlock {} is running as {user}", env!("CARGO_PKG_VERSION"));
                host.user.get_or_init(|| user);
                knows_user.set_ready(true);
                return Ok(());
            }
            Err(error) if error.code == 401 => {
                return Err(error).context("the API server refuses the host's credentials");
            }
            Err(error) if attempt.is_multiple_of(30) => {
                tracing::warn!("waiting for the API server: {error}")
            }
            Err(_) => {}
        }
        attempt += 1;
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_panics_or_ends_unasked_is_an_error() {
        let stop = CancellationToken::new();
        let mut tasks = Tasks::default();
        tasks.spawn(HostPart::WhoAmI, async { Ok(()) });
        tasks.spawn(HostPart::Controllers, async { Ok(()) });
        let error = tasks
            .wait_for(HostPart::Controllers, &stop)
            .await
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "the host's task Controllers has ended unasked"
        );

        stop.cancel();
        tasks.spawn(HostPart::Policies, async { panic!("on purpose") });
        let error = tasks
            .wait_for(HostPart::Controllers, &stop)
            .await
            .unwrap_err();
        assert_eq!(error.to_string(), "a task of the host has panicked");

        tasks.spawn(HostPart::Controllers, async { Ok(()) });
        tasks.wait_for(HostPart::Controllers, &stop).await.unwrap();
    }
}
