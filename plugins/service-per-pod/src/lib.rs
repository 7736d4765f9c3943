//! Gives each Pod of an annotated StatefulSet its own Service, of the same name as the Pod.
//!
//! When the annotation is removed, the StatefulSet is no longer selected, and the host deletes the
//! Services. So the plugin needs no finalizer.

use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Service};
use oarlock_sdk::{Error, Reconcile, Request, Response, Result, Value, json, plugin};

/// Its value lists the ports, each as PORT or PORT:TARGET, as in "80:8080, 9090".
const PORTS: &str = "examples.oarlock.dev/service-per-pod";

plugin!(ServicePerPod {
    decorates: StatefulSet { annotated: [PORTS] },
    children: [Service],
});

impl Reconcile for ServicePerPod {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let set = request.parent();
        let annotation = set
            .metadata
            .annotations
            .as_ref()
            .and_then(|all| all.get(PORTS));
        let entries = annotation.map_or("", String::as_str).split(',');
        let ports = entries.map(parse_port).collect::<Result<Vec<_>>>()?;

        let spec = set.spec.clone().unwrap_or_default();
        let first = spec.ordinals.and_then(|it| it.start).unwrap_or(0);
        for ordinal in first..first + spec.replicas.unwrap_or(1) {
            let pod = format!("{}-{ordinal}", request.name());
            response.add(json!({
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": pod},
                "spec": {
                    // Kubernetes puts this label on each Pod of a StatefulSet.
                    "selector": {"statefulset.kubernetes.io/pod-name": pod},
                    "ports": ports,
                },
            }));
        }
        Ok(())
    }
}

fn parse_port(entry: &str) -> Result<Value> {
    let (port, target) = entry.split_once(':').unwrap_or((entry, entry));
    let number = |text: &str| {
        text.trim().parse::<std::num::NonZeroU16>().map_err(|_| {
            let message = format!("{entry:?} in the annotation {PORTS} is not PORT or PORT:TARGET");
            Error::stalled("InvalidPorts", message)
        })
    };
    let port = number(port)?;
    Ok(json!({"name": format!("port-{port}"), "port": port, "targetPort": number(target)?}))
}
