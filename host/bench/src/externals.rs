//! What externals cost once they are settled.

use std::time::Duration;

use oarlock_testkit::{Host, OutsideApi, plugin};
use serde_json::json;

use crate::{
    Figures,
    alone::{declare, define_puppets},
    stage::Stage,
};

const FOR_EACH_PARENT: usize = 10;
const POLL_INTERVAL: Duration = Duration::from_secs(20);
const POLLS: u32 = 2;

pub fn settled(externals: usize, figures: &mut Figures) {
    let (stage, api) = (Stage::new(), OutsideApi::start(None));
    let parents = externals / FOR_EACH_PARENT;
    let host = stage.start("oarlock", &[]);
    define_puppets(&stage);
    let endpoint = json!({
        "name": "api",
        "url": api.url,
        "paths": ["/things/*"],
        "methods": ["GET", "PUT", "DELETE"],
        "loginCheck": "/whoami",
        "pollInterval": format!("{}s", POLL_INTERVAL.as_secs()),
        "requestsPerSecond": 5000,
    });
    let spec = json!({"parent": {"apiVersion": "test.example/v1", "kind": "Puppet"}, "endpoints": [endpoint]});
    declare(
        &stage,
        "puppet",
        std::fs::read(plugin("puppet")).unwrap(),
        spec,
    );
    let give_each = |count: usize, host: &Host| {
        stage.0.apply_all((0..parents).map(|index| {
            let spec = json!({"manyExternals": {"prefix": "/things/$name-", "count": count}});
            json!({"kind": "Puppet", "metadata": {"name": format!("p{index}")}, "spec": spec})
        }));
        stage.0.wait("WasmController", "puppet", |it| {
            it["status"]["parents"]["ready"] == parents && api.paths().len() == parents * count
        });
        host.settle(parents);
    };
    let restart = |host: Host| {
        drop(host);
        stage.0.delete("Lease", "oarlock-system/oarlock");
        let host = stage.start("oarlock", &[]);
        host.settle(parents);
        host
    };

    give_each(0, &host);
    let host = restart(host);
    let with_none = memory_at_rest(&host);
    give_each(FOR_EACH_PARENT, &host);
    let with_all = memory_at_rest(&host);
    count_polls(externals, &stage, &host, &api, figures);
    give_each(FOR_EACH_PARENT * 2, &host);
    let with_twice_as_many = memory_at_rest(&host);
    let after_restart = memory_at_rest(&restart(host));

    let for_each = [
        ("that is created", with_twice_as_many - with_all),
        ("after a restart", (after_restart - with_none) / 2.0),
    ];
    for (measure, growth) in for_each {
        let measure = format!("memory for an external {measure}, KiB");
        figures.add(&measure, growth * 1024.0 / externals as f64);
    }
    figures.add(
        "memory that the first burst of writes leaves besides, MiB",
        (with_all - with_none) - (with_twice_as_many - with_all),
    );
}

/// In MiB, once every path has been polled.
fn memory_at_rest(host: &Host) -> f64 {
    std::thread::sleep(POLL_INTERVAL);
    host.process.memory("RssAnon")
}

fn count_polls(
    externals: usize,
    stage: &Stage,
    host: &Host,
    api: &OutsideApi,
    figures: &mut Figures,
) {
    let calls = || host.metric("oarlock_plugin_cpu_seconds_count", "puppet");
    let (audit, calls_before, cpu_before) = (stage.0.audit(), calls(), host.process.cpu_time());
    api.take_requests();
    std::thread::sleep(POLL_INTERVAL * POLLS);
    let requests = api.take_requests();
    let for_each_poll = |total: f64| total / externals as f64 / f64::from(POLLS);
    let reads = requests.iter().filter(|it| it.0.starts_with("GET")).count();
    let unchanged = requests.iter().filter(|it| it.1 == 304).count();
    figures.add(
        "reads of an external for a poll",
        for_each_poll(reads as f64),
    );
    figures.add(
        "share of them answered with 304",
        unchanged as f64 / reads as f64,
    );
    figures.add(
        "own CPU for a read, ms",
        for_each_poll(host.process.cpu_time() - cpu_before),
    );
    figures.add("plugin calls", calls() - calls_before);
    figures.add("writes to the endpoint", (requests.len() - reads) as f64);
    figures.add("writes to the cluster", audit.writes().len() as f64);
}
