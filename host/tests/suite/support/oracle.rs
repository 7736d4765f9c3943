//! The check that all fault tests share: a run with faults must end the same as a run without.

use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// The outcome of part of a run: the final objects, and what was created and deleted.
#[derive(Debug, PartialEq)]
pub struct Record {
    /// Each parent and child, without the fields that differ between any two runs.
    state: BTreeMap<String, Value>,
    creates: BTreeMap<String, usize>,
    deletes: BTreeSet<String>,
}

impl Record {
    /// Records the outcome once the host is idle. `kinds` starts with the parent kind. Also asserts
    /// that no Secret was changed, and that a new host from `start` finds nothing to write.
    #[track_caller]
    pub fn take(
        world: &World,
        audit: &Audit,
        kinds: &[&str],
        host: &mut Host,
        start: impl FnOnce() -> Host,
    ) -> Self {
        host.settle(0);
        let done: Vec<_> = audit
            .writes()
            .into_iter()
            .filter(|entry| entry.code < 300)
            .collect();
        let key = |entry: &Entry| format!("{} {}", entry.resource, entry.name);
        let changed: Vec<_> = done
            .iter()
            .filter(|entry| {
                entry.resource == "secrets" && entry.verb == "patch" && entry.code != 201
            })
            .collect();
        assert!(
            changed.is_empty(),
            "a password may have changed: {changed:?}"
        );
        let mut creates = BTreeMap::new();
        for entry in done.iter().filter(|entry| entry.code == 201) {
            *creates.entry(key(entry)).or_default() += 1;
        }
        let deletes = done
            .iter()
            .filter(|entry| entry.verb == "delete")
            .map(key)
            .collect();

        assert!(host.process.stop().success());
        let after = world.audit();
        *host = start();
        eventually("the new host leads", || {
            host.metric_or_zero("oarlock_ready", "") > 0.0
        });
        host.settle(world.list(kinds[0], "").len());
        assert_eq!(brief(&after.writes()), NONE, "further reconciles wrote");

        let mut state = BTreeMap::new();
        for (index, kind) in kinds.iter().enumerate() {
            let is_parent = index == 0;
            for object in world.list(kind, "") {
                let is_child = object["metadata"]["labels"]["oarlock.dev/controller"].is_string();
                if !is_parent && !is_child {
                    continue;
                }
                state.insert(
                    format!("{kind} {}", Client::name_of(&object)),
                    normalize(object, is_parent),
                );
            }
        }
        Self {
            state,
            creates,
            deletes,
        }
    }

    /// The resource and the name of each object that the host created, in order.
    pub fn created(&self) -> Vec<&str> {
        self.creates.keys().map(String::as_str).collect()
    }

    /// How many objects the host created or deleted.
    pub fn changes(&self) -> usize {
        self.creates.len() + self.deletes.len()
    }

    /// `key` is the kind and the name, such as `Secret shop/password`.
    pub fn object(&self, key: &str) -> &Value {
        &self.state[key]
    }

    /// Whether no parent and no child is left.
    pub fn is_empty(&self) -> bool {
        self.state.is_empty()
    }

    #[track_caller]
    pub fn assert_equals(&self, undisturbed: &Self, what: &str) {
        assert_eq!(
            self.creates, undisturbed.creates,
            "{what}: other children were created, or some twice"
        );
        assert_eq!(
            self.deletes, undisturbed.deletes,
            "{what}: other children were deleted"
        );
        let difference = json_patch::diff(&json!(undisturbed.state), &json!(self.state));
        assert!(
            difference.is_empty(),
            "{what}: the state differs by {difference:#}"
        );
    }
}

/// Removes what differs between two correct runs. A password is reduced to its length.
fn normalize(mut object: Value, is_parent: bool) -> Value {
    const VOLATILE_FIELDS: [&str; 12] = [
        "uid",
        "resourceVersion",
        "creationTimestamp",
        "managedFields",
        "lastTransitionTime",
        "expiresAt",
        "clusterIP",
        "clusterIPs",
        "oarlock.dev/parent-uid",
        "deployment.kubernetes.io/revision",
        "generation",
        "volumeMounts",
    ];
    fn scrub(value: &mut Value) {
        match value {
            Value::Object(map) => {
                map.retain(|key, _| {
                    !VOLATILE_FIELDS.contains(&key.as_str())
                        && !key.starts_with("anchor.oarlock.dev/")
                });
                map.values_mut().for_each(scrub);
            }
            Value::Array(items) => {
                items.retain(|item| !mentions(&item["name"], "kube-api-access"));
                items.iter_mut().for_each(scrub);
            }
            _ => {}
        }
    }
    if let Some(password) = object.pointer_mut("/data/password") {
        *password = text(password).len().into();
        object["metadata"]["annotations"]["oarlock.dev/digest"].take();
    }
    if !is_parent {
        object["status"].take();
    }
    scrub(&mut object);
    object
}

/// A host behind a proxy, started again whenever the proxy has killed it.
pub struct HostUnderFaults<'a> {
    pub world: &'a World,
    pub proxy: Proxy,
    pub host: Host,
}

impl<'a> HostUnderFaults<'a> {
    pub fn new(world: &'a World) -> Self {
        let proxy = Proxy::start(world, "host");
        Self {
            world,
            host: world.host_behind(&proxy),
            proxy,
        }
    }

    /// Waits until `holds` is true of the object, which is null while it does not exist.
    #[track_caller]
    pub fn wait(&mut self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) {
        // Each crash is progress, so each gets a deadline of its own.
        while !until(&format!("{kind} {name} is as expected"), || {
            let object = self.world.find(kind, name).unwrap_or_default();
            let is_done = holds(&object);
            if is_done || self.revive() {
                Ok(is_done)
            } else {
                Err(object["status"].clone())
            }
        }) {}
    }

    fn revive(&mut self) -> bool {
        let is_dead = self.host.process.exit_status().is_some();
        if is_dead {
            self.world.forget_leader();
            self.host = self.world.host_behind(&self.proxy);
        }
        is_dead
    }

    /// Ends the faults, and takes the record.
    #[track_caller]
    pub fn record(&mut self, audit: &Audit, kinds: &[&str]) -> Record {
        self.proxy.strike(None);
        self.proxy.hold(None);
        // A write in flight may still kill the host. This call waits for that write to finish.
        self.proxy.aim_at(self.host.process.id());
        eventually("a host is running", || {
            !self.revive() && http_get(self.host.port, "/readyz").is_ok_and(|(code, _)| code == 200)
        });
        Record::take(self.world, audit, kinds, &mut self.host, || {
            self.world.host_behind(&self.proxy)
        })
    }
}
