//! Blocking requests. An object is named by its kind and by `namespace/name` or `name`.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::{RUNTIME, until};

const GROUPS: [(&str, &str); 17] = [
    (
        "wgpolicyk8s.io/v1alpha2",
        "PolicyReport ClusterPolicyReport",
    ),
    ("charts.oarlock.dev/v1", "Shop"),
    ("autoscaling/v2", "HorizontalPodAutoscaler"),
    ("storage.k8s.io/v1", "StorageClass"),
    ("networking.k8s.io/v1", "NetworkPolicy"),
    ("gateway.networking.k8s.io/v1", "Gateway HTTPRoute"),
    ("apps/v1", "DaemonSet Deployment ReplicaSet StatefulSet"),
    ("batch/v1", "Job CronJob"),
    ("coordination.k8s.io/v1", "Lease"),
    (
        "rbac.authorization.k8s.io/v1",
        "Role RoleBinding ClusterRole ClusterRoleBinding",
    ),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition"),
    ("apiregistration.k8s.io/v1", "APIService"),
    (
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration MutatingWebhookConfiguration",
    ),
    (
        "snapshot.storage.k8s.io/v1",
        "VolumeSnapshot VolumeSnapshotContent",
    ),
    (
        "oarlock.dev/v1alpha1",
        "WasmController WasmPolicy WasmRollout WasmPreview Anchor External Patch",
    ),
    (
        "examples.oarlock.dev/v1",
        "WebApp BusRoute TestEnvironment PostgresCluster TeamQuota PublicRoute Memcached SelfSignedCertificate Queue Repository Reloader Downtime",
    ),
    ("test.example/v1", "Puppet Giant Widget Gadget Gizmo"),
];

#[derive(Clone)]
pub struct Client(pub kube::Client);

impl Client {
    pub fn new(kubeconfig: &str) -> Self {
        RUNTIME.block_on(async {
            let file = kube::config::Kubeconfig::read_from(kubeconfig).unwrap();
            let mut config = kube::Config::from_custom_kubeconfig(file, &Default::default())
                .await
                .unwrap();
            (config.default_retry, config.proxy_url) = (false, None);
            Self(config.try_into().unwrap())
        })
    }

