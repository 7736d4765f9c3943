//! A kube-rs operator for WebApp, as the benchmark's Rust contender. It caches only its own children,
//! without their managedFields, and applies only what differs from its cache.

#[path = "../workload.rs"]
mod workload;

use std::{
    fmt::Debug,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::Duration,
};

use futures::{Stream, StreamExt};
use k8s_openapi::{
    NamespaceResourceScope,
    api::{
        apps::v1::Deployment,
        core::v1::{ConfigMap, Service},
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{
        Controller, WatchStreamExt,
        controller::{Action, Config},
        predicates,
        reflector::{self, ObjectRef, Store},
        watcher,
    },
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "WebApp",
    namespaced,
    status = "Status",
    schema = "disabled"
)]
struct Spec {
    image: String,
    replicas: i32,
    port: i32,
    settings: std::collections::BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    ready_replicas: i32,
    conditions: Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition>,
}

trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}
impl<
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + Debug
        + Serialize
        + DeserializeOwned
        + Send
        + Sync
        + 'static,
> Kind for K
{
}

struct Context {
    client: Client,
    stores: (Store<ConfigMap>, Store<Deployment>, Store<Service>),
}

static RECONCILES: AtomicU64 = AtomicU64::new(0);

fn cached<K: Kind>(
    client: &Client,
    labels: &str,
) -> (Store<K>, impl Stream<Item = watcher::Result<K>> + use<K>) {
    let (store, writer) = reflector::store();
    let events = watcher(
        Api::<K>::all(client.clone()),
        watcher::Config::default().labels(labels),
    )
    .default_backoff();
    (
        store,
        events
            .modify(|object| object.meta_mut().managed_fields = None)
            .reflect(writer)
            .touched_objects(),
    )
}

async fn ensure<K: Kind>(
    context: &Context,
    store: &Store<K>,
    app: &WebApp,
    wanted: &Value,
) -> kube::Result<Arc<K>> {
    let (name, namespace) = (app.name_any(), app.namespace().unwrap_or_default());
    if let Some(live) = store
        .get(&ObjectRef::new(&name).within(&namespace))
        .filter(|live| workload::contains(&json!(**live), wanted))
    {
        return Ok(live);
    }
    let api = Api::<K>::namespaced(context.client.clone(), &namespace);
    api.patch(
        &name,
        &PatchParams::apply("webapp").force(),
        &Patch::Apply(wanted),
    )
    .await
    .map(Arc::new)
}

async fn reconcile(app: Arc<WebApp>, context: Arc<Context>) -> kube::Result<Action> {
    let ([settings, deployment, service], stores) =
        (workload::children(&json!(*app)), &context.stores);
    let (_, deployment, _) = tokio::try_join!(
        ensure(&context, &stores.0, &app, &settings),
        ensure(&context, &stores.1, &app, &deployment),
        ensure(&context, &stores.2, &app, &service)
    )?;
    let ready = deployment
        .status
        .as_ref()
        .and_then(|status| status.ready_replicas)
        .unwrap_or(0);
    if app.status.as_ref().is_none_or(|status| {
        (status.observed_generation, status.ready_replicas) != (app.metadata.generation, ready)
    }) {
        let (api, status) = (
            Api::<WebApp>::namespaced(context.client.clone(), &app.namespace().unwrap_or_default()),
            workload::status(&json!(*app), ready),
        );
        api.patch_status(
            &app.name_any(),
            &PatchParams::default(),
            &Patch::Merge(status),
        )
        .await?;
    }
    RECONCILES.fetch_add(1, Ordering::Relaxed);
    Ok(Action::await_change())
}

async fn serve_metrics(address: String) -> std::io::Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await?;
    loop {
        let (mut stream, _) = listener.accept().await?;
        if stream.read(&mut [0; 1024]).await? > 0 {
            stream
                .write_all(
                    format!(
                        "HTTP/1.0 200 OK\r\n\r\nreconciles_total {}\n",
                        RECONCILES.load(Ordering::Relaxed)
                    )
                    .as_bytes(),
                )
                .await?;
        }
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tokio::spawn(serve_metrics(
        std::env::args().next_back().unwrap_or_default(),
    ));
    let client = Client::try_default().await?;
    let (apps, app_events) = cached::<WebApp>(&client, "");
    let (maps, deployments, services) = (
        cached(&client, workload::LABEL),
        cached(&client, workload::LABEL),
        cached(&client, workload::LABEL),
    );
    let context = Arc::new(Context {
        client,
        stores: (maps.0, deployments.0, services.0),
    });
    // Without the wait, a restart would apply every child again.
    let patient = |app, context: Arc<Context>| async move {
        tokio::try_join!(
            context.stores.0.wait_until_ready(),
            context.stores.1.wait_until_ready(),
            context.stores.2.wait_until_ready()
        )
        .ok();
        reconcile(app, context).await
    };
    Controller::for_stream(
        app_events.predicate_filter(predicates::generation, Default::default()),
        apps,
    )
    .owns_stream(maps.1)
    .owns_stream(deployments.1)
    .owns_stream(services.1)
    .with_config(Config::default().concurrency(16))
    .run(
        patient,
        |_, _, _| Action::requeue(Duration::from_secs(1)),
        context,
    )
    .for_each(|_| async {})
    .await;
    Ok(())
}
