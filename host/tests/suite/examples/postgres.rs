//! The postgres-cluster example: its failover on the control plane, and its script on real servers.

use std::{
    collections::BTreeSet,
    net::{TcpListener, TcpStream},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering},
    },
};

use crate::support::{oracle::HostUnderFaults, *};

const ROLE: &str = "examples.oarlock.dev/role";
const KINDS: [&str; 5] = [
    "PostgresCluster",
    "Pod",
    "Service",
    "PersistentVolumeClaim",
    "Secret",
];

fn cluster(image: &str) -> Value {
    object(
        "PostgresCluster",
        "shop/db",
        json!({"spec": {"instances": 3, "image": image, "storage": "1Gi"}}),
    )
}

/// Every change to a Pod since the list, in order.
fn history(world: &World, list: &Value) -> Vec<Value> {
    let path = format!(
        "/api/v1/namespaces/shop/pods?watch=true&timeoutSeconds=1&resourceVersion={}",
        text(&list["metadata"]["resourceVersion"])
    );
    text(&world.call("GET", &path, None).unwrap())
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn assert_never_two_primaries(world: &World, list: &Value) {
    let name = |pod: &Value| (pod["metadata"]["labels"][ROLE] == "primary").then(|| uid(pod));
    let mut primaries: BTreeSet<_> = list["items"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(name)
        .collect();
    for event in history(world, list) {
        primaries.remove(&uid(&event["object"]));
        primaries.extend(name(&event["object"]).filter(|_| event["type"] != "DELETED"));
        assert!(primaries.len() <= 1, "two primaries after {event}");
    }
}

fn serves(parent: &Value, primary: &str) -> bool {
    condition(parent, "Ready")["status"] == "True" && parent["status"]["primary"] == primary
}

#[test]
fn a_failover_with_a_crash_at_every_write_never_has_two_primaries() {
    let mut world = World::new();
    let mut host = world.host();
    world.load("postgres-cluster");
    host.process.stop();
    world.start_controllers();
    let _kubelet = Kubelet::start(&world);
    let mut faulty = HostUnderFaults::new(&world);
    let mut fail_over = |fault| {
        world.apply(cluster("postgres:17.0"));
        faulty.wait("PostgresCluster", "shop/db", |it| serves(it, "db-1"));
        // The finalizer imitates a node that is slow to confirm that the Pod has stopped.
        world.patch(
            "Pod",
            "shop/db-1",
            json!({"metadata": {"finalizers": ["test.example/node"]}}),
        );
        faulty.host.settle(0);
        let audit = world.audit();
        let pods = world.get("Pod", "shop/");
        faulty.proxy.strike(fault);
        world.patch(
            "Pod",
            "shop/db-1/status",
            json!({"status": {"phase": "Failed"}}),
        );
        faulty.wait("Pod", "shop/db-1", |pod| {
            pod["metadata"]["deletionTimestamp"].is_string()
        });
        assert_eq!(
            world.get("PostgresCluster", "shop/db")["status"]["primary"],
            "db-2"
        );
        let target = || {
            world.get("Service", "shop/db-rw")["spec"]["selector"]["examples.oarlock.dev/instance"]
                .clone()
        };
        assert!(
            target() == "db-1"
                && world.get("Pod", "shop/db-2")["metadata"]["labels"][ROLE] == "replica"
        );

        world.patch(
            "Pod",
            "shop/db-1",
            json!({"metadata": {"finalizers": null}}),
        );
        faulty.wait("PostgresCluster", "shop/db", |it| serves(it, "db-2"));
        assert_eq!(target(), "db-2");
        let record = faulty.record(&audit, &KINDS);
        assert_never_two_primaries(&world, &pods);

        world.delete_with("PostgresCluster", "shop/db", "Foreground");
        world.wait_gone("PostgresCluster", "shop/db");
        assert_eq!(world.list("PersistentVolumeClaim", "shop").len(), 3);
        world
            .kubectl(&["delete", "pvc,secret", "--all", "-n", "shop"])
            .ok();
        record
    };
    let undisturbed = fail_over(None);
    fail_over(Some((Fault::Crash, 1))).assert_equals(&undisturbed, "a crash at every write");
    println!("faults: {} crashes in a failover", faulty.proxy.struck());
}

#[test]
fn an_upgrade_goes_replicas_first_and_one_at_a_time() {
    let world = World::new();
    let _host = world.host();
    let _kubelet = Kubelet::start(&world);
    world.load("postgres-cluster");
    world.apply(cluster("postgres:17.0"));
    world.ready("PostgresCluster", "shop/db");
    let pods = world.get("Pod", "shop/");
    world.apply(cluster("postgres:17.1"));
    world.ready("PostgresCluster", "shop/db");
    assert!(
        world
            .list("Pod", "shop")
            .iter()
            .all(|pod| pod["spec"]["containers"][0]["image"] == "postgres:17.1")
    );

    let mut down = BTreeSet::new();
    let mut order = Vec::new();
    for event in history(&world, &pods) {
        let name = text(&event["object"]["metadata"]["name"]).to_owned();
        if event["type"] == "DELETED" {
            order.push(name.clone());
            down.insert(name);
        } else if event["object"]["status"]["phase"] == "Running" {
            down.remove(&name);
        }
        assert!(down.len() <= 1, "{down:?} are down at once");
    }
    assert_eq!(order, ["db-2", "db-3", "db-1"]);
    assert_never_two_primaries(&world, &pods);
}

/// Stands in for the cluster's `-rw` Service: listens on the returned port, and forwards each
/// connection to the port in `target`.
fn forward(target: Arc<AtomicU16>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", target.load(Ordering::Relaxed)))
            else {
                continue;
            };
            for (mut from, mut to) in [
                (client.try_clone().unwrap(), server.try_clone().unwrap()),
                (server, client),
            ] {
                std::thread::spawn(move || {
                    std::io::copy(&mut from, &mut to)
                        .ok()
                        .and(to.shutdown(std::net::Shutdown::Both).ok())
                });
            }
        }
    });
    port
}

