//! Calls a plugin natively, under `cargo test`. Objects are structs or `json!` values.
//!
//! The clock stands at the start of 2026 and random bytes are fixed. The grant and the CRD's schema
//! are not checked here; `oarlock test` runs the built module under both.

use std::{cell::Cell, marker::PhantomData, rc::Rc, time::SystemTime};

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Finalize, Policy, Progress, Reconcile, Request, Response, Result, Review, Verdict,
    context::{Host, Target},
    request::Sighting,
};

#[derive(Clone)]
struct Fake {
    subject: Value,
    config: Value,
    reads: Vec<Value>,
    now: u64,
    drawn: Cell<u64>,
}

impl Fake {
    fn new(subject: Value) -> Self {
        Self {
            subject,
            config: json!({}),
            reads: Vec::new(),
            now: 1_767_225_600_000,
            drawn: Cell::new(0),
        }
    }

    fn matching(&self, api_version: &str, kind: &str, namespace: Option<&str>) -> Vec<&Value> {
        let own = &self.subject["metadata"][if self.subject["kind"] == "Namespace" {
            "name"
        } else {
            "namespace"
        }];
        let namespace = namespace.or(own.as_str());
        self.reads
            .iter()
            .filter(move |object| {
                let is_there = object["metadata"]["namespace"].as_str().is_none_or(|its| {
                    namespace.is_none_or(|wanted| wanted == "*" || wanted == its)
                });
                object["apiVersion"] == api_version && object["kind"] == kind && is_there
            })
            .collect()
    }
}

impl Host for Fake {
    fn config(&self) -> String {
        self.config.to_string()
    }

    fn get(
        &self,
        Target {
            api_version,
            kind,
            namespace,
            name,
        }: Target,
    ) -> Result<Option<String>> {
        Ok(self
            .matching(&api_version, &kind, namespace.as_deref())
            .into_iter()
            .find(|object| object["metadata"]["name"] == name)
            .map(Value::to_string))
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
            .filter(|object| selects(selector, &object["metadata"]["labels"]))
            .collect();
        found.sort_by_key(|object| {
            (
                object["metadata"]["namespace"].as_str(),
                object["metadata"]["name"].as_str(),
            )
        });
        Ok(found.into_iter().map(Value::to_string).collect())
    }

    fn now(&self) -> u64 {
        self.now
    }

    fn random_bytes(&self, length: u32) -> Vec<u8> {
        let draw = |_| {
            (self
                .drawn
                .replace(self.drawn.get() + 1)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                >> 56) as u8
        };
        (0..length).map(draw).collect()
    }
}

fn selects(selector: &str, labels: &Value) -> bool {
    let mut depth = 0;
    let terms = selector.split(|c| {
        depth += i32::from(c == '(') - i32::from(c == ')');
        c == ',' && depth == 0
    });
    terms
        .map(str::trim)
        .filter(|term| !term.is_empty())
        .all(|term| {
            let operators = [
                (" notin", false),
                (" in", true),
                ("!=", false),
                ("==", true),
                ("=", true),
            ];
            match operators
                .iter()
                .find_map(|(sign, wanted)| Some((term.split_once(sign)?, *wanted)))
            {
                Some(((key, values), wanted)) => {
                    values
                        .split(['(', ',', ')'])
                        .any(|value| labels[key.trim()] == value.trim())
                        == wanted
                }
                None => labels[term.trim_start_matches('!')].is_null() == term.starts_with('!'),
            }
        })
}

