//! Random events happen to one parent. After each, a decision that may reuse earlier work must make the
//! same writes as one that may not.

use std::sync::Arc;

use fastrand::Rng;
use oarlock_core::{
    guest::Call,
    model::{Answer, Object, ObjectRef, Problem, Report, Request, RuleAction, Verdict, quick_hash},
};
use serde_json::{Map, Value, json};

use super::cluster::{Cluster, answered, config_map, configured_reconciler, policy_with_call};
use crate::{Decision, DecisionInput, Memo, Reuse, Revision, Settled, decide, hash_settings};

const SOURCES: [&str; 12] = [
    "status", "spec", "config", "children", "object", "health", "field", "get", "select", "quote",
    "clock", "random",
];

fn target(api_version: &str, kind: &str, name: &str) -> ObjectRef {
    ObjectRef {
        api_version: api_version.into(),
        kind: kind.into(),
        namespace: None,
        name: name.into(),
    }
}

/// Reads one of the [`SOURCES`], and returns something that depends on it.
fn read(source: &str, call: &mut Call, request: &Request) -> Value {
    let parse = |json: String| serde_json::from_str::<Value>(&json).unwrap();
    let data = |object: Object| object.value()["data"].take();
    // The Deployment sorts last.
    let last = || request.child_count().checked_sub(1);
    match source {
        "status" => parse(request.parent())["status"]["phase"].take(),
        "spec" => parse(request.parent_without_status())["spec"].take(),
        "config" => parse(call.config.to_string()),
        "children" => request.child_count().into(),
        "object" => {
            let child = last().and_then(|index| request.child_object(index));
            child.map_or(Value::Null, |json| parse(json)["status"].take())
        }
        "health" => json!(last().and_then(|index| request.child_health(index))),
        "field" => {
            let deployment = target("apps/v1", "Deployment", "app");
            request
                .child_field(deployment, "/status/readyReplicas".into())
                .into()
        }
        "get" => match call.reads.get(&target("v1", "Secret", "login")) {
            Ok(secret) => json!(secret.map(data)),
            Err(refusal) => refusal.reason.into(),
        },
        "select" => match call
            .reads
            .select("v1", "Secret", None, "tier=a", |_| Ok(()))
        {
            Ok(secrets) => secrets.into_iter().map(data).collect(),
            Err(refusal) => refusal.reason.into(),
        },
        "quote" => {
            let login = read("get", call, request);
            let name = login["password"].as_str().unwrap_or("nobody");
            call.reads.get(&target("v1", "Secret", name)).is_ok().into()
        }
        "clock" => call.read_clock().as_second().into(),
        _ => {
            call.reads.mark_unrepeatable();
            call.seed.into()
        }
    }
}

/// A plugin that puts a hash of some random sources into a ConfigMap. Its config is `setting`.
fn plugin(module: u64, setting: u8) -> Revision {
    let mut random = Rng::with_seed(module);
    let sources: Vec<_> = SOURCES
        .into_iter()
        .filter(|_| random.u8(..4) == 0)
        .collect();
    let config = Map::from_iter([("setting".into(), setting.into())]);
    configured_reconciler(&module.to_string(), &config, move |call, request| {
        if call.limits.children < 2 {
            return Err(Problem::invalid_output("it has too many children"));
        }
        let found: Vec<_> = sources.iter().map(|it| read(it, call, request)).collect();
        let deployment =
            json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "app"}});
        let manifests = [
            config_map("out", &quick_hash(found).to_string()),
            deployment,
        ];
        Ok(Answer {
            children: manifests.iter().map(answered).collect(),
            ..Answer::default()
        })
    })
}

fn judge(module: u8, call: &mut Call, mut object: Value) -> Result<Verdict, Problem> {
    let mut verdict = Verdict::default();
    let denies = module == 1 || (module == 2 && call.read_clock().as_second() % 2 == 1);
    if denies {
        verdict.reports.push(Report {
            rule: None,
            action: RuleAction::Deny,
            message: "not now".into(),
            field: None,
        });
    } else if module >= 3 {
        object["data"]["stamp"] = module.to_string().into();
        verdict.replacement = Some(object.to_string());
    }
    Ok(verdict)
}

