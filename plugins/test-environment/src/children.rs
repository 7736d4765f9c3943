//! The manifests of one environment.

use oarlock_sdk::{Error, Result, Value, json, kind};

kind!(VolumeSnapshot, "snapshot.storage.k8s.io/v1");
kind!(VolumeSnapshotContent, "snapshot.storage.k8s.io/v1");

/// Builds the manifests for one environment. It holds the name of the environment's Namespace.
pub struct Environment(String);

impl Environment {
    /// Fails if the parent's namespace and name do not combine into a valid Namespace name.
    pub fn new(parent_namespace: &str, parent_name: &str) -> Result<Self> {
        let name = format!("env-{parent_namespace}-{parent_name}");
        if name.len() > 63 || name.contains('.') {
            return Err(Error::stalled(
                "InvalidSpec",
                format!("{name} cannot be a Namespace; choose a shorter name without dots"),
            ));
        }
        Ok(Self(name))
    }

    pub fn url(&self) -> String {
        format!("http://app.{}.svc:8080", self.0)
    }

    /// Completes `fields` to a manifest in the environment's Namespace.
    fn object(&self, api_version: &str, kind: &str, name: &str, mut fields: Value) -> Value {
        fields["apiVersion"] = api_version.into();
        fields["kind"] = kind.into();
        fields["metadata"] = json!({"name": name, "namespace": self.0});
        fields
    }

    pub fn namespace(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.0, "labels": {"pod-security.kubernetes.io/enforce": "baseline"}}})
    }

    pub fn access(&self, team: &str) -> Value {
        const RBAC: &str = "rbac.authorization.k8s.io";
        let fields = json!({"roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "edit"}, "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": team}]});
        self.object(
            "rbac.authorization.k8s.io/v1",
            "RoleBinding",
            "team",
            fields,
        )
    }

    pub fn credentials(&self, password: &str) -> Value {
        self.object(
            "v1",
            "Secret",
            "database",
            json!({"stringData": {"password": password}}),
        )
    }

    /// A claim can be restored only from a VolumeSnapshot in its own namespace. So each environment
    /// gets its own VolumeSnapshot and VolumeSnapshotContent, which all point to the same snapshot
    /// in the storage system.
    pub fn snapshot_content(&self, driver: &str, handle: &str) -> VolumeSnapshotContent {
        let reference = json!({"name": "seed", "namespace": self.0});
        let spec = json!({"deletionPolicy": "Retain", "driver": driver, "source": {"snapshotHandle": handle}, "volumeSnapshotRef": reference});
        VolumeSnapshotContent::new(json!({"metadata": {"name": self.0}, "spec": spec}))
    }

    pub fn snapshot(&self) -> VolumeSnapshot {
        VolumeSnapshot::new(
            json!({"metadata": {"name": "seed", "namespace": self.0}, "spec": {"source": {"volumeSnapshotContentName": self.0}}}),
        )
    }

    pub fn claim(&self) -> Value {
        let source = json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "seed"});
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "10Gi"}}, "dataSource": source});
        self.object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}))
    }

    pub fn service(&self, name: &str, port: u16) -> Value {
        self.object(
            "v1",
            "Service",
            name,
            json!({"spec": {"selector": {"app": name}, "ports": [{"port": port}]}}),
        )
    }

    pub fn database(&self) -> Value {
        // The restored data still has the snapshot's password. The startup probe replaces it with
        // the environment's own, so that happens before the Pod is ready.
        let set_password = r#"echo "ALTER USER postgres PASSWORD :'password'" | psql -U postgres -v ON_ERROR_STOP=1 -v password="$POSTGRES_PASSWORD""#;
        let container = json!({
            "name": "postgres", "image": "postgres:17",
            "env": [password_variable("POSTGRES_PASSWORD"), {"name": "PGDATA", "value": "/data/pgdata"}],
            "startupProbe": {"exec": {"command": ["sh", "-c", set_password]}, "failureThreshold": 60},
            "readinessProbe": {"exec": {"command": ["pg_isready", "-h", "127.0.0.1"]}},
            "volumeMounts": [{"name": "data", "mountPath": "/data"}],
        });
        let pod = json!({"containers": [container], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
        let mut spec = workload("database", pod);
        spec["serviceName"] = "database".into();
        self.object("apps/v1", "StatefulSet", "database", json!({"spec": spec}))
    }

    pub fn application(&self, image: &str) -> Value {
        self.object(
            "apps/v1",
            "Deployment",
            "app",
            json!({"spec": workload("app", json!({"containers": [app_container(image, &[])]}))}),
        )
    }

    pub fn clean_up(&self, attempt: u32, image: &str) -> Value {
        let pod =
            json!({"restartPolicy": "Never", "containers": [app_container(image, &["clean-up"])]});
        self.object(
            "batch/v1",
            "Job",
            &format!("clean-up-{attempt}"),
            json!({"spec": {"backoffLimit": 0, "template": {"spec": pod}}}),
        )
    }
}

fn password_variable(variable: &str) -> Value {
    json!({"name": variable, "valueFrom": {"secretKeyRef": {"name": "database", "key": "password"}}})
}

fn app_container(image: &str, arguments: &[&str]) -> Value {
    json!({"name": "app", "image": image, "args": arguments, "env": [{"name": "PGHOST", "value": "database"}, password_variable("PGPASSWORD")]})
}

fn workload(name: &str, pod: Value) -> Value {
    json!({"selector": {"matchLabels": {"app": name}}, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}})
}
