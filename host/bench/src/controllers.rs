//! The memory and the idle CPU of many controllers in one host. Each has its own copy of the webapp
//! plugin, its own watches and one parent.

use std::{fs, time::Duration};

use oarlock_testkit::plugin;
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::{
    Figures,
    alone::declare,
    stage::{Stage, shared_cache},
};

/// Longer than two rounds of the host's watches.
const IDLE_TIME: Duration = Duration::from_secs(60);

/// Returns a module that differs from this one only in a custom section, and gives it this one's compiled
/// code in the cache. That spares the benchmark a compilation, and the host still loads each separately.
fn copy_of(module: &[u8], number: u32) -> Vec<u8> {
    let copy = [module, &[0, 6, 1, b'v'], &number.to_le_bytes()].concat();
    let [original, renamed] = [module, &copy].map(|it| format!("{:x}-", Sha256::digest(it)));
    let folder = shared_cache().join("entries");
    for entry in fs::read_dir(&folder).unwrap() {
        let name = entry.unwrap().file_name().into_string().unwrap();
        if name.starts_with(&original) {
            let link = folder.join(name.replace(&original, &renamed));
            fs::remove_file(&link).ok();
            fs::hard_link(folder.join(&name), link).unwrap();
        }
    }
    copy
}

pub fn many(count: u32, figures: &mut Figures) {
    let stage = Stage::new();
    let host = stage.start("oarlock", &[]);
    let module = fs::read(plugin("webapp")).unwrap();
    let mut spec = stage.controller("webapp")["spec"].take();
    stage.0.delete("WasmController", "webapp");
    let mut add = |index: u32| {
        let name = format!("c{index}");
        spec["serviceAccountName"] = "controller-webapp".into();
        spec["parent"]["watchNamespaces"] = json!([name]);
        stage.0.namespace(&name);
        let metadata = json!({"namespace": name, "name": "app"});
        let app_spec = json!({"image": "shop:1", "headless": true});
        stage
            .0
            .apply(json!({"kind": "WebApp", "metadata": metadata, "spec": app_spec}));
        declare(&stage, &name, copy_of(&module, index), spec.clone());
    };
    let served = |count: u32| {
        stage.0.wait("WebApp", &format!("c{count}/app"), |app| {
            app["status"].is_object()
        });
        std::thread::sleep(Duration::from_secs(5));
    };

    add(0);
    served(0);
    let memory_before = host.process.memory("VmRSS");
    let started = std::time::Instant::now();
    (1..=count).for_each(add);
    let seconds = started.elapsed().as_secs_f64();
    figures.add(
        &format!("adding {count} controllers one by one, s"),
        seconds,
    );
    served(count);

    // The host saves its records of settled parents once more before it is idle.
    std::thread::sleep(Duration::from_secs(20));
    let cpu_before = host.process.cpu_time();
    std::thread::sleep(IDLE_TIME);
    let share = (host.process.cpu_time() - cpu_before) / IDLE_TIME.as_millis() as f64;
    figures.add("idle CPU with them all, % of a core", share * 100.0);
    let growth = host.process.memory("VmRSS") - memory_before;
    figures.add(
        "memory for each further controller, MiB",
        growth / f64::from(count),
    );
}