    pub fn api_version(kind: &str) -> &'static str {
        GROUPS
            .iter()
            .find(|(_, kinds)| kinds.split(' ').any(|known| known == kind))
            .map_or("v1", |(version, _)| version)
    }

    /// Returns an object's API path. A `name` of `namespace/` or `""` gives a collection's path.
    pub fn path(kind: &str, name: &str) -> String {
        let version = Self::api_version(kind);
        let plural = format!("{}s", kind.to_lowercase())
            .replace("cys", "cies")
            .replace("rys", "ries")
            .replace("chs", "ches")
            .replace("sss", "sses");
        let (namespace, name) = name
            .split_once('/')
            .map_or((String::new(), name), |(namespace, name)| {
                (format!("/namespaces/{namespace}"), name)
            });
        format!(
            "/{}/{version}{namespace}/{plural}{}{name}",
            if version == "v1" { "api" } else { "apis" },
            if name.is_empty() { "" } else { "/" }
        )
    }

    /// Sends a request. `body` is the content type, without `application/`, and the content.
    pub async fn send(
        &self,
        method: &str,
        path: &str,
        body: Option<(&str, &Value)>,
    ) -> Result<Value> {
        let (kind, content) = body.map_or(("json", Vec::new()), |(kind, value)| {
            (kind, value.to_string().into_bytes())
        });
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", format!("application/{kind}"));
        let reply = self.0.send(request.body(content.into())?).await?;
        let status = reply.status();
        let bytes = reply.into_body().collect_bytes().await?;
        let value = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| Value::from(String::from_utf8_lossy(&bytes)));
        if !status.is_success() {
            bail!(
                "{}: {}",
                status.as_u16(),
                value["message"]
                    .as_str()
                    .or(value.as_str())
                    .unwrap_or_default()
            );
        }
        Ok(value)
    }

    pub fn call(&self, method: &str, path: &str, body: Option<(&str, &Value)>) -> Result<Value> {
        RUNTIME.block_on(self.send(method, path, body))
    }

    /// Returns the object, or `None` if it does not exist. A kind that is not served is an error.
    fn look_up(&self, kind: &str, name: &str) -> Result<Option<Value>> {
        match self.call("GET", &Self::path(kind, name), None) {
            Err(error) if is_missing_object(&error) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Returns the object, if it exists. Panics if its kind is not served.
    #[track_caller]
    pub fn find(&self, kind: &str, name: &str) -> Option<Value> {
        match self.look_up(kind, name) {
            Ok(object) => object,
            Err(error) => panic!("{kind} {name} cannot be read: {error}"),
        }
    }

    /// Returns the object. Panics if it does not exist.
    #[track_caller]
    pub fn get(&self, kind: &str, name: &str) -> Value {
        match self.find(kind, name) {
            Some(object) => object,
            None => panic!("there is no {kind} {name}"),
        }
    }

    #[track_caller]
    pub fn has(&self, kind: &str, name: &str) -> bool {
        self.find(kind, name).is_some()
    }

    /// Lists the objects in `namespace`, or in all namespaces if it is empty. Panics if the kind is not served.
    #[track_caller]
    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        let collection = if namespace.is_empty() {
            String::new()
        } else {
            format!("{namespace}/")
        };
        serde_json::from_value(self.get(kind, &collection)["items"].take()).unwrap()
    }

    /// The names of the objects that the API server has in its watch cache, which may lag behind etcd.
    pub(crate) fn cached_names(&self, kind: &str) -> Vec<String> {
        let request = http::Request::get(Self::path(kind, "") + "?resourceVersion=0")
            .header(
                "accept",
                "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1",
            )
            .body(Vec::new());
        let list: Value = RUNTIME.block_on(self.0.request(request.unwrap())).unwrap();
        // An empty list has no items.
        let items = list["items"].as_array().into_iter().flatten();
        items.map(Self::name_of).collect()
    }

    pub fn name_of(object: &Value) -> String {
        ["namespace", "name"]
            .iter()
            .filter_map(|field| object["metadata"][field].as_str())
            .collect::<Vec<_>>()
            .join("/")
    }

    /// Applies the object server-side, filling in its `apiVersion` from its kind.
    pub async fn apply_soon(&self, mut object: Value) -> Result<Value> {
        let kind = object["kind"].as_str().unwrap().to_owned();
        object["apiVersion"] = Self::api_version(&kind).into();
        let path = format!(
            "{}?fieldManager=test&force=true",
            Self::path(&kind, &Self::name_of(&object))
        );
        self.send("PATCH", &path, Some(("apply-patch+yaml", &object)))
            .await
    }

    pub fn try_apply(&self, object: Value) -> Result<Value> {
        RUNTIME.block_on(self.apply_soon(object))
    }

    #[track_caller]
    pub fn apply(&self, object: Value) -> Value {
        self.try_apply(object).unwrap()
    }

    pub fn apply_all(&self, objects: impl IntoIterator<Item = Value>) {
        use futures::StreamExt;
        RUNTIME.block_on(
            futures::stream::iter(objects).for_each_concurrent(32, async |object| {
                // The pool opens more connections than it uses, and the API server closes an
                // unused one after 32 s. If that meets a request, the apply is safe to repeat.
                if self.apply_soon(object.clone()).await.is_err() {
                    self.apply_soon(object).await.unwrap();
                }
            }),
        );
    }

    /// Sends a merge patch. `name` may end in a subresource, such as `/status`.
    #[track_caller]
    pub fn patch(&self, kind: &str, name: &str, patch: Value) -> Value {
        self.call(
            "PATCH",
            &format!("{}?fieldManager=someone", Self::path(kind, name)),
            Some(("merge-patch+json", &patch)),
        )
        .unwrap()
    }

    #[track_caller]
    pub fn delete(&self, kind: &str, name: &str) {
        self.delete_with(kind, name, "Background");
    }

    #[track_caller]
    pub fn delete_with(&self, kind: &str, name: &str, propagation: &str) {
        self.call(
            "DELETE",
            &Self::path(kind, name),
            Some(("json", &json!({"propagationPolicy": propagation}))),
        )
        .unwrap();
    }

    /// Creates a namespace, with the `default` service account that Pods need.
    pub fn namespace(&self, name: &str) {
        self.apply(json!({"kind": "Namespace", "metadata": {"name": name}}));
        self.apply(
            json!({"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}}),
        );
    }

    /// Waits until the object exists and `holds` is true of it, and returns it.
    #[track_caller]
    pub fn wait(&self, kind: &str, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        until(&format!("{kind} {name} is as expected"), || {
            let mut object = self.look_up(kind, name)?.context("it does not exist")?;
            let is_done = holds(&object);
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.remove("managedFields");
            }
            ensure!(is_done, "{object}");
            Ok(object)
        })
    }

    #[track_caller]
    pub fn wait_there(&self, kind: &str, name: &str) -> Value {
        self.wait(kind, name, |_| true)
    }

    #[track_caller]
    pub fn wait_gone(&self, kind: &str, name: &str) {
        until(&format!("{kind} {name} is gone"), || {
            self.find(kind, name).map_or(Ok(()), Err)
        });
    }

    #[track_caller]
    pub fn ready(&self, kind: &str, name: &str) -> Value {
        self.wait(kind, name, |object| {
            condition(object, "Ready")["status"] == "True"
        })
    }

    /// Waits until the Ready condition has this reason, and these words in its message.
    #[track_caller]
    pub fn unready(&self, kind: &str, name: &str, reason: &str, words: &str) -> Value {
        self.wait(kind, name, |object| {
            let ready = condition(object, "Ready");
            ready["reason"] == reason && mentions(&ready["message"], words)
        })
    }

    pub fn define(&self, crd: Value) {
        let kind = text(&crd["spec"]["names"]["kind"]).to_owned();
        self.apply(crd);
        until("the kind is served", || {
            self.call("GET", &Self::path(&kind, ""), None)
        });
    }
}

/// Returns the named condition, or null if it is missing or is about an older generation.
pub fn condition<'a>(object: &'a Value, name: &str) -> &'a Value {
    let mut conditions = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    conditions
        .find(|it| {
            it["type"] == name && it["observedGeneration"] == object["metadata"]["generation"]
        })
        .unwrap_or(&Value::Null)
}

/// Returns the string. Panics if the value is anything else, such as a field that is missing.
#[track_caller]
pub fn text(value: &Value) -> &str {
    match value.as_str() {
        Some(text) => text,
        None => panic!("{value} is not a string"),
    }
}

/// Whether the value is a string with these words in it. Use this to wait for a field that may not be there yet.
pub fn mentions(value: &Value, words: &str) -> bool {
    value.as_str().is_some_and(|text| text.contains(words))
}

/// Whether the API server serves the kind and lacks the object. For a kind that it does not serve, the 404 names no
/// object.
fn is_missing_object(error: &anyhow::Error) -> bool {
    let error = error.to_string();
    error.starts_with("404") && error.ends_with("\" not found")
}
