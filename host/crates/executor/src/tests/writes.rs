//! Tests of what the executor writes, and leaves unwritten, when the objects are not as the plan saw them.

use std::collections::BTreeMap;

use oarlock_core::{
    children::{Conclusion, Family, Plan, PlanContext, Stage, Written, check},
    migration::children::UnmarkedChildren,
    model::{Answer, AnsweredChild, Body, ChildOptions, Grant, Object, ObjectKey, Snapshot, marks},
};
use oarlock_kube::Resource;
use serde_json::{Value, json};

use crate::{Executor, backend::InMemory};

/// A parent with its children.
#[derive(Clone)]
struct Cluster {
    parent: Object,
    children: BTreeMap<ObjectKey, Object>,
}

fn grant() -> Grant {
    Grant {
        controller: "things".into(),
        parent: serde_json::from_value(json!({"apiVersion": "x.example/v1", "kind": "Thing"}))
            .unwrap(),
        children: serde_json::from_value(json!([{"apiVersion": "v1", "kind": "ConfigMap"}]))
            .unwrap(),
        ..Grant::default()
    }
}

fn manifest(name: &str, value: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"key": value}}).to_string()
}

fn config_map(name: &str, value: &str) -> AnsweredChild {
    AnsweredChild {
        body: Body::Manifest(manifest(name, value)),
        options: ChildOptions::default(),
        mutated: None,
    }
}

/// Changes an object as someone else would.
fn edit(object: &mut Object, change: impl FnOnce(&mut Value)) {
    let mut value = object.value();
    change(&mut value);
    value["metadata"]["resourceVersion"] = (object.version + 1).to_string().into();
    *object = Object::parse(value).unwrap().into_applied();
}

impl Cluster {
    /// A parent that has these children already.
    fn with(children: &[AnsweredChild]) -> Self {
        let metadata = json!({"namespace": "shop", "name": "a", "uid": "parent", "generation": 1});
        let parent = Object::parse(
            json!({"apiVersion": "x.example/v1", "kind": "Thing", "metadata": metadata}),
        );
        let mut cluster = Self {
            parent: parent.unwrap(),
            children: BTreeMap::new(),
        };
        cluster.carry_out(&cluster.plan(children));
        cluster
    }

    fn plan(&self, children: &[AnsweredChild]) -> Plan {
        let grant = grant();
        let view = Snapshot {
            children: self.children.clone(),
            ..Snapshot::default()
        };
        let context = PlanContext {
            outside: &oarlock_core::model::Recorded::default(),
            now: Default::default(),
            grant: &grant,
            parent: &self.parent,
            family: &Family::of(&self.parent, &grant, &view),
            view: &view,
            memory: &Default::default(),
            released: &Default::default(),
            finalizes: false,
            root_budget: 100,
        };
        let answer = Answer {
            children: children.to_vec(),
            ..Answer::default()
        };
        Plan::serve(check(answer, context).unwrap(), context, false)
    }

    fn carry_out(&mut self, plan: &Plan) -> Written {
        let conclusion = Conclusion {
            stage: Stage::Serve,
            plan: Ok(plan),
            mask: &Default::default(),
            now: Default::default(),
        };
        InMemory::carry_out(conclusion, &grant(), &mut self.parent, &mut self.children)
    }

    fn child(&mut self, name: &str) -> &mut Object {
        self.children
            .values_mut()
            .find(|it| *it.key.name == *name)
            .unwrap()
    }

    /// Each child as `NAME=VALUE`.
    fn contents(&self) -> Vec<String> {
        let describe = |child: &Object| {
            format!(
                "{}={}",
                child.key.name,
                child.field("/data/key").as_str().unwrap()
            )
        };
        self.children.values().map(describe).collect()
    }

    fn backend(&self) -> InMemory {
        let mut objects = self.children.clone();
        objects.insert(self.parent.key.clone(), self.parent.clone());
        InMemory::new(objects)
    }
}

fn parent_resource() -> Resource {
    Resource::known("x.example/v1", "Thing", true)
}

#[test]
fn a_plan_is_carried_out_with_its_status_and_the_next_has_nothing_to_write() {
    let mut cluster = Cluster::with(&[config_map("kept", "old"), config_map("dropped", "old")]);
    assert_eq!(cluster.parent.field("/status/conditions/0/status"), "True");

    let answer = [config_map("kept", "new"), config_map("added", "new")];
    cluster.carry_out(&cluster.plan(&answer));
    assert_eq!(cluster.contents(), ["added=new", "kept=new"]);
    assert_eq!(cluster.carry_out(&cluster.plan(&answer)).changed, []);
}

