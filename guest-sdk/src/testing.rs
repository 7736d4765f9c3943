//! Calls a plugin natively, under `cargo test`. Objects are structs or `json!` values.
//!
//! By default the clock is fixed at the start of 2026, and random bytes are the same in every run.
//! The plugin's grant (the access that it is allowed) and the CRD's schema are not checked here;
//! `oarlock test` runs the built module with both checks.

use std::{cell::Cell, collections::BTreeMap, marker::PhantomData, rc::Rc, time::SystemTime};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    error::Result,
    fake_request::{FakeChild, FakeEndpoints, FakeRequest},
    host::{Host, Target},
    http::HttpReply,
    policy::{Policy, Review, Verdict},
    reconcile::{Finalize, Progress, Reconcile},
    request::Request,
    response::Response,
};

/// Sets the packed files that this thread's plugin reads, for a test that calls
/// [`Convert::convert`](crate::Convert::convert). A [`Scenario`] or a [`Trial`] replaces them with
/// its own.
///
/// ```
/// use oarlock_sdk::{file_paths, read_file, testing::set_files};
///
/// set_files([("renames", "image"), ("a/b", "")]);
/// assert_eq!(file_paths(), ["a/b", "renames"]);
/// assert_eq!(read_file("renames").unwrap(), b"image");
/// ```
#[cfg_attr(target_family = "wasm", allow(unused_variables))]
pub fn set_files(files: impl IntoIterator<Item = (impl Into<String>, impl Into<Vec<u8>>)>) {
    #[cfg(not(target_family = "wasm"))]
    crate::files::source::FILES.set(
        files
            .into_iter()
            .map(|(path, content)| (path.into(), content.into()))
            .collect(),
    );
}

/// A host that serves reads from a list of objects.
#[derive(Clone)]
struct FakeHost {
    /// The parent, or the object under review. It determines the default namespace for reads.
    subject: Value,
    config: Value,
    reads: Vec<Value>,
    files: BTreeMap<String, Vec<u8>>,
    cluster: Option<Value>,
    /// Milliseconds since the Unix epoch.
    now: u64,
    /// How many random bytes have been handed out.
    random_count: Cell<u64>,
}

impl FakeHost {
    fn new(subject: Value) -> Self {
        Self {
            subject,
            config: json!({}),
            reads: Vec::new(),
            files: BTreeMap::new(),
            cluster: None,
            now: 1_767_225_600_000,
            random_count: Cell::new(0),
        }
    }

    /// The host for one call.
    fn start(&self) -> Rc<dyn Host> {
        set_files(self.files.clone());
        Rc::new(self.clone())
    }

    /// The readable objects of one kind that are in `namespace` or have no namespace. `None` means
    /// the subject's namespace, and `"*"` means all namespaces.
    fn matching(&self, api_version: &str, kind: &str, namespace: Option<&str>) -> Vec<&Value> {
        let metadata = &self.subject["metadata"];
        let default_namespace = if self.subject["kind"] == "Namespace" {
            &metadata["name"]
        } else {
            &metadata["namespace"]
        };
        let namespace = namespace.or(default_namespace.as_str());

        let in_namespace =
            |object: &Value| match (namespace, object["metadata"]["namespace"].as_str()) {
                (Some(wanted), Some(actual)) => wanted == "*" || wanted == actual,
                _ => true,
            };
        self.reads
            .iter()
            .filter(|object| object["apiVersion"] == api_version && object["kind"] == kind)
            .filter(|object| in_namespace(object))
            .collect()
    }
}

impl Host for FakeHost {
    fn config(&self) -> String {
        self.config.to_string()
    }

    fn get(&self, target: Target) -> Result<Option<String>> {
        let found = self
            .matching(
                &target.api_version,
                &target.kind,
                target.namespace.as_deref(),
            )
            .into_iter()
            .find(|object| object["metadata"]["name"] == target.name);
        Ok(found.map(Value::to_string))
    }

