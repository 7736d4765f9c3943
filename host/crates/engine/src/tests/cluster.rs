//! A cluster in memory that holds one parent.

use std::sync::Arc;

use oarlock_core::{
    api::Limits,
    children::Memory,
    model::{Grant, Object, Problem, Snapshot},
};
use oarlock_executor::backend::InMemory;
use serde_json::{Map, Value, json};

pub use crate::fake::*;
use crate::{Decision, DecisionInput, Policies, Policy, Revision, decide};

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
            outside: Arc::new(oarlock_core::model::Recorded::default()),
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
