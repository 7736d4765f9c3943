//! Seeded property tests of the planner and the executor together, on objects in memory.

use std::collections::BTreeMap;

use oarlock_core::{
    children::{Conclusion, Family, Plan, PlanContext, Stage, check},
    model::{
        Answer, AnsweredChild, Body, ChildOptions, Grant, Object, ObjectKey, OwnNamespaces,
        Problem, Snapshot, marks,
    },
};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::{Value, json};

use crate::backend::InMemory;

const KINDS: [&str; 3] = ["ConfigMap", "Service", "Secret"];
const NAMESPACES: [&str; 3] = ["shop", "team-a", "kube-system"];

type Children = BTreeMap<ObjectKey, Object>;
/// Indexes of a kind, a namespace and a name.
type Place = (usize, usize, u8);

/// A child's content, its label, its options `recreate`, `create_only`, `retain`, `once` and
/// `needed_by_finalize`, its epoch, and the choices of an earlier child for `after` and `update_after`.
type Traits = (u8, u8, [bool; 5], Option<u8>, Option<usize>, Option<usize>);

fn parent() -> Object {
    let metadata = json!({"name": "p", "namespace": "shop", "uid": "parent"});
    Object::parse(json!({"apiVersion": "x.example/v1", "kind": "Thing", "metadata": metadata}))
        .unwrap()
}

/// Grants the first two kinds in the first two namespaces.
fn grant() -> Grant {
    let rule =
        |kind| json!({"apiVersion": "v1", "kind": kind, "namespaces": [".", "team-*", "kube-*"]});
    let children = serde_json::from_value(json!([rule(KINDS[0]), rule(KINDS[1])])).unwrap();
    Grant {
        controller: "things".into(),
        children,
        ..Grant::default()
    }
}

fn manifest((kind, namespace, name): Place) -> Value {
    json!({"apiVersion": "v1", "kind": KINDS[kind], "metadata": {"name": format!("c{name}"), "namespace": NAMESPACES[namespace]}})
}

/// Generates answers that use the first `reach` kinds and namespaces. With 2 every child is
/// granted, and with 3 some are not. With `lasting`, children may be create-only, renewed, retained or `once`.
fn answers(reach: usize, lasting: bool) -> impl Strategy<Value = Answer> {
    let child = (
        0..3u8,
        0..2u8,
        any::<[bool; 5]>(),
        prop::option::of(0..2u8),
        prop::option::of(any::<usize>()),
        prop::option::of(any::<usize>()),
    );
    prop::collection::btree_map((0..reach, 0..reach, 0..3u8), child, 0..7).prop_map(
        move |children| {
            let child =
                |(index, (place, (content, label, flags, epoch, after, update_after))): (
                    usize,
                    (Place, Traits),
                )| {
                    let mut manifest = manifest(place);
                    manifest["data"] = json!({"content": content});
                    manifest["metadata"]["labels"] = json!({"label": label.to_string()});
                    let earlier = |pick: Option<usize>| {
                        Vec::from_iter(pick.and_then(|pick| pick.checked_rem(index)))
                    };
                    let options = ChildOptions {
                        recreate: flags[0],
                        create_only: lasting && flags[1],
                        epoch: epoch
                            .filter(|_| lasting && !flags[3])
                            .map(|it| it.to_string()),
                        retain: lasting && flags[2],
                        once: lasting && flags[3],
                        needed_by_finalize: flags[4],
                        ready: None,
                        after: earlier(after),
                        update_after: earlier(update_after),
                    };
                    AnsweredChild {
                        body: Body::Manifest(manifest.to_string()),
                        options,
                        mutated: None,
                    }
                };
            Answer {
                children: children.into_iter().enumerate().map(child).collect(),
                ..Answer::default()
            }
        },
    )
}

