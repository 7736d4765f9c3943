//! What externals cost once they are settled.

use std::time::Duration;

use oarlock_testkit::{OutsideApi, plugin};
use serde_json::json;

use crate::{
    Figures,
    alone::{declare, define_puppets},
    stage::{Stage, timed},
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
    let give_each = |count: usize| {
        stage.0.apply_all((0..parents).map(|index| {
            let spec = json!({"manyExternals": {"prefix": "/things/$name-", "count": count}});
            json!({"kind": "Puppet", "metadata": {"name": format!("p{index}")}, "spec": spec})
        }));
        stage.0.wait("WasmController", "puppet", |it| {
            it["status"]["parents"]["ready"] == parents && api.paths().len() == parents * count
        });
        host.settle(parents);
    };
    // The allocator gives freed pages back only after a while.
    let rest = || std::thread::sleep(POLL_INTERVAL);

    give_each(0);
    rest();
    let memory_before = host.process.memory("RssAnon");
    figures.add(
        "creating them, s",
        timed(|| give_each(FOR_EACH_PARENT)) / 1000.0,
    );
    rest();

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

    let memory_with_all = host.process.memory("RssAnon");
    give_each(FOR_EACH_PARENT * 2);
    rest();
    let for_each = |mebibytes: f64| mebibytes * 1024.0 / externals as f64;
    figures.add(
        "memory for an external with its replies, KiB",
        for_each(memory_with_all - memory_before),
    );
    figures.add(
        "the same for as many again, KiB",
        for_each(host.process.memory("RssAnon") - memory_with_all),
    );
}
