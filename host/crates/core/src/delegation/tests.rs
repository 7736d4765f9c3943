use serde_json::{Value, json};

use super::REFUSED;
use crate::{
    api::ControllerSpec,
    model::{Object, Problem, StoredController},
};

/// The spec of a controller whose own spec has `own`, once a team has asked for `asked`.
fn applied(own: Value, asked: Value, mut status: Value) -> Result<ControllerSpec, Problem> {
    let mut spec = json!({"plugin": {"file": {"path": "a.wasm"}}, "parent": {"apiVersion": "v1", "kind": "Pod"}, "delegate": {"namespace": "team"}});
    spec.as_object_mut()
        .unwrap()
        .extend(own.as_object().cloned().unwrap());
    status["delegated"] = json!({"namespace": "team", "spec": asked});
    let value = json!({"apiVersion": "oarlock.dev/v1alpha1", "kind": "WasmController", "metadata": {"name": "a"}, "spec": spec, "status": status});
    let stored = StoredController::parse(&Object::parse(value).unwrap()).unwrap();
    stored
        .refusal
        .map_or(Ok(stored.resource.unwrap().spec), Err)
}

#[test]
fn a_rollout_can_only_be_tightened() {
    let steps = json!([{"percent": 10, "soak": "1m"}, {"percent": 50, "approval": "Manual"}]);
    let own = json!({"rollout": {"steps": steps, "maxDeletes": 2, "approval": "Manual"}});
    let with_steps = |first: Value, second: Value| json!({"steps": [first, second]});
    let ask = |rollout: &Value| applied(own.clone(), json!({"rollout": rollout}), json!({}));
    for looser in [
        json!({"steps": []}),
        with_steps(json!({"percent": 20, "soak": "1m"}), steps[1].clone()),
        with_steps(json!({"percent": 10}), steps[1].clone()),
        with_steps(
            json!({"percent": 10, "soak": "1m", "selector": {"matchLabels": {"no": "one"}}}),
            steps[1].clone(),
        ),
        with_steps(steps[0].clone(), json!({"percent": 50})),
        with_steps(
            steps[0].clone(),
            json!({"percent": 50, "approval": "Manual", "soak": "1s"}),
        ),
        json!({"steps": [steps[0], steps[1], {"percent": 100, "soak": "0s"}]}),
        json!({"maxDeletes": 3}),
        json!({"maxDeletes": "1%"}),
        json!({"approval": "Auto"}),
        json!({"minReady": "29s"}),
        json!({"stepTimeout": "11m"}),
    ] {
        assert_eq!(ask(&looser).unwrap_err().reason, REFUSED, "{looser}");
    }
    let stricter = json!({"steps": [{"percent": 10, "soak": "2m"}, steps[1], {"percent": 80}], "maxDeletes": 0, "minReady": "1m"});
    let rollout = ask(&stricter).unwrap().rollout;
    assert_eq!((rollout.steps().len(), rollout.max_deletes.of(100)), (3, 0));
}

#[test]
fn no_source_escapes_the_keys() {
    let own = json!({"plugin": {"oci": {"image": "r/a:1", "publicKeys": ["ours"]}}});
    let unsigned = json!({"revision": "r", "sha256": "old", "plugin": {"oci": {"image": "r/a:0"}}});
    let ask = |plugin: &Value| {
        applied(
            own.clone(),
            json!({"plugin": plugin}),
            json!({"current": unsigned}),
        )
    };
    for escape in [
        json!({"configMap": {"name": "a"}, "sha256": "new"}),
        json!({"oci": {"image": "r/a:2"}, "files": {"inline": {"a": "b"}}}),
        json!({"sha256": "old"}),
        json!({"sha256": "of another controller"}),
    ] {
        assert_eq!(ask(&escape).unwrap_err().reason, REFUSED, "{escape}");
    }
    let theirs = json!({"image": "r/a:2", "publicKeys": ["theirs"]});
    let source =
        ask(&json!({"oci": theirs, "files": {"oci": theirs}, "namespace": "oarlock-system"}))
            .unwrap()
            .plugin;
    assert_eq!(source.namespace.as_deref(), Some("team"));
    assert_eq!(
        Vec::from_iter(source.artifacts().flat_map(|it| &it.public_keys)),
        ["ours", "ours"]
    );
}