/// The cluster, and what a host keeps about its one parent.
struct World {
    random: Rng,
    cluster: Cluster,
    parent: Value,
    module: u64,
    setting: u8,
    /// The grant's rules.
    reads: Value,
    children: Value,
    most_children: u32,
    seconds: i64,
    memo: Option<Memo>,
    settled: Option<Settled>,
    /// Every record that has been on the disk.
    saved: Vec<String>,
}

#[derive(Debug, Default)]
struct Counts {
    called: usize,
    reused: usize,
    confirmed: usize,
}

fn child_rules(kinds: usize) -> Value {
    let all = [
        json!({"apiVersion": "v1", "kind": "ConfigMap"}),
        json!({"apiVersion": "apps/v1", "kind": "Deployment"}),
    ];
    json!(all[..kinds])
}

impl World {
    fn new(seed: u64) -> Self {
        let metadata = json!({"namespace": "shop", "name": "web", "uid": "web-1", "generation": 1});
        Self {
            random: Rng::with_seed(seed),
            cluster: Cluster::default(),
            parent: json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": metadata}),
            module: seed,
            setting: 0,
            reads: json!([{"apiVersion": "v1", "kind": "Secret"}]),
            children: child_rules(2),
            most_children: 10,
            seconds: 0,
            memo: None,
            settled: None,
            saved: Vec::new(),
        }
    }

    fn edit_child(&mut self, name: &str, edit: impl Fn(&mut Value), is_drift: bool) {
        let mut children = self.cluster.snapshot.children.values_mut();
        if let Some(child) = children.find(|child| *child.key.name == *name) {
            let mut value = child.value();
            edit(&mut value);
            let edited = Object::parse(value).unwrap();
            *child = if is_drift {
                edited
            } else {
                edited.into_applied()
            };
        }
    }

    fn set_deployment_status(&mut self, ready: u8, note: u8) {
        let status = json!({
            "observedGeneration": 1, "replicas": 1, "updatedReplicas": 1,
            "readyReplicas": ready, "availableReplicas": ready, "collisionCount": note,
        });
        self.edit_child("app", |child| child["status"] = status.clone(), false);
    }

    /// No event changes a resourceVersion, as if etcd were restored each time. Each has few possible
    /// values, so earlier states come back.
    fn happen(&mut self) {
        let value = self.random.u8(..3);
        let is_rare = self.random.u8(..4) == 0;
        match self.random.u8(..20) {
            0 => self.parent["spec"] = json!({"value": value}),
            1 => self.parent["status"]["phase"] = value.into(),
            2 => self.parent["metadata"]["labels"] = json!({"team": value.to_string()}),
            3..=6 => self.set_deployment_status(u8::from(!is_rare), value),
            7 => self.edit_child("out", |child| child["data"]["key"] = "edited".into(), true),
            8 if is_rare => _ = self.cluster.snapshot.children.pop_last(),
            8 => _ = self.cluster.snapshot.children.pop_first(),
            9 | 10 => self.change_secret(value, is_rare),
            11 => self.setting = value,
            12 if is_rare => self.module = self.random.u64(..),
            13 => self.change_policy(is_rare),
            14 => self.change_read_rules(value),
            15 => self.children = child_rules(if is_rare { 1 } else { 2 }),
            16 => self.most_children = if is_rare { 1 } else { 10 },
            17 => self.restart(is_rare),
            _ => self.seconds += 1,
        }
    }

    fn change_secret(&mut self, value: u8, is_deleted: bool) {
        let name = self.random.choice(["login", "other"]);
        let labels = json!({"tier": self.random.choice(["a", "b"])});
        let metadata = json!({"namespace": "shop", "name": name, "labels": labels});
        let data = json!({"password": format!("hunter-{value}-hunter")});
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        let secret = Object::parse(secret).unwrap();
        let secrets = Arc::make_mut(&mut self.cluster.snapshot.reads);
        if is_deleted {
            secrets.remove(&secret.key);
        } else {
            secrets.insert(secret.key.clone(), secret);
        }
    }

    fn change_policy(&mut self, only_warns: bool) {
        let module = self.random.u8(..7);
        let mode = if only_warns { "Warn" } else { "Enforce" };
        let spec = json!({"mutating": true, "mode": mode});
        let policy = policy_with_call("guard", spec, &module.to_string(), move |call, object| {
            judge(module, call, object)
        });
        self.cluster.policies = Vec::from_iter(Some(policy).filter(|_| module < 5));
    }

