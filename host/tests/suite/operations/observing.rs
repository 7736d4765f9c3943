//! Metrics, alerts, the dashboard, logs, traces and probes.

use std::{
    io::{Read, Write},
    process::Command,
};

use crate::support::*;

#[test]
fn prometheus_scrapes_the_host_and_every_query_of_the_dashboard_returns_data() {
    let world = World::new();
    let host = world.host();
    let port = free_port();
    let job = json!({"job_name": "oarlock", "static_configs": [{"targets": [format!("127.0.0.1:{}", host.port)]}]});
    let config = json!({"global": {"scrape_interval": "500ms"}, "rule_files": [in_repo("deploy/monitoring/alerts.yaml")], "scrape_configs": [job]});
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file",
        &world.scratch.write("prometheus.yaml", config.to_string()),
        "--storage.tsdb.path",
        &world.scratch.path("tsdb"),
    ]);
    let _prometheus = Process::start(
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")),
        world.scratch.path("prometheus.log").into(),
    );
    world.policy("guard", json!({}), json!({}));
    world.controller(json!({}));
    world.plays(
        "well",
        json!({"children": [config_map("a", "")], "requeue": 200}),
    );
    world.fails("unwell", json!({"mischief": "panic"}), "PluginFailed", "");

    let page = world
        .scratch
        .write("metrics", http_get(host.port, "/metrics").unwrap().1);
    run(Command::new("promtool")
        .args(["check", "metrics"])
        .stdin(std::fs::File::open(&page).unwrap()))
    .ok();
    let dashboard: Value = serde_json::from_slice(
        &std::fs::read(in_repo("deploy/monitoring/dashboard.json")).unwrap(),
    )
    .unwrap();
    for target in dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|panel| panel["targets"].as_array().unwrap())
    {
        let query: String = form_urlencoded::byte_serialize(
            text(&target["expr"])
                .replace("$__rate_interval", "1m")
                .as_bytes(),
        )
        .collect();
        until(&format!("{} has data", target["expr"]), || {
            let (_, reply) =
                http_get(port, &format!("/api/v1/query?query={query}")).unwrap_or_default();
            if reply.contains(r#""value":["#) && !reply.contains(r#""NaN"]}]"#) {
                Ok(())
            } else {
                Err(reply)
            }
        });
    }
}

#[test]
fn the_alerts_pass_their_tests_and_each_has_a_runbook_entry() {
    run(Command::new("promtool").args([
        "test",
        "rules",
        &in_repo("deploy/monitoring/alerts.test.yaml"),
    ]))
    .ok();
    let [alerts, tests, runbook] = [
        "deploy/monitoring/alerts.yaml",
        "deploy/monitoring/alerts.test.yaml",
        "docs/monitoring.md",
    ]
    .map(|path| std::fs::read_to_string(in_repo(path)).unwrap());
    for alert in alerts
        .lines()
        .filter_map(|line| line.trim().strip_prefix("- alert: "))
    {
        assert!(tests.contains(alert) && runbook.contains(alert), "{alert}");
    }
}

#[test]
fn a_reconcile_is_traced_and_its_log_lines_name_controller_parent_and_revision() {
    let world = World::new();
    let collector = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = world.host_command("host", &world.url);
    command
        .env(
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            format!("http://{}", collector.local_addr().unwrap()),
        )
        .env("OTEL_BSP_SCHEDULE_DELAY", "100");
    let host = Host::start(command.env("OARLOCK_LOG_FORMAT", "json"), &world.scratch);
    let (sender, received) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        for mut stream in collector.incoming().flatten() {
            let mut request = Vec::new();
            stream
                .set_read_timeout(Some(std::time::Duration::from_millis(200)))
                .ok();
            stream.read_to_end(&mut request).ok();
            stream
                .write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n")
                .ok();
            sender
                .send(String::from_utf8_lossy(&request).into_owned())
                .ok();
        }
    });
    world.controller(json!({}));
    world.plays(
        "p",
        json!({"children": [config_map("a", "")], "log": ["hello"]}),
    );
    let mut traces = String::new();
    eventually("the trace has arrived", || {
        traces.extend(received.try_iter());
        [
            "POST /v1/traces",
            "reconcile",
            "shop/p",
            "decide",
            "/configmaps/a",
        ]
        .iter()
        .all(|words| traces.contains(words))
    });

    let lines: Vec<Value> = host
        .process
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let span = &lines
        .iter()
        .find(|line| line["message"] == "plugin: hello")
        .unwrap()["span"];
    assert_eq!(
        json!([span["controller"], span["parent"], span["revision"]]),
        json!([
            "puppet",
            "shop/p",
            world.get("WasmController", "puppet")["status"]["current"]["revision"]
        ])
    );
}

#[test]
fn a_host_is_alive_but_not_ready_until_it_has_reached_the_api_server_and_broken_plugins_change_neither()
 {
    let world = World::new();
    let proxy = Proxy::start(&world, "host");
    proxy.cut(true);
    world.declare(
        "broken",
        json!({"plugin": {"file": {"path": "absent.wasm"}}}),
    );
    world.policy(
        "broken",
        json!({}),
        json!({"plugin": {"file": {"path": "absent.wasm"}}}),
    );
    let host = world.host_behind(&proxy);
    assert_eq!(
        until("it listens", || http_get(host.port, "/healthz")).0,
        200
    );
    assert_eq!(http_get(host.port, "/readyz").unwrap().0, 503);
    proxy.cut(false);
    world.unready("WasmPolicy", "broken", "SourceFailed", "absent.wasm");
    eventually("it is ready", || host.is_ready());
}
