//! The manifests of one cluster.

use oarlock_sdk::{Value, json};

const CLUSTER: &str = "examples.oarlock.dev/cluster";
pub const INSTANCE: &str = "examples.oarlock.dev/instance";
pub const ROLE: &str = "examples.oarlock.dev/role";
pub const PRIMARY: &str = "primary";
pub const REPLICA: &str = "replica";

/// Builds the manifests for the cluster of this name.
pub struct Cluster<'a>(pub &'a str);

impl Cluster<'_> {
    pub fn credentials(&self, password: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.0}, "stringData": {"password": password}})
    }

    /// The script, and the list of instances. A change to either restarts nothing.
    pub fn script(&self, instances: &[String]) -> Value {
        let line = |name| format!("host={name} port=5432\n");
        let data = json!({"instance.sh": include_str!("instance.sh"), "instances": String::from_iter(instances.iter().map(line))});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.0}, "data": data})
    }

    /// The Service by which the other instances reach this one, whether or not it is ready.
    pub fn instance_service(&self, name: &str) -> Value {
        let mut service = self.service("", Some((INSTANCE, name)));
        service["metadata"]["name"] = name.into();
        service["spec"]["publishNotReadyAddresses"] = true.into();
        service
    }

    /// A Service for the cluster's Pods, or for only those that also have `label`.
    pub fn service(&self, suffix: &str, label: Option<(&str, &str)>) -> Value {
        let selector: Value = [(CLUSTER, self.0)].into_iter().chain(label).collect();
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": format!("{}-{suffix}", self.0)}, "spec": {"selector": selector, "ports": [{"port": 5432}]}})
    }

    fn metadata(&self, name: &str, role: &str) -> Value {
        json!({"name": name, "labels": {CLUSTER: self.0, INSTANCE: name, ROLE: role}})
    }

    pub fn claim(&self, name: &str, role: &str, size: &str) -> Value {
        let spec =
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": self.metadata(name, role), "spec": spec})
    }

    /// The script reads the Pod's role from a downward API file that mirrors the role label. So a
    /// promotion only changes the label, and restarts nothing.
    pub fn pod(&self, name: &str, role: &str, image: &str) -> Value {
        let is_fit = r#"test ! -e "$PGDATA.unfit" && pg_isready -h 127.0.0.1"#;
        let container = json!({
            "name": "postgres", "image": image, "command": ["sh", "/script/instance.sh"],
            "env": [
                {"name": "PGDATA", "value": "/data/pgdata"},
                {"name": "ROLE_FILE", "value": "/pod/role"},
                {"name": "INSTANCES_FILE", "value": "/script/instances"},
                {"name": "PRIMARY", "value": format!("host={}-rw port=5432", self.0)},
                {"name": "PGPASSWORD", "valueFrom": {"secretKeyRef": {"name": self.0, "key": "password"}}},
            ],
            "readinessProbe": {"exec": {"command": ["sh", "-c", is_fit]}, "periodSeconds": 5, "timeoutSeconds": 4},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}, {"name": "script", "mountPath": "/script"}, {"name": "pod", "mountPath": "/pod"}],
        });
        let volumes = json!([
            {"name": "data", "persistentVolumeClaim": {"claimName": name}},
            {"name": "script", "configMap": {"name": self.0}},
            {"name": "pod", "downwardAPI": {"items": [{"path": "role", "fieldRef": {"fieldPath": format!("metadata.labels['{ROLE}']")}}]}},
        ]);
        let user = json!({"runAsUser": 999, "runAsGroup": 999, "fsGroup": 999});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": self.metadata(name, role), "spec": {"securityContext": user, "containers": [container], "volumes": volumes}})
    }
}