/// Generates objects that the parent may not change, although they look like its children.
fn strangers() -> impl Strategy<Value = Children> {
    prop::collection::btree_map((0..3usize, 0..3usize, 0..3u8), 0..5u8, 0..8).prop_map(|strangers| {
        let stranger = |(place, disguise): (Place, u8)| {
            let mut value = manifest(place);
            let key = Object::parse(value.clone()).unwrap().key.clone();
            let mut claim = json!({marks::PARENT: parent().key.to_mark(), marks::PARENT_UID: "parent", marks::IDENTITY: key.to_mark()});
            match disguise {
                0 => claim = json!({}),
                1 => claim[marks::IDENTITY] = "ConfigMap/shop/original".into(),
                2 => claim[marks::PARENT] = "Thing.x.example/shop/other".into(),
                3 if !grant().may_write(&key, &OwnNamespaces::of(&parent().key)) => {}
                _ => value["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "x", "controller": true}]),
            }
            value["metadata"]["annotations"] = claim;
            value["metadata"]["labels"] = json!({marks::CONTROLLER: "things"});
            (key, Object::parse(value).unwrap())
        };
        strangers.into_iter().map(stranger).collect()
    })
}

/// Plans and executes once, and returns the keys of the children that changed.
fn reconcile(answer: &Answer, children: &mut Children) -> Result<Vec<ObjectKey>, Problem> {
    let parent = parent();
    let grant = grant();
    let view = Snapshot {
        children: children.clone(),
        ..Snapshot::default()
    };
    let family = Family::of(&parent, &grant, &view);
    let context = PlanContext {
        outside: &oarlock_core::model::Recorded::default(),
        now: Default::default(),
        grant: &grant,
        parent: &parent,
        family: &family,
        view: &view,
        memory: &Default::default(),
        released: &Default::default(),
        finalizes: false,
        root_budget: 100,
    };

    let plan = Plan::serve(check(answer.clone(), context)?, context, false);
    let conclusion = Conclusion {
        stage: Stage::Serve,
        plan: Ok(&plan),
        mask: &Default::default(),
        now: Default::default(),
    };
    let written = InMemory::carry_out(conclusion, &grant, &mut parent.clone(), children);
    assert!(written.failures.is_empty() && !written.stale, "{written:?}");
    let changed = written.changed.into_iter().map(|(key, _)| key);
    Ok(changed.filter(|key| *key != parent.key).collect())
}

/// Reconciles until nothing changes, and returns the number of reconciles that wrote.
fn settle(answer: &Answer, children: &mut Children) -> usize {
    (0..=answer.children.len() + children.len() + 1)
        .position(|_| reconcile(answer, children).unwrap().is_empty())
        .expect("it never settles")
}

/// The children without their resourceVersion and their source mark, which is not added or removed when only the options
/// change.
fn contents(children: &Children) -> Vec<Value> {
    let content = |child: &Object| {
        let mut value = child.value();
        value["metadata"]["annotations"][marks::SOURCE].take();
        value["metadata"]["resourceVersion"].take();
        value
    };
    children.values().map(content).collect()
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn executing_a_plan_leaves_nothing_to_plan(first in answers(2, true), second in answers(2, true)) {
        let mut children = Children::new();
        prop_assert!(settle(&first, &mut children) <= 1);
        // Each recreated child needs another reconcile, and so does each level of the order that
        // is pruned.
        let recreated = second.children.iter().filter(|child| child.options.recreate).count();
        let levels = children.values().map(|child| child.order()).max().unwrap_or(0) as usize;
        prop_assert!(settle(&second, &mut children) <= 1 + recreated + levels);
    }

    #[test]
    fn going_from_one_answer_to_another_equals_starting_with_the_other(first in answers(2, false), second in answers(2, false)) {
        let (mut changed, mut fresh) = (Children::new(), Children::new());
        settle(&first, &mut changed);
        settle(&second, &mut changed);
        settle(&second, &mut fresh);
        prop_assert_eq!(contents(&changed), contents(&fresh));
    }

    #[test]
    fn no_step_touches_what_is_not_owned_or_not_granted(
        strangers in strangers(),
        answers in prop::collection::vec(prop_oneof![answers(2, true), answers(3, true)], 1..5),
    ) {
        let mut children = strangers.clone();
        for answer in &answers {
            for key in reconcile(answer, &mut children).unwrap_or_default() {
                prop_assert!(!strangers.contains_key(&key), "{key} is a stranger");
                prop_assert!(*key.kind.kind != *KINDS[2] && *key.namespace != *NAMESPACES[2], "{key} is not granted");
            }
        }
    }

    #[test]
    fn an_incomplete_answer_deletes_no_child_that_it_leaves_out(first in answers(2, true), second in answers(2, true)) {
        let mut children = Children::new();
        settle(&first, &mut children);
        let before: Vec<_> = children.keys().cloned().collect();
        settle(&Answer { incomplete: Some("waiting".into()), ..second }, &mut children);
        prop_assert!(before.iter().all(|key| children.contains_key(key)));
    }

    #[test]
    fn a_retained_child_outlasts_its_absence(answer in answers(2, true)) {
        let mut children = Children::new();
        settle(&answer, &mut children);
        settle(&Answer::default(), &mut children);
        prop_assert_eq!(children.len(), answer.children.iter().filter(|child| child.options.retain).count());
    }
}
