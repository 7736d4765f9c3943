//! A fake guest, and a cluster in memory that holds one parent.

use std::sync::Arc;

use oarlock_core::{
    api::{Description, Limits, PolicySpec},
    children::Memory,
    guest::{Call, CallResult, Guest, PluginType, Subject, Usage},
    model::{
        Answer, AnsweredChild, Body, ChildOptions, Digest, Grant, Object, Problem, Request,
        Snapshot, Verdict,
    },
};
use oarlock_executor::backend::InMemory;
use serde_json::{Map, Value, json};

use crate::{Decision, DecisionInput, Policies, Policy, Revision, decide};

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

/// The parent `shop/web`, whose controller may write ConfigMaps and read the Secret `login`.
#[derive(Default)]
pub struct Cluster {
    pub snapshot: Snapshot,
    pub policies: Vec<Arc<Policy>>,
    pub annotations: Map<String, Value>,
}

impl Cluster {
    pub fn input(&self, revision: &Revision) -> DecisionInput {
        let parent = json!({
            "apiVersion": "example.com/v1",
            "kind": "Thing",
            "metadata": {
                "namespace": "shop",
                "name": "web",
                "uid": "web-1",
                "generation": 1,
                "annotations": self.annotations,
            },
        });
        let parent_kind = json!({"apiVersion": "example.com/v1", "kind": "Thing"});
        let children = json!([{"apiVersion": "v1", "kind": "ConfigMap"}]);
        let reads = json!([{"apiVersion": "v1", "kind": "Secret", "names": ["login"]}]);
        let grant = Grant {
            controller: "things".into(),
            host_namespace: "oarlock-system".into(),
            parent: serde_json::from_value(parent_kind).unwrap(),
            children: serde_json::from_value(children).unwrap(),
            reads: serde_json::from_value(reads).unwrap(),
            ..Grant::default()
        };
        DecisionInput {
            revision: revision.clone(),
            policies: Policies {
                all: self.policies.clone().into(),
                ..Policies::default()
            },
            grant: Arc::new(grant),
            limits: Limits::default(),
            parent: Object::parse(parent).unwrap(),
            view: Arc::new(self.snapshot.clone()),
            now: jiff::Timestamp::UNIX_EPOCH,
            seed: None,
            resync: false,
            memory: Memory::default(),
            converter: Default::default(),
            without_defaults: Default::default(),
            trial: None,
            gate: Default::default(),
            named_version: None,
            reuse: None,
        }
    }

    /// Decides, carries out the plan, and returns the names of the children that changed.
    pub fn reconcile(&mut self, revision: &Revision) -> Result<Vec<String>, Problem> {
        let input = self.input(revision);
        let decision = decide(&input);
        decision.plan.as_ref().map_err(Problem::clone)?;
        Ok(self.carry_out(&decision, &input))
    }

    /// Makes the decision's writes to the children, and returns the names of those that changed.
    pub fn carry_out(&mut self, decision: &Decision, input: &DecisionInput) -> Vec<String> {
        let mut parent = input.parent.clone();
        let written = InMemory::carry_out(
            decision.conclusion(),
            &input.grant,
            &mut parent,
            &mut self.snapshot.children,
        );
        let children = written.changed.iter().filter(|(key, _)| *key != parent.key);
        children.map(|(key, _)| key.name.to_string()).collect()
    }

    /// Each child as `NAME=VALUE`.
    pub fn children(&self) -> Vec<String> {
        let describe = |child: &Object| {
            let object = child.value();
            let value = object["data"]["key"].as_str().unwrap();
            format!("{}={value}", child.key.name)
        };
        self.snapshot.children.values().map(describe).collect()
    }
}