#[test]
fn the_script_starts_replicates_promotes_and_rejoins_real_servers() {
    let scratch = Scratch::default();
    std::fs::set_permissions(scratch.root(), PermissionsExt::from_mode(0o777)).unwrap();
    let script = scratch.write(
        "instance.sh",
        std::fs::read(in_repo("plugins/postgres-cluster/src/instance.sh")).unwrap(),
    );
    let ports = [free_port(), free_port(), free_port()];
    let target = Arc::new(AtomicU16::new(ports[0]));
    let rw = forward(target.clone());
    let instances = ports.map(|port| format!("host=127.0.0.1 port={port}\n"));
    let instances = scratch.write("instances", instances.concat());
    let programs = std::fs::canonicalize(
        run(Command::new("sh").args(["-c", "command -v initdb"]))
            .ok()
            .trim(),
    )
    .unwrap();
    let start = |index: usize, role: &str| {
        let mut command = Command::new("sh");
        command
            .arg(&script)
            .current_dir(scratch.root())
            .env_clear()
            .env(
                "PATH",
                format!("{}:/usr/bin:/bin", programs.parent().unwrap().display()),
            );
        command.envs([
            ("PGDATA", scratch.path(&format!("data-{index}"))),
            ("ROLE_FILE", scratch.write(&format!("role-{index}"), role)),
            ("INSTANCES_FILE", instances.clone()),
            ("PGPORT", ports[index].to_string()),
        ]);
        command.envs([
            ("PRIMARY", &*format!("host=127.0.0.1 port={rw}")),
            ("PGPASSWORD", "test-only"),
            ("LISTEN", "127.0.0.1"),
        ]);
        // PostgreSQL refuses to run as root.
        if rustix::process::geteuid().is_root() {
            command.uid(65534).gid(65534);
        }
        Process::start(&mut command, scratch.path(&format!("log-{index}")).into())
    };
    let sql = |port: u16, query: &str| {
        run(Command::new("psql").env("PGPASSWORD", "test-only").args([
            "-XtAc",
            query,
            &format!("host=127.0.0.1 port={port} user=postgres"),
        ]))
    };
    let has_rows = |index: usize, server: &Process, rows: &str| {
        until("the rows have arrived", || {
            if sql(ports[index], "SELECT count(*) FROM t").out.trim() == rows {
                Ok(())
            } else {
                Err(server.log())
            }
        });
    };

    let [first, mut second, mut third] = [
        start(0, "primary"),
        start(1, "replica"),
        start(2, "replica"),
    ];
    until("the primary takes writes", || {
        if sql(rw, "CREATE TABLE t AS SELECT 1 AS n").code == 0 {
            Ok(())
        } else {
            Err(first.log())
        }
    });
    has_rows(1, &second, "1");
    has_rows(2, &third, "1");
    sql(ports[1], "INSERT INTO t VALUES (2)").exits(1, "read-only");

    drop(first);
    scratch.write("role-1", "primary");
    target.store(ports[1], Ordering::Relaxed);
    eventually("the successor takes writes", || {
        sql(rw, "INSERT INTO t VALUES (2)").code == 0
    });
    has_rows(2, &third, "2");
    let mut rejoined = start(0, "replica");
    has_rows(0, &rejoined, "2");
    sql(ports[0], "INSERT INTO t VALUES (3)").exits(1, "read-only");
    assert!(
        [&mut rejoined, &mut third, &mut second]
            .iter_mut()
            .all(|server| server.stop().success())
    );
}
