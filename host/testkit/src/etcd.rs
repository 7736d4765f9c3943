//! One etcd on loopback, and the two ways to take it back to an earlier state.

use std::{collections::BTreeMap, process::Command};

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::{Process, Scratch, free_port, loopback::http_post};

/// The API server keeps all its objects under this prefix.
const OBJECTS: &str = "/registry/";
/// The API server renews its own Lease every few seconds, so a snapshot leaves that out.
const OWN_LEASE: &str = "/registry/leases/kube-system/apiserver-";

pub(crate) struct Etcd {
    process: Process,
    command: Command,
    port: u16,
    scratch: Scratch,
}

/// The API server's objects at one moment, by their keys in etcd.
pub(crate) struct Snapshot(BTreeMap<String, Stored>);

struct Stored {
    /// The revision of the key's last write.
    revision: Value,
    /// In base64. It is null if only the keys were read.
    value: Value,
}

impl Etcd {
    pub fn start() -> Self {
        let scratch = Scratch::default();
        let (port, peer_port) = (free_port(), free_port());
        let [url, peer] = [port, peer_port].map(|port| format!("http://127.0.0.1:{port}"));
        let mut command = Command::new("etcd");
        command.args([
            format!("--data-dir={}", scratch.path("data")),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer}"),
            format!("--initial-advertise-peer-urls={peer}"),
            format!("--initial-cluster=default={peer}"),
        ]);
        command.args([
            "--unsafe-no-fsync",
            "--heartbeat-interval=100",
            "--election-timeout=500",
        ]);
        Self {
            process: Process::start(&mut command, scratch.path("etcd.log").into()),
            command,
            port,
            scratch,
        }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Copies the data folder for [`Self::restore_folder`]. etcd is down meanwhile.
    pub fn save_folder(&mut self) {
        self.copy_folder("data", "saved");
    }

    /// Restarts etcd from the saved folder. Its revision goes back too, as after a restore from a backup.
    pub fn restore_folder(&mut self) {
        self.copy_folder("saved", "data");
    }

    fn copy_folder(&mut self, from: &str, to: &str) {
        let [from, to] = [from, to].map(|name| self.scratch.path(name));
        self.process.stop();
        std::fs::remove_dir_all(&to).ok();
        let copied = Command::new("cp").args(["-R", &from, &to]).status();
        assert!(copied.unwrap().success());
        self.process = Process::start(&mut self.command, self.scratch.path("etcd.log").into());
    }

    pub fn snapshot(&self) -> Snapshot {
        Snapshot(self.read(json!({})))
    }

    /// Returns the keys that have been created, written or deleted since the snapshot.
    pub fn changes_since(&self, snapshot: &Snapshot) -> Vec<String> {
        let live = self.read(json!({"keys_only": true}));
        let created = live.keys().filter(|key| !snapshot.0.contains_key(*key));
        let changed = snapshot.0.iter().filter_map(|(key, saved)| {
            let is_same = live
                .get(key)
                .is_some_and(|it| it.revision == saved.revision);
            (!is_same).then_some(key)
        });
        created.chain(changed).cloned().collect()
    }

    /// Gives these keys the values that they have in the snapshot, and deletes those that it lacks. A running API
    /// server sees ordinary writes, and no finalizer or webhook can stand in their way.
    pub fn revert(&self, keys: &[String], snapshot: &mut Snapshot) {
        const MOST_IN_A_TRANSACTION: usize = 128;
        for keys in keys.chunks(MOST_IN_A_TRANSACTION) {
            let operation = |key: &String| match snapshot.0.get(key) {
                Some(saved) => json!({"request_put": {"key": encode(key), "value": saved.value}}),
                None => json!({"request_delete_range": {"key": encode(key)}}),
            };
            let operations: Value = keys.iter().map(operation).collect();
            let reply = self.call("txn", json!({"success": operations}));
            for key in keys {
                if let Some(saved) = snapshot.0.get_mut(key) {
                    saved.revision = reply["header"]["revision"].clone();
                }
            }
        }
    }

    fn read(&self, mut request: Value) -> BTreeMap<String, Stored> {
        request["key"] = encode(OBJECTS);
        // `0` is the character after `/`.
        request["range_end"] = encode(&format!("{}0", OBJECTS.trim_end_matches('/')));
        let mut reply = self.call("range", request);
        let entry = |it: &mut Value| {
            let stored = Stored {
                revision: it["mod_revision"].take(),
                value: it["value"].take(),
            };
            (decode(it["key"].take()), stored)
        };
        let entries = reply["kvs"].as_array_mut().unwrap().iter_mut().map(entry);
        entries
            .filter(|(key, _)| !key.starts_with(OWN_LEASE))
            .collect()
    }

    /// Calls etcd's JSON gateway.
    fn call(&self, method: &str, request: Value) -> Value {
        let path = format!("/v3/kv/{method}");
        let (code, reply) = http_post(self.port, &path, &request.to_string()).unwrap();
        assert_eq!(code, 200, "etcd refuses {path}: {reply}");
        serde_json::from_str(&reply).unwrap()
    }
}

impl Snapshot {
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }
}

fn encode(key: &str) -> Value {
    json!(ByteString(key.into()))
}

fn decode(key: Value) -> String {
    let ByteString(bytes) = serde_json::from_value(key).unwrap();
    String::from_utf8(bytes).unwrap()
}
