use oarlock_core::{api::schema_of, model::marks};
use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};
use serde_json::json;

use super::*;
use crate::crd::{Schema, prune, versions};

const NAME: &str = "things.a.example";

/// A CRD with these versions, each with the fields of its spec. The last is stored.
fn crd(versions: &[(&str, Value)]) -> Value {
    let version = |(name, fields): &(&str, Value)| {
        let spec = json!({"type": "object", "properties": fields});
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}});
        let is_last = *name == versions[versions.len() - 1].0;
        json!({"name": name, "served": true, "storage": is_last, "schema": schema})
    };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": NAME},
        "spec": {
            "group": "a.example",
            "scope": "Namespaced",
            "names": {"kind": "Thing", "plural": "things"},
            "versions": Vec::from_iter(versions.iter().map(version)),
        },
    })
}

/// A CRD whose fields are the letters of `names`, each with this maximum.
fn lettered(names: &str, maximum: i64) -> Value {
    let field = |name: char| {
        (
            name.to_string(),
            json!({"type": "integer", "maximum": maximum}),
        )
    };
    crd(&[("v1", Value::Object(names.chars().map(field).collect()))])
}

fn fields<'a>(crd: &'a Value, version: &str) -> &'a Value {
    &schema_of(crd, version)["properties"]["spec"]["properties"]
}

/// `origin` is a controller, a plugin and its version.
fn brought(origin: &str, crd: &Value) -> ChildCrds {
    let words: Vec<_> = origin.split(' ').collect();
    let description =
        json!({"name": words[1], "version": words[2], "childCrds": [crd.to_string()]});
    ChildCrds::of(
        &Description::parse(&description.to_string()).unwrap(),
        words[0],
    )
    .unwrap()
}

fn written_by(manager: &str, mut crd: Value) -> Value {
    let owned = json!({"f:spec": {"f:group": {}, "f:versions": {}}});
    crd["metadata"]["managedFields"] = json!([{"manager": manager, "fieldsV1": owned}]);
    crd
}

fn loaded(origin: &str, crd: &Value) -> Value {
    written_by(
        marks::COMMAND_MANAGER,
        brought(origin, crd).to_create(NAME).unwrap(),
    )
}

/// The CRD during the steps and at the end. As in the host, the second move knows nothing of the first.
fn roll_out(live: &Value, own: ChildCrds, replaced: Option<ChildCrds>) -> Result<[Value; 2]> {
    let stored = |before: &Value, crd: Value| match has_same_versions(before, &crd) {
        true => crd,
        false => written_by("oarlock/any", crd),
    };
    let mut upgrade = CrdUpgrade {
        own,
        replaced,
        pinned: Vec::new(),
    };
    let extended = stored(live, upgrade.of(NAME, live)?.extended(live)?);
    upgrade.replaced = None;
    let settled = stored(&extended, upgrade.of(NAME, &extended)?.settled(&extended)?);
    Ok([extended, settled])
}

#[test]
fn only_a_crd_that_is_known_to_be_newer_replaces_the_live_one() {
    use Treatment::*;
    let ours = loaded("a chart 2.0.0", &lettered("ab", 5));
    let helms = written_by("helm", lettered("ab", 5));
    let changed_since = written_by("flux", ours.clone());
    for (live, origin, names, wanted) in [
        (&ours, "a chart 10.0.0", "a", Replace),
        (&ours, "b chart v2.1.0", "a", Replace),
        (&ours, "a chart 2.0.0", "a", Replace),
        (&ours, "a chart 2.0.0-rc.1", "abc", Widen),
        (&ours, "b chart 1.0.0", "abc", Add),
        (&ours, "b chart 2.0.0", "ab", Add),
        (&ours, "b other 9.0.0", "ac", Add),
        (&ours, "b other 0.1.0", "abc", Replace),
        (&helms, "a chart 1.0.0", "abc", Replace),
        (&helms, "a chart 1.0.0", "ac", Widen),
        (&helms, "a chart 1.0.0", "a", Add),
        (&changed_since, "a chart 3.0.0", "a", Add),
    ] {
        let own = brought(origin, &lettered(names, 9));
        let upgrade = CrdUpgrade {
            own,
            replaced: None,
            pinned: Vec::new(),
        };
        assert_eq!(
            upgrade.of(NAME, live).unwrap().treatment,
            wanted,
            "{origin} {names}"
        );
    }
}

#[test]
fn a_crd_from_helm_that_equals_the_current_revisions_follows_a_version_that_is_only_stricter() {
    let [old, new] = [lettered("a", 9), lettered("a", 5)];
    let replaced = Some(brought("a chart 1.0.0", &old));
    let live = written_by("helm", old);
    let [extended, settled] = roll_out(&live, brought("a chart 1.1.0", &new), replaced).unwrap();
    assert_eq!(
        [&extended["spec"], &settled["spec"]],
        [&live["spec"], &new["spec"]]
    );
}

#[test]
fn a_new_fields_default_comes_with_the_first_step_and_a_changed_one_at_the_end() {
    let text = |default: &str| json!({"type": "string", "default": default});
    let live = loaded("a chart 1.0.0", &crd(&[("v1", json!({"a": text("old")}))]));
    let own = crd(&[("v1", json!({"a": text("new"), "b": text("new")}))]);
    let [extended, settled] = roll_out(&live, brought("a chart 2.0.0", &own), None).unwrap();
    assert_eq!(
        *fields(&extended, "v1"),
        json!({"a": text("old"), "b": text("new")})
    );
    assert_eq!(settled["spec"], own["spec"]);
}

