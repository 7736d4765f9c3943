//! Closures in place of WebAssembly plugins, for the unit tests of this crate and of those that build on it.

use std::sync::Arc;

use oarlock_core::{
    api::{Description, PolicySpec},
    guest::{Call, CallResult, Guest, PluginType, Subject, Usage},
    model::{
        Answer, AnsweredChild, Body, ChildOptions, Digest, Problem, Request, Snapshot, Verdict,
    },
};
use serde_json::{Map, Value, json};

use crate::{Policy, Revision};

type Reconcile = Box<dyn Fn(&mut Call, &Request) -> Result<Answer, Problem> + Send + Sync>;
type Evaluate = Box<dyn Fn(&mut Call, Value) -> Result<Verdict, Problem> + Send + Sync>;

struct FakeGuest {
    module: Digest,
    description: Description,
    function: Function,
}

enum Function {
    Reconcile(Reconcile),
    Evaluate(Evaluate),
}

impl Guest for FakeGuest {
    fn digest(&self) -> Digest {
        self.module
    }

    fn description(&self) -> &Description {
        &self.description
    }

    fn plugin_type(&self) -> PluginType {
        match self.function {
            Function::Reconcile(_) => PluginType::Reconciler,
            Function::Evaluate(_) => PluginType::Policy,
        }
    }

    fn finalizes(&self) -> bool {
        false
    }

    fn converts(&self) -> bool {
        false
    }

    fn convert(&self, _: Call, _: &str, _: &str) -> CallResult<String> {
        panic!("a plugin without a converter was asked to convert");
    }

    fn answer(&self, mut call: Call, request: Arc<Request>, _: bool) -> CallResult<Answer> {
        let Function::Reconcile(reconcile) = &self.function else {
            panic!("a policy was called as a reconciler");
        };
        let result = reconcile(&mut call, &request);
        call_result(call, result)
    }

    fn judge(&self, mut call: Call, subject: Subject) -> CallResult<Verdict> {
        let Function::Evaluate(evaluate) = &self.function else {
            panic!("a reconciler was called as a policy");
        };
        let object = serde_json::from_str(&subject.object.unwrap()).unwrap();
        let result = evaluate(&mut call, object);
        call_result(call, result)
    }
}

fn call_result<T>(call: Call, result: Result<T, Problem>) -> CallResult<T> {
    CallResult {
        result,
        reads: call.reads,
        log: Vec::new(),
        usage: Usage::default(),
    }
}

/// `module` stands for the module's bytes, so different functions need different ones.
fn revision(module: &str, config: &Map<String, Value>, function: Function) -> Revision {
    let guest = FakeGuest {
        module: Digest::of(module),
        description: Description::default(),
        function,
    };
    Revision::new(Arc::new(guest), config).unwrap()
}

pub fn reconciler(
    reconcile: impl Fn(&mut Call) -> Result<Answer, Problem> + Send + Sync + 'static,
) -> Revision {
    configured_reconciler("fake", &Map::new(), move |call, _| reconcile(call))
}

pub fn configured_reconciler(
    module: &str,
    config: &Map<String, Value>,
    reconcile: impl Fn(&mut Call, &Request) -> Result<Answer, Problem> + Send + Sync + 'static,
) -> Revision {
    revision(module, config, Function::Reconcile(Box::new(reconcile)))
}

pub fn answered(manifest: &Value) -> AnsweredChild {
    AnsweredChild {
        body: Body::Manifest(manifest.to_string()),
        options: ChildOptions::default(),
        mutated: None,
    }
}

/// A reconciler that always wants these children.
pub fn wanting(manifests: &[Value]) -> Revision {
    let answer = Answer {
        children: manifests.iter().map(answered).collect(),
        ..Answer::default()
    };
    reconciler(move |_| Ok(answer.clone()))
}

/// A policy on ConfigMaps. `spec` holds further fields of its WasmPolicy's spec.
pub fn policy(
    name: &str,
    spec: Value,
    evaluate: impl Fn(Value) -> Result<Verdict, Problem> + Send + Sync + 'static,
) -> Arc<Policy> {
    policy_with_call(name, spec, "fake", move |_, object| evaluate(object))
}

pub fn policy_with_call(
    name: &str,
    mut spec: Value,
    module: &str,
    evaluate: impl Fn(&mut Call, Value) -> Result<Verdict, Problem> + Send + Sync + 'static,
) -> Arc<Policy> {
    spec["plugin"] = json!({});
    spec["match"] = json!({"rules": [{"apiGroups": [""], "resources": ["configmaps"]}]});
    let spec: PolicySpec = serde_json::from_value(spec).unwrap();
    let grant = Policy::grant(name, &spec, "oarlock-system");
    let revision = revision(module, &Map::new(), Function::Evaluate(Box::new(evaluate)));
    let view = Arc::new(Snapshot::default());
    Arc::new(Policy::new(grant, spec, Ok(revision), view))
}

pub fn config_map(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}})
}