    fn change_read_rules(&mut self, value: u8) {
        self.reads = match value {
            0 => json!([]),
            1 => json!([{"apiVersion": "v1", "kind": "Secret", "names": ["other"]}]),
            _ => json!([{"apiVersion": "v1", "kind": "Secret"}]),
        };
    }

    fn restart(&mut self, finds_stale_file: bool) {
        self.memo = None;
        let found = if finds_stale_file {
            self.random.choice(&self.saved)
        } else {
            self.saved.last()
        };
        self.settled = found.map(|json| serde_json::from_str(json).unwrap());
    }

    fn input(&mut self) -> DecisionInput {
        let mut input = self.cluster.input(&plugin(self.module, self.setting));
        let grant = Arc::make_mut(&mut input.grant);
        grant.reads = serde_json::from_value(self.reads.clone()).unwrap();
        grant.children = serde_json::from_value(self.children.clone()).unwrap();
        input.limits.children = self.most_children;
        input.parent = Object::parse(self.parent.clone()).unwrap();
        input.now = jiff::Timestamp::from_second(self.seconds).unwrap();
        input.seed = Some(self.random.u64(..));
        input.resync = self.random.u8(..40) == 0;
        input
    }

    /// Reconciles as a host does, and compares that with a decision that reuses nothing.
    fn reconcile(&mut self, counts: &mut Counts) -> Result<(), String> {
        let mut input = self.input();
        let fresh = decide(&input);
        let wanted = Writes::of(&fresh, &input);
        let settings = hash_settings(
            &input.grant,
            input.limits,
            &input.policies,
            &input.converter,
        );
        input.reuse = Some(Reuse {
            settings: Some(settings),
            memo: self.memo.clone(),
        });

        if self.settled.as_ref().is_some_and(|it| it.holds(&input)) {
            counts.confirmed += 1;
            if wanted != Writes::default() {
                return Err(format!("it is confirmed, but needs {wanted:?}"));
            }
            return Ok(());
        }

        let decision = decide(&input);
        match decision.usage {
            Some(_) => counts.called += 1,
            None => counts.reused += 1,
        }
        let writes = Writes::of(&decision, &input);
        if writes != wanted || decision.events != fresh.events || decision.queries != fresh.queries
        {
            return Err(format!("it has {writes:?}, but needs {wanted:?}"));
        }

        self.cluster.carry_out(&decision, &input);
        self.memo = decision.memo;
        if let Some(mut status) = writes.status {
            status["phase"] = self.parent["status"]["phase"].take();
            self.parent["status"] = status;
        } else if let Some(settled) = decision.settled {
            self.saved.push(serde_json::to_string(&settled).unwrap());
            self.settled = Some(settled);
        }
        Ok(())
    }
}

#[derive(Debug, Default, PartialEq)]
struct Writes {
    children: Vec<String>,
    status: Option<Value>,
    obstacle: Option<String>,
}

impl Writes {
    fn of(decision: &Decision, input: &DecisionInput) -> Self {
        let mut children = Vec::new();
        if let Ok(plan) = &decision.plan {
            let steps = plan.steps.iter().filter(|step| step.acts());
            children.extend(
                steps.map(|it| format!("{:?}", (it.ownership_patch, it.write, &it.manifest))),
            );
            children.extend(plan.due_prunes(&[]).iter().map(|it| it.key.to_string()));
        }
        let old = input.parent.status();
        let obstacle = decision.obstacle(&input.parent);
        let status = decision
            .conclusion()
            .status(&old, &input.parent, obstacle.as_ref());
        Self {
            children,
            status: (status != old).then_some(status),
            obstacle: obstacle.map(|it| it.to_string()),
        }
    }
}

#[test]
fn the_same_events_give_the_same_writes_with_reuse_and_without() {
    let mut counts = Counts::default();
    for seed in 0..100 {
        let mut world = World::new(seed);
        for event in 0..50 {
            world.happen();
            // With none, the next event comes before the host has seen this one.
            for _ in 0..world.random.u8(..4) {
                if let Err(fault) = world.reconcile(&mut counts) {
                    panic!("seed {seed}, event {event}: {fault}");
                }
            }
        }
        assert!(!world.saved.concat().contains("hunter"), "seed {seed}");
    }
    // Otherwise the comparison would show little.
    assert!(
        counts.reused > 500 && counts.confirmed > 500 && counts.called > 500,
        "{counts:?}"
    );
}
