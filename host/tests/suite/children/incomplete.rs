//! Answers that lack children which the plugin cannot work out yet.

use crate::support::*;

#[test]
fn an_incomplete_answer_is_applied_but_prunes_nothing_and_forgets_no_job_that_has_run() {
    let world = World::new();
    let _host = world.host();
    world.controller(json!({"children": rules(&["ConfigMap", "Job"])}));
    let job = with_option(child("Job", "migrate", job_spec("v1")), "once");
    let all = [
        config_map("known", "1"),
        config_map("later", "1"),
        job.clone(),
    ];
    world.fails("p", json!({"children": all}), "Progressing", "migrate");
    world.complete_job("shop/migrate");
    world.plays("p", json!({"children": all}));

    let audit = world.audit();
    let script = json!({"children": [config_map("known", "2")], "incomplete": "no address yet"});
    world.fails("p", script, "Incomplete", "no address yet");
    world.holds("shop/known", "2");
    world.holds("shop/later", "1");
    let delete = ["delete", "job", "migrate", "-n", "shop", "--wait=false"];
    world.kubectl(&delete).ok();
    world.wait_gone("Job", "shop/migrate");

    world.plays("p", json!({"children": [config_map("known", "2"), job]}));
    world.wait_gone("ConfigMap", "shop/later");
    let writes = audit.writes();
    assert!(writes.iter().all(|it| it.resource != "jobs"));
}