    fn select(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<String>> {
        let mut found: Vec<_> = self
            .matching(api_version, kind, namespace)
            .into_iter()
            .filter(|object| matches_selector(selector, &object["metadata"]["labels"]))
            .collect();
        found.sort_by_key(|object| {
            (
                object["metadata"]["namespace"].as_str(),
                object["metadata"]["name"].as_str(),
            )
        });
        Ok(found.into_iter().map(Value::to_string).collect())
    }

    fn cluster(&self) -> Option<String> {
        self.cluster.as_ref().map(Value::to_string)
    }

    fn now(&self) -> u64 {
        self.now
    }

    fn random_bytes(&self, length: u32) -> Vec<u8> {
        // Each byte is a multiplicative hash of a counter, so it looks random but is reproducible.
        let next_byte = |_| {
            let count = self.random_count.get();
            self.random_count.set(count + 1);
            (count.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8
        };
        (0..length).map(next_byte).collect()
    }
}

/// Whether `labels` satisfy a Kubernetes label selector.
fn matches_selector(selector: &str, labels: &Value) -> bool {
    // Commas separate requirements, except inside the parentheses of `in (a, b)`.
    let mut depth = 0;
    let requirements = selector.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    requirements
        .map(str::trim)
        .filter(|requirement| !requirement.is_empty())
        .all(|requirement| matches_requirement(requirement, labels))
}

fn matches_requirement(requirement: &str, labels: &Value) -> bool {
    // Each operator comes with whether the label must have one of the listed values. The order
    // matters: `=` is part of `!=` and `==`, and a value after any of those may start with `in`.
    let operators = [
        ("!=", false),
        ("==", true),
        ("=", true),
        (" notin", false),
        (" in", true),
    ];
    for (operator, must_be_listed) in operators {
        if let Some((key, values)) = requirement.split_once(operator) {
            let is_listed = values
                .split(['(', ',', ')'])
                .any(|value| labels[key.trim()] == value.trim());
            return is_listed == must_be_listed;
        }
    }

    // Without an operator, `key` requires the label to exist and `!key` requires it not to.
    let is_absent = labels[requirement.trim_start_matches('!')].is_null();
    is_absent == requirement.starts_with('!')
}

/// Defines the builder methods that `Scenario` and `Trial` share.
macro_rules! host_setters {
    () => {
        /// Sets the plugin's `spec.config`.
        pub fn config(mut self, config: impl Serialize) -> Self {
            self.host.config = json!(config);
            self
        }

        /// Adds an object that the plugin can read.
        pub fn readable(mut self, object: impl Serialize) -> Self {
            self.host.reads.push(json!(object));
            self
        }

        /// Adds a file, as `oarlock pack` would.
        pub fn file(mut self, path: &str, content: impl Into<Vec<u8>>) -> Self {
            self.host.files.insert(path.into(), content.into());
            self
        }

        /// Sets the cluster's version and API versions.
        pub fn cluster(mut self, version: &str, api_versions: &[&str]) -> Self {
            self.host.cluster = Some(json!({"version": version, "apiVersions": api_versions}));
            self
        }

        /// Sets the clock.
        pub fn at(mut self, now: SystemTime) -> Self {
            self.host.now = now
                .duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_millis() as u64;
            self
        }
    };
}

/// Sets up and runs one call of a reconciler.
pub struct Scenario<P> {
    host: FakeHost,
    children: Vec<FakeChild>,
    endpoints: FakeEndpoints,
    plugin: PhantomData<P>,
}

impl<P: Reconcile> Scenario<P> {
    /// Starts from a parent that has no children yet.
    pub fn new(parent: impl Serialize) -> Self {
        Self {
            host: FakeHost::new(json!(parent)),
            children: Vec::new(),
            endpoints: FakeEndpoints::default(),
            plugin: PhantomData,
        }
    }

    host_setters!();

    /// Adds a child that exists and is not ready yet.
    pub fn child(self, child: impl Serialize) -> Self {
        self.observe(json!(child), false, false)
    }

    /// Adds a child that is ready.
    pub fn ready_child(self, child: impl Serialize) -> Self {
        self.observe(json!(child), true, false)
    }

    /// Adds a child that has failed.
    pub fn failed_child(self, child: impl Serialize) -> Self {
        self.observe(json!(child), false, true)
    }

    /// Sets what an endpoint answers at a path, query included. Any other path is not found.
    pub fn reply(mut self, endpoint: &str, path: &str, reply: HttpReply) -> Self {
        self.endpoints
            .replies
            .insert((endpoint.into(), path.into()), reply);
        self
    }

    /// Adds an external that the parent owns, with the reply to its last write if there is one.
    pub fn external(mut self, endpoint: &str, name: &str, last_reply: Option<HttpReply>) -> Self {
        self.endpoints
            .externals
            .insert((endpoint.into(), name.into()), last_reply);
        self
    }

    fn observe(mut self, child: Value, ready: bool, failed: bool) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let namespace = child["metadata"]["namespace"]
            .as_str()
            .or(self.host.subject["metadata"]["namespace"].as_str())
            .map(Into::into);
        let target = Target {
            api_version: text(&child["apiVersion"]),
            kind: text(&child["kind"]),
            namespace,
            name: text(&child["metadata"]["name"]),
        };
        self.children.push(FakeChild {
            target,
            object: child,
            ready,
            failed,
        });
        self.children
            .sort_by_key(|child| (child.target.namespace.clone(), child.target.name.clone()));
        self
    }

    fn call<T>(
        &self,
        call: fn(&Request<P>, &mut Response<P>) -> Result<T>,
    ) -> Result<(T, Response<P>)> {
        let request = FakeRequest {
            parent: self.host.subject.clone(),
            children: self.children.clone(),
            endpoints: self.endpoints.clone(),
        };
        let request = Request::new(self.host.start(), Box::new(request))?;
        let mut response = Response::new();
        let result = call(&request, &mut response)?;
        Ok((result, response))
    }

    /// Calls [`Reconcile::reconcile`].
    pub fn reconcile(&self) -> Result<Response<P>> {
        let ((), response) = self.call(P::reconcile)?;
        Ok(response)
    }

    /// Calls [`Finalize::finalize`].
    pub fn finalize(&self) -> Result<(Progress, Response<P>)>
    where
        P: Finalize,
    {
        self.call(P::finalize)
    }
}

/// Sets up and runs one call of a policy.
pub struct Trial<P> {
    host: FakeHost,
    object: Option<String>,
    old_object: Option<String>,
    attributes: Value,
    plugin: PhantomData<P>,
}

impl<P: Policy> Trial<P> {
    /// Reviews the creation of `object`.
    pub fn create(object: impl Serialize) -> Self {
        Self::new("CREATE", Some(json!(object)), None)
    }

