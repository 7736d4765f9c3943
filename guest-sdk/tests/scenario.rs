//! A `Scenario` answers a plugin as the host does.

use oarlock_sdk::{
    Reconcile, Request, Response, Result, Value, json, kind, plugin, read_file, testing::Scenario,
};

kind!(Namespace, "v1");
kind!(ConfigMap, "v1");

plugin!(Probe {
    decorates: Namespace,
    children: [ConfigMap]
});

impl Reconcile for Probe {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let namespaces = ["", "other", "absent"];
        response.set_status(json!({
            "typed": namespaces.map(|it| request.child_field_in::<ConfigMap>(it, "a", "/data/key")),
            "untyped": request.child_field_in::<Value>("other", "a", "/data/key"),
            "file": read_file("note").map(String::from_utf8).transpose()?,
        }));
        Ok(())
    }
}

fn scenario() -> Scenario<Probe> {
    Scenario::new(Namespace::new(json!({"metadata": {"name": "shop"}})))
}

#[test]
fn a_childs_field_is_read_in_the_namespace_that_is_named() {
    let child = |namespace: &str| {
        let metadata = json!({"namespace": namespace, "name": "a"});
        ConfigMap::new(json!({"metadata": metadata, "data": {"key": namespace}}))
    };
    let scenario = scenario().child(child("shop")).child(child("other"));

    let status = scenario.reconcile().unwrap().status();
    assert_eq!(status["typed"], json!(["shop", "other", null]));
    assert_eq!(status["untyped"], "other");
}

#[test]
fn a_scenario_has_only_its_own_files() {
    let file_in = |scenario: Scenario<Probe>| scenario.reconcile().unwrap().status()["file"].take();
    assert_eq!(file_in(scenario().file("note", "packed")), "packed");
    assert_eq!(file_in(scenario()), Value::Null);
}
