//! What a plugin can do to its parent: label it, requeue it, report on it and delete it.

use crate::support::*;

#[test]
fn a_plugin_labels_requeues_reports_on_and_deletes_its_parent() {
    let world = World::new();
    let host = world.host();
    world.controller(json!({"parent": {"allowLabels": ["tier"], "allowAnnotations": ["example.com/*"], "allowDelete": true}}));
    let script = json!({"labels": [["tier", "gold"]], "annotations": [["example.com/a", "b"]], "status": {"a": 1, "b": 2}, "conditions": [["Backup", true]], "events": ["look"]});
    let parent = world.plays("p", script);
    assert_eq!(
        json!([
            parent["metadata"]["labels"],
            parent["metadata"]["annotations"],
            condition(&parent, "Backup")["status"]
        ]),
        json!([{"tier": "gold"}, {"example.com/a": "b"}, "True"])
    );
    world.event("Scripted", "look");

    let parent = world.plays("p", json!({"status": {"a": 1}, "requeue": 200}));
    assert!(
        parent["status"]["b"].is_null()
            && condition(&parent, "Backup").is_null()
            && parent["metadata"]["labels"]["tier"] == "gold"
    );
    let reconciles = host.reconciles();
    eventually("it has been asked again and again", || {
        host.reconciles() >= reconciles + 5.0
    });

    let parent = world.fails(
        "p",
        json!({"fail": "not yet", "retry": true}),
        "Scripted",
        "not yet",
    );
    assert!(
        condition(&parent, "Stalled").is_null()
            && condition(&parent, "Reconciling")["status"] == "True"
    );
    world.script("p", json!({"deleteParent": true}));
    world.wait_gone("Puppet", "shop/p");
}
