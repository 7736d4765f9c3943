//! Charts that ask what the cluster serves, while the answer is unknown or is their own doing.

use crate::support::*;

const CLAIM: &str = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata: {name: metrics}\n\
                     spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";

fn load_chart(world: &World, template: &str) {
    world.scratch.write(
        "small/Chart.yaml",
        "{apiVersion: v2, name: shop, version: 1.0.0}",
    );
    world.scratch.write("small/templates/all.yaml", template);
    world
        .oarlock(&["load", &pack(&world.scratch.path("small")), "--yes"])
        .ok();
    world.apply(shop("main", json!({})));
}

#[test]
fn an_api_that_is_down_is_not_absent_even_after_a_restart() {
    let (world, _kubelet, host) = running_world();
    let mut served = crd("Widget", "Namespaced", false);
    served["metadata"]["name"] = "widgets.metrics.example".into();
    served["spec"]["group"] = "metrics.example".into();
    world.apply(served);
    let listed = || world.call("GET", "/apis/metrics.example/v1/widgets", None);
    until("it is served", listed);

    let map = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: metrics}";
    load_chart(
        &world,
        &format!(
            "{{{{ if .Capabilities.APIVersions.Has \"metrics.example/v1/Widget\" }}}}\n{CLAIM}\n---\n{map}\n{{{{ end }}}}"
        ),
    );
    world.wait_there("ConfigMap", "shop/metrics");
    world.wait_there("PersistentVolumeClaim", "shop/metrics");
    host.settle(1);

    // The API is handed to a server that does not exist.
    let spec =
        json!({"insecureSkipTLSVerify": true, "service": {"namespace": "shop", "name": "absent"}});
    let labels = json!({"kube-aggregator.kubernetes.io/automanaged": null});
    world.patch(
        "APIService",
        "v1.metrics.example",
        json!({"metadata": {"labels": labels}, "spec": spec}),
    );
    eventually("it is down", || {
        listed().is_err()
            && !world
                .kubectl(&["api-resources"])
                .out
                .contains("metrics.example")
    });

    let audit = world.audit();
    let host = world.restart(host);
    world.reconcile_all(&host, "Shop");
    assert_eq!(brief(&audit.writes()), NONE);

    // A host that has never seen the API up does not know its kinds.
    drop(host);
    world.delete("ConfigMap", "oarlock-system/oarlock-apis");
    world.forget_leader();
    let _host = world.host();
    world.unready(
        "Shop",
        "shop/main",
        "ReadFailed",
        "metrics.example/v1 is down",
    );
    assert!(
        world.keeps("ConfigMap", "shop/metrics")
            && world.keeps("PersistentVolumeClaim", "shop/metrics")
    );
}

#[test]
fn a_crd_that_is_rendered_only_while_its_api_is_missing_stays() {
    let (world, _kubelet, host) = running_world();
    let crd = crd("Widget", "Namespaced", false);
    let mut template = crd.clone();
    template["metadata"]["name"] = "widgets.own.example".into();
    template["spec"]["group"] = "own.example".into();
    let marker =
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: marker}, data: {key: \"{{ $has }}\"}}";
    let has = "{{ $has := .Capabilities.APIVersions.Has \"own.example/v1\" }}";
    load_chart(
        &world,
        &format!("{has}\n{marker}\n---\n{{{{ if not $has }}}}\n{template:#}\n{{{{ end }}}}"),
    );

    let before = world.wait_there("CustomResourceDefinition", "widgets.own.example");
    world.holds("shop/marker", "true");
    world.reconcile_all(&host, "Shop");
    world.ready("Shop", "shop/main");
    assert_eq!(
        uid(&world.get("CustomResourceDefinition", "widgets.own.example")),
        uid(&before)
    );
    assert!(world.keeps("CustomResourceDefinition", "widgets.own.example"));
}