#[test]
fn a_conflict_leaves_out_what_follows_that_child_and_every_prune_but_no_other_write() {
    let mut cluster = Cluster::with(&[config_map("first", "old"), config_map("dropped", "old")]);
    let mut follower = config_map("follower", "new");
    follower.options.after = vec![0];
    let plan = cluster.plan(&[
        config_map("first", "new"),
        follower,
        config_map("other", "new"),
    ]);
    edit(cluster.child("first"), |it| {
        it["data"]["key"] = "theirs".into()
    });

    let written = cluster.carry_out(&plan);
    assert!(written.stale && written.failures.is_empty(), "{written:?}");
    assert_eq!(written.stale_keys, [cluster.child("first").key.clone()]);
    assert_eq!(
        cluster.contents(),
        ["dropped=old", "first=theirs", "other=new"]
    );
}

#[test]
fn a_create_does_not_overwrite_an_object_that_has_appeared_since_the_plan() {
    let plan = Cluster::with(&[]).plan(&[config_map("a", "ours")]);
    let mut cluster = Cluster::with(&[config_map("a", "theirs")]);
    assert!(cluster.carry_out(&plan).stale);
    assert_eq!(cluster.contents(), ["a=theirs"]);
}

#[test]
fn a_child_is_deleted_and_named_in_an_event_only_if_the_parent_is_still_as_it_was_planned() {
    for is_edited in [false, true] {
        let mut cluster = Cluster::with(&[config_map("a", "old")]);
        let (plan, planned_parent) = (cluster.plan(&[]), cluster.parent.clone());
        if is_edited {
            edit(&mut cluster.parent, |it| it["spec"] = json!({"wants": "a"}));
        }

        let (backend, grant, resource) = (cluster.backend(), grant(), parent_resource());
        let mut executor = Executor::new(&backend, &grant, &resource, &planned_parent);
        let result = InMemory::run(executor.execute(&plan, Stage::Serve));
        let events: Vec<_> = executor
            .take_notices()
            .deletes
            .into_iter()
            .map(|it| it.message)
            .collect();
        let changed = executor.finish().changed;
        if is_edited {
            assert!(result.is_err() && changed.is_empty() && events.is_empty());
        } else {
            assert_eq!(changed, [(cluster.child("a").key.clone(), None)]);
            assert_eq!(
                events,
                ["deleting ConfigMap shop/a: left out of the plugin's answer"]
            );
        }
    }
}

#[test]
fn a_child_of_format_1_gets_its_source_mark_before_a_changed_policy_could_recreate_it() {
    let answer = |mutated: Option<&str>| {
        let mut child = config_map("a", "own");
        child.options.recreate = true;
        child.mutated = mutated.map(|value| manifest("a", value));
        [child]
    };
    let mut cluster = Cluster::with(&answer(Some("mutated")));
    let mark = cluster.child("a").annotation(marks::SOURCE).unwrap();
    edit(cluster.child("a"), |it| {
        it["metadata"]["annotations"][marks::SOURCE] = Value::Null
    });

    let mut unmarked = UnmarkedChildren::default();
    let mut plan = cluster.plan(&answer(Some("mutated")));
    assert!(unmarked.to_mark_before(&plan).is_empty() && !plan.writes());
    unmarked.learn_from(&mut plan);

    let plan = cluster.plan(&answer(None));
    assert!(
        plan.steps[0].creates(),
        "without the mark it would be recreated"
    );
    let [(_, source)] = unmarked.to_mark_before(&plan)[..] else {
        panic!("it is not marked");
    };
    assert_eq!(marks::source_to_text(source), mark);
    edit(cluster.child("a"), |it| {
        it["metadata"]["annotations"][marks::SOURCE] = mark.into()
    });
    assert!(!cluster.plan(&answer(None)).writes());
}

fn renewed(value: &str, epoch: &str) -> AnsweredChild {
    let mut child = config_map("password", value);
    child.options.epoch = Some(epoch.into());
    child
}

#[test]
fn a_child_gets_new_content_only_with_a_new_epoch_and_never_with_its_first() {
    let mut cluster = Cluster::with(&[config_map("password", "in use")]);
    for (value, epoch, expected) in [
        ("a", "1", "password=in use"),
        ("b", "1", "password=in use"),
        ("c", "2", "password=c"),
        ("d", "2", "password=c"),
    ] {
        cluster.carry_out(&cluster.plan(&[renewed(value, epoch)]));
        assert_eq!(cluster.contents(), [expected]);
    }
}

#[test]
fn a_renewal_that_waits_stays_due_though_the_childs_other_marks_are_patched() {
    let mut cluster = Cluster::with(&[renewed("old", "1")]);
    let mut first = config_map("first", "new");
    first.options.ready = Some(false);
    let mut password = renewed("new", "2");
    password.options.after = vec![0];
    password.options.retain = true;
    cluster.carry_out(&cluster.plan(&[first.clone(), password.clone()]));
    assert!(cluster.child("password").is_retained());
    assert_eq!(cluster.contents(), ["first=new", "password=old"]);

    first.options.ready = None;
    cluster.carry_out(&cluster.plan(&[first, password]));
    assert_eq!(cluster.contents(), ["first=new", "password=new"]);
}
