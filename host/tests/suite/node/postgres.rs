//! The postgres-cluster example keeps every row that it has acknowledged.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use base64::prelude::*;
use parking_lot::Mutex;

use super::*;

const INSTANCES: [&str; 3] = ["db-1", "db-2", "db-3"];

struct Database<'a> {
    site: &'a Site,
    password: String,
    acknowledged: Mutex<BTreeSet<u64>>,
    is_done: AtomicBool,
}

impl Database<'_> {
    fn sql(&self, host: &str, query: &str) -> Ran {
        let login = format!(
            "host={host} user=postgres password={} connect_timeout=2",
            self.password
        );
        run(self
            .site
            .inside("timeout")
            .args(["10", "psql", "-XtAc", query, &login]))
    }

    fn keep_writing(&self) {
        for row in (0..).take_while(|_| !self.is_done.load(Ordering::Relaxed)) {
            if self
                .sql(
                    "db-rw.shop.svc.cluster.local",
                    &format!("INSERT INTO t VALUES ({row})"),
                )
                .code
                == 0
            {
                self.acknowledged.lock().insert(row);
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn wait_for_rows(&self, more: usize) {
        let before = self.acknowledged.lock().len();
        eventually("it takes writes", || {
            self.acknowledged.lock().len() >= before + more
        });
    }

    fn primary(&self) -> String {
        text(&self.site.get("PostgresCluster", "shop/db")["status"]["primary"]).into()
    }

    /// The replica that the plugin would choose.
    fn successor(&self) -> &'static str {
        INSTANCES
            .into_iter()
            .find(|name| *name != self.primary())
            .unwrap()
    }

    fn address_of(&self, instance: &str) -> String {
        let has_address = |pod: &Value| pod["status"]["podIP"].is_string();
        let pod = self
            .site
            .wait("Pod", &format!("shop/{instance}"), has_address);
        text(&pod["status"]["podIP"]).into()
    }

    /// Returns once these Pods are gone. The host may have made new ones by then.
    fn delete(&self, instances: &[&str], seconds_of_grace: u8) {
        let delete = |instance: &&str| {
            let name = format!("shop/{instance}");
            let path = format!(
                "{}?gracePeriodSeconds={seconds_of_grace}",
                Client::path("Pod", &name)
            );
            (uid(&self.site.call("DELETE", &path, None).unwrap()), name)
        };
        for (deleted, name) in Vec::from_iter(instances.iter().map(delete)) {
            eventually("the Pod is gone", || {
                self.site
                    .find("Pod", &name)
                    .is_none_or(|it| uid(&it) != deleted)
            });
        }
    }

    /// Sends SIGKILL to every process of the instance's container but its script.
    fn kill(&self, instance: &str) {
        self.site.kubectl(&[
            "exec",
            "-n",
            "shop",
            instance,
            "--",
            "sh",
            "-c",
            "kill -KILL -1",
        ]);
    }

    /// Adds (`-I`) or deletes (`-D`) the rules that drop this address's packets.
    fn firewall(&self, action: &str, address: &str) {
        for end in ["-s", "-d"] {
            run(self
                .site
                .inside("iptables")
                .args(["-w", action, "FORWARD", end, address, "-j", "DROP"]))
            .ok();
        }
    }

    /// Waits until it takes writes again, and until every instance has all the rows that were acknowledged.
    #[track_caller]
    fn assert_has_lost_nothing(&self, after: &str) {
        self.wait_for_rows(10);
        let acknowledged = self.acknowledged.lock().clone();
        for instance in INSTANCES {
            until(&format!("{instance} has every row after {after}"), || {
                let rows = self.sql(&self.address_of(instance), "SELECT n FROM t").out;
                let rows: BTreeSet<u64> = rows.lines().map(|row| row.parse().unwrap()).collect();
                let lost = acknowledged.difference(&rows).count();
                (lost == 0).then_some(()).ok_or(format!("it lacks {lost}"))
            });
        }
        self.site.ready("PostgresCluster", "shop/db");
        println!(
            "after {after}: {} rows, and {} is the primary",
            acknowledged.len(),
            self.primary()
        );
    }
}

#[test]
fn no_acknowledged_row_is_lost_through_kills_and_a_replica_that_is_cut_off() {
    let site = Site::with_oarlock(&[]);
    site.import_built("postgres", &["docker.io/library/postgres:17"]);
    site.load(&plugin("postgres-cluster"), &[]);
    site.apply(object(
        "PostgresCluster",
        "shop/db",
        json!({"spec": {"instances": 3, "image": "postgres:17", "storage": "1Gi"}}),
    ));
    site.ready("PostgresCluster", "shop/db");
    let password = BASE64_STANDARD.decode(text(&site.get("Secret", "shop/db")["data"]["password"]));
    let database = Database {
        site: &site,
        password: String::from_utf8(password.unwrap()).unwrap(),
        acknowledged: Mutex::default(),
        is_done: AtomicBool::new(false),
    };
    database
        .sql(&database.address_of("db-1"), "CREATE TABLE t (n bigint)")
        .ok();

    let disrupt = || {
        database.assert_has_lost_nothing("the start");
        let lagging = database.successor();
        let address = database.address_of(lagging);
        database.firewall("-I", &address);
        database.wait_for_rows(20);
        database.delete(&[&database.primary()], 1);
        database.firewall("-D", &address);
        assert_eq!(database.primary(), lagging);
        database.assert_has_lost_nothing("a failover to a replica that was cut off");

        database.delete(&[&database.primary()], 30);
        database.assert_has_lost_nothing("the deletion of the primary");
        database.kill(&database.primary());
        database.assert_has_lost_nothing("a kill of the primary");
        database.kill(database.successor());
        database.delete(&[&database.primary()], 1);
        database.assert_has_lost_nothing("a kill of the successor, and then of the primary");
        database.delete(&INSTANCES, 1);
        database.assert_has_lost_nothing("the deletion of all");

        // It writes to its own log what no replica gets, and stays away until another has been promoted.
        let deposed = database.primary();
        let address = database.address_of(&deposed);
        database.firewall("-I", &address);
        run(site
            .inside("timeout")
            .args(["2", "psql", "-Xc", "CREATE TABLE unacknowledged ()"])
            .arg(format!(
                "host={address} user=postgres password={}",
                database.password
            )));
        site.kubectl(&["cordon", "node"]).ok();
        database.delete(&[&deposed], 1);
        database.firewall("-D", &address);
        database.wait_for_rows(10);
        site.kubectl(&["uncordon", "node"]).ok();
        database.assert_has_lost_nothing("the return of a primary that had diverged");
        site.kubectl(&["exec", "-n", "shop", &deposed, "--", "ls", "/data"])
            .exits(0, "pgdata.deposed-");
    };
    std::thread::scope(|threads| {
        threads.spawn(|| database.keep_writing());
        let ended = threads.spawn(disrupt).join();
        database.is_done.store(true, Ordering::Relaxed);
        ended.unwrap();
    });
}