#[test]
fn the_host_sets_no_conversion_webhook_and_stores_nothing_that_a_serving_revision_cannot_convert() {
    let webhook = |mut crd: Value| {
        versions::set_webhook(&mut crd, json!({"url": "https://a.example"}));
        crd
    };
    let old = crd(&[("v1", json!({}))]);
    let new = webhook(crd(&[("v1", json!({})), ("v2", json!({}))]));
    let [first, second] = ["a chart 1.0.0", "a chart 2.0.0"];
    let error = roll_out(&loaded(first, &old), brought(second, &new), None).unwrap_err();
    assert!(
        error.to_string().contains("needs a conversion webhook"),
        "{error}"
    );

    let live = loaded(first, &webhook(old.clone()));
    let [extended, settled] = roll_out(&live, brought(second, &new), None).unwrap();
    assert_eq!(versions::storage(&settled).unwrap(), "a.example/v2");
    let pinned = vec![brought(first, &old)];
    let upgrade = CrdUpgrade {
        own: brought(second, &new),
        replaced: None,
        pinned,
    };
    let with_pin = upgrade
        .of(NAME, &extended)
        .unwrap()
        .settled(&extended)
        .unwrap();
    assert_eq!(versions::storage(&with_pin).unwrap(), "a.example/v1");

    let error = roll_out(&settled, brought(first, &old), Some(brought(second, &new))).unwrap_err();
    assert!(
        error.to_string().contains("stored as a.example/v2"),
        "{error}"
    );
}

#[test]
fn what_the_api_server_does_not_store_is_no_change() {
    let live = crd(&[("v1", json!({"a": {"type": "number", "maximum": 1}}))]);
    let field = json!({"type": "number", "maximum": 1.0, "nullable": false, "description": ""});
    assert_eq!(patch(&live, &crd(&[("v1", json!({"a": field}))])), None);
    let field = json!({"type": "number", "maximum": 1, "default": 0});
    assert!(patch(&live, &crd(&[("v1", json!({"a": field}))])).is_some());
}

/// The schemas that a field may have, each with a value that it accepts.
fn field_choices() -> Vec<(Value, Value)> {
    let object = |name: &str| json!({"type": "object", "properties": {name: {"type": "string"}}});
    vec![
        (json!({"type": "integer", "maximum": 3}), json!(3)),
        (json!({"type": "integer", "minimum": 7}), json!(7)),
        (json!({"type": "string", "enum": ["x"]}), json!("x")),
        (json!({"type": "string", "enum": ["y"]}), json!("y")),
        (object("p"), json!({"p": "1"})),
        (object("q"), json!({"q": "1"})),
        (
            json!({"type": "array", "items": object("p")}),
            json!([{"p": "1"}]),
        ),
        (
            json!({"type": "array", "items": {"type": "string"}}),
            json!(["1"]),
        ),
    ]
}

/// A CRD, and an object that has all of its fields.
fn crds() -> impl Strategy<Value = (Value, Value)> {
    let fields = prop::collection::btree_map("[abc]", prop::sample::select(field_choices()), 1..4);
    (fields, prop::sample::select(vec!["v1", "v2"])).prop_map(|(fields, version)| {
        let (mut schemas, mut spec) = (json!({}), json!({}));
        for (name, (schema, value)) in fields {
            schemas[&name] = schema;
            spec[&name] = value;
        }
        (crd(&[(version, schemas)]), json!({"spec": spec}))
    })
}

fn keeps(schema: &Value, object: &Value) -> bool {
    let has_types = |name: &String| {
        let field = &schema["properties"]["spec"]["properties"][name];
        let value = &object["spec"][name];
        let is_list = field["type"] == "array";
        field["type"].is_null()
            || (is_list == value.is_array() && (field["type"] == "object") == value.is_object())
    };
    object["spec"].as_object().unwrap().keys().all(has_types)
        && prune(schema, &mut object.clone()).is_empty()
}

proptest! {
    #![proptest_config(Config { cases: 300, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_sequence_of_upgrades_and_undos_loses_a_value_or_refuses_what_a_serving_revision_writes(
        releases in prop::collection::vec(crds(), 4),
        order in prop::collection::vec(0..4usize, 1..5),
    ) {
        let of = |index: usize| brought(&format!("a chart {index}.0.0"), &releases[index].0);
        let accepts = |crd: &Value, index: usize| {
            let (own, object) = &releases[index];
            let schema = schema_of(crd, &versions::storage(own).unwrap());
            keeps(schema, object) && Schema::new(schema).unwrap().violations(object).is_empty()
        };
        let mut live = loaded("a chart 0.0.0", &releases[0].0);
        let mut served = vec![0];
        for next in order {
            let current = served[served.len() - 1];
            let [extended, settled] = roll_out(&live, of(next), Some(of(current))).unwrap();
            prop_assert!(accepts(&extended, current) && accepts(&extended, next), "{extended}");
            prop_assert!(accepts(&settled, next), "{settled}");
            served.push(next);
            for crd in [&extended, &settled] {
                let stored = schema_of(crd, &versions::storage(crd).unwrap());
                for index in &served {
                    prop_assert!(keeps(stored, &releases[*index].1), "{index} in {crd}");
                }
            }
            let [_, again] = roll_out(&settled, of(next), None).unwrap();
            prop_assert!(has_same_versions(&again, &settled), "{again} after {settled}");

            // As the API server does.
            live = settled;
            live["status"]["storedVersions"] = json!(Vec::from_iter(served.iter().map(|it| &releases[*it].0["spec"]["versions"][0]["name"])));
        }
    }
}