macro_rules! surroundings {
    () => {
        /// The plugin's `spec.config`.
        pub fn config(mut self, config: impl Serialize) -> Self {
            self.host.config = json!(config);
            self
        }

        /// An object that the plugin can read.
        pub fn readable(mut self, object: impl Serialize) -> Self {
            self.host.reads.push(json!(object));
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

/// One call of a reconciler.
pub struct Scenario<P> {
    host: Fake,
    children: Vec<Sighting>,
    plugin: PhantomData<P>,
}

impl<P: Reconcile> Scenario<P> {
    /// A parent with no children yet.
    pub fn new(parent: impl Serialize) -> Self {
        Self {
            host: Fake::new(json!(parent)),
            children: Vec::new(),
            plugin: PhantomData,
        }
    }

    surroundings!();

    /// A child that exists and is not ready yet.
    pub fn child(self, child: impl Serialize) -> Self {
        self.observe(json!(child), false, false)
    }

    /// A child that is ready.
    pub fn ready_child(self, child: impl Serialize) -> Self {
        self.observe(json!(child), true, false)
    }

    /// A child that has failed.
    pub fn failed_child(self, child: impl Serialize) -> Self {
        self.observe(json!(child), false, true)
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
        self.children.push(Sighting {
            target,
            json: child.to_string(),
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
        let request = Request::new(
            Rc::new(self.host.clone()),
            &self.host.subject.to_string(),
            self.children.clone(),
        )?;
        let mut response = Response::new();
        Ok((call(&request, &mut response)?, response))
    }

    /// Calls [`Reconcile::reconcile`].
    pub fn reconcile(&self) -> Result<Response<P>> {
        Ok(self.call(P::reconcile)?.1)
    }

    /// Calls [`Finalize::finalize`].
    pub fn finalize(&self) -> Result<(Progress, Response<P>)>
    where
        P: Finalize,
    {
        self.call(P::finalize)
    }
}

/// One call of a policy.
pub struct Trial<P> {
    host: Fake,
    objects: [Option<String>; 2],
    attributes: Value,
    plugin: PhantomData<P>,
}

impl<P: Policy> Trial<P> {
    /// The object is about to be created.
    pub fn create(object: impl Serialize) -> Self {
        Self::new("CREATE", [Some(json!(object)), None])
    }

    /// `old` is about to become `new`.
    pub fn update(old: impl Serialize, new: impl Serialize) -> Self {
        Self::new("UPDATE", [Some(json!(new)), Some(json!(old))])
    }

    /// The object is about to be deleted.
    pub fn delete(object: impl Serialize) -> Self {
        Self::new("DELETE", [None, Some(json!(object))])
    }

    fn new(operation: &str, objects: [Option<Value>; 2]) -> Self {
        let subject = objects.iter().flatten().next().cloned().unwrap_or_default();
        let api_version = subject["apiVersion"].as_str().unwrap_or_default();
        let ((group, version), metadata) = (
            api_version.split_once('/').unwrap_or(("", api_version)),
            &subject["metadata"],
        );
        let kind = json!({"group": group, "version": version, "kind": subject["kind"]});
        let attributes = json!({"operation": operation, "kind": kind, "name": metadata["name"], "namespace": metadata["namespace"]});
        Self {
            host: Fake::new(subject),
            objects: objects.map(|object| object.map(|object| object.to_string())),
            attributes,
            plugin: PhantomData,
        }
    }

    surroundings!();

    /// Sets a field of the AdmissionRequest, such as `userInfo`.
    pub fn attribute(mut self, name: &str, value: impl Serialize) -> Self {
        self.attributes[name] = json!(value);
        self
    }

    /// Calls [`Policy::evaluate`].
    pub fn evaluate(&self) -> Result<Verdict> {
        let (review, mut verdict) = (
            Review::new(
                Rc::new(self.host.clone()),
                self.objects.clone(),
                &self.attributes.to_string(),
            )?,
            Verdict::new(),
        );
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
        assert!(
            [
                "",
                "tier=web",
                "tier in (db, web),!zone",
                "tier!=db",
                "zone notin (a)",
                "tier"
            ]
            .iter()
            .all(|it| selects(it, &labels))
        );
        assert!(
            [
                "tier==db",
                "zone",
                "!tier",
                "tier notin (web)",
                "tier=web,zone=a"
            ]
            .iter()
            .all(|it| !selects(it, &labels))
        );
    }
}