    /// Reviews an update from `old` to `new`.
    pub fn update(old: impl Serialize, new: impl Serialize) -> Self {
        Self::new("UPDATE", Some(json!(new)), Some(json!(old)))
    }

    /// Reviews the deletion of `object`.
    pub fn delete(object: impl Serialize) -> Self {
        Self::new("DELETE", None, Some(json!(object)))
    }

    fn new(operation: &str, object: Option<Value>, old_object: Option<Value>) -> Self {
        let subject = object
            .as_ref()
            .or(old_object.as_ref())
            .cloned()
            .unwrap_or_default();
        let api_version = subject["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let attributes = json!({
            "operation": operation,
            "kind": {"group": group, "version": version, "kind": subject["kind"]},
            "name": subject["metadata"]["name"],
            "namespace": subject["metadata"]["namespace"],
        });

        Self {
            host: FakeHost::new(subject),
            object: object.as_ref().map(Value::to_string),
            old_object: old_object.as_ref().map(Value::to_string),
            attributes,
            plugin: PhantomData,
        }
    }

    host_setters!();

    /// Sets a field of the AdmissionRequest, such as `userInfo`.
    pub fn attribute(mut self, name: &str, value: impl Serialize) -> Self {
        self.attributes[name] = json!(value);
        self
    }

    /// Calls [`Policy::evaluate`].
    pub fn evaluate(&self) -> Result<Verdict> {
        let review = Review::new(
            self.host.start(),
            self.object.clone(),
            self.old_object.clone(),
            &self.attributes.to_string(),
        )?;
        let mut verdict = Verdict::new();
        P::evaluate(&review, &mut verdict)?;
        Ok(verdict)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_match_as_in_a_cluster() {
        let labels = json!({"tier": "web"});

        let matching = [
            "",
            "tier=web",
            "tier in (db, web),!zone",
            "tier!=db",
            "tier != internal",
            "zone notin (a)",
            "tier",
        ];
        for selector in matching {
            assert!(matches_selector(selector, &labels), "{selector}");
        }

        let not_matching = [
            "tier==db",
            "zone = notintended",
            "zone",
            "!tier",
            "tier notin (web)",
            "tier=web,zone=a",
        ];
        for selector in not_matching {
            assert!(!matches_selector(selector, &labels), "{selector}");
        }
    }
}
