//! Makes a random fleet of Widgets, and random versions of the puppet that serves or decorates them.

use fastrand::Rng;

use crate::support::*;

pub const KINDS: [&str; 6] = [
    "ConfigMap",
    "Secret",
    "Service",
    "PersistentVolumeClaim",
    "Deployment",
    "Job",
];
/// A patch is of a ConfigMap that is there from the start.
const RECORD_KINDS: [&str; 2] = ["External", "Patch"];
/// How many children a parent may have. Each has a number, and one kind in all versions.
const SLOTS: usize = 9;

/// What stays the same through one seed's changes.
pub struct Design {
    random: Rng,
    pub decorates: bool,
    pub size: usize,
    kinds: Vec<&'static str>,
}

/// One module with its CRD, and one config.
#[derive(Clone)]
pub struct Version {
    number: usize,
    finalizes: bool,
    /// The defaults that the CRD gives to a parent's spec, which is a part of the parent's script.
    defaults: Value,
    /// The child in each slot, as in a script but without its order.
    slots: Vec<Option<Value>>,
    pub config: Value,
}

impl Design {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let kinds = [&KINDS[..], &RECORD_KINDS, &RECORD_KINDS].concat();
        Self {
            decorates: seed % 3 == 1,
            size: random.usize(2..=5),
            kinds: (0..SLOTS)
                .map(|_| kinds[random.usize(..kinds.len())])
                .collect(),
            random,
        }
    }

    fn happens(&mut self, percent: u8) -> bool {
        self.random.u8(..100) < percent
    }

    pub fn rollout(&mut self) -> Value {
        let steps = if self.random.bool() {
            json!([])
        } else {
            Value::Null
        };
        json!({"minReady": "0s", "steps": steps})
    }

    /// Some leave their value to the CRD's default.
    pub fn parents(&mut self) -> Vec<Value> {
        let parent = |index: usize| match self.random.bool() {
            true => widget(&format!("p{index}"), json!({"value": index.to_string()})),
            false => widget(&format!("p{index}"), json!({})),
        };
        (0..self.size).map(parent).collect()
    }

    fn slots_of(&self, kind: &str) -> Vec<usize> {
        Vec::from_iter((0..SLOTS).filter(|slot| self.kinds[*slot] == kind))
    }

    /// The objects that are there to be patched.
    pub fn targets(&self) -> Vec<Value> {
        let slots = self.slots_of("Patch");
        let names = (0..self.size)
            .flat_map(|it| slots.iter().map(move |slot| format!("shop/p{it}-{slot}")));
        Vec::from_iter(names.map(|name| object("ConfigMap", &name, json!({"data": {"key": "a"}}))))
    }

    /// Does what people do between two rollouts: it may put something where a child could be, and pause a parent.
    pub fn disturb(&mut self, world: &World, api: &OutsideApi) {
        let parent = format!("shop/p{}", self.random.usize(..self.size));
        for slot in self
            .slots_of("External")
            .into_iter()
            .filter(|it| it % 2 == 0)
        {
            let path = format!("/things/{parent}-{slot}");
            if !api.paths().contains(&path) {
                api.set(&path, Some(json!({"size": 1})));
            }
        }
        for slot in self.slots_of("ConfigMap") {
            let name = format!("{parent}-{slot}");
            if !world.has("ConfigMap", &name) {
                world.apply(object(
                    "ConfigMap",
                    &name,
                    json!({"data": {"key": "by hand"}}),
                ));
            }
        }
        if self.happens(15) && world.has("Widget", &parent) {
            let paused = json!({"metadata": {"annotations": {"oarlock.dev/paused": "true"}}});
            world.patch("Widget", &parent, paused);
        }
    }

    pub fn module(&self, version: &Version) -> Vec<u8> {
        let mut parent = json!({"apiVersion": "test.example/v1", "kind": "Widget", "allowLabels": ["tier"], "allowDelete": true});
        parent["allowAnnotations"] = json!(["note"]);
        let mut children = rules(&KINDS);
        children[0]["adoption"] = "Uncontrolled".into();
        children[0]["ignoreFields"] = json!(["/data/ignored"]);
        let mut description = json!({"name": "widgets", "version": format!("1.0.{}", version.number), "children": children});
        description["endpoints"] = json!([endpoint_request()]);
        description["patches"] = json!([merged(rule("ConfigMap"), json!({"fields": ["/data"]}))]);
        if self.decorates {
            parent["role"] = "Decorate".into();
            parent["allowConditions"] = json!(["Checked"]);
            parent["allowAnnotations"] = json!(["note", "once.oarlock.dev/*"]);
        } else {
            let pairs =
                json!({"type": "array", "items": {"type": "array", "items": {"type": "string"}}});
            let mut fields = json!({"value": {"type": "string"}, "annotations": pairs});
            for (name, default) in version.defaults.as_object().unwrap() {
                fields[name]["default"] = default.clone();
            }
            let mut crd = crd("Widget", "Namespaced", true);
            crd["spec"]["versions"][0] = merged(
                widget_version("v1", fields, json!({})),
                json!({"storage": true}),
            );
            description["crd"] = crd;
        }
        description["parent"] = parent;
        described(
            if version.finalizes {
                "puppet-finalizing"
            } else {
                "puppet"
            },
            &description,
        )
    }

    pub fn first_version(&mut self) -> Version {
        let mut version = Version {
            number: 0,
            finalizes: self.happens(30),
            defaults: json!({}),
            slots: (0..SLOTS)
                .map(|slot| self.happens(60).then(|| self.child(slot)))
                .collect(),
            config: json!({}),
        };
        version.config["all"] = self.script(&version.slots, false);
        version
    }

    /// The last version may leave parents waiting, and have writes that are refused.
    pub fn next_version(&mut self, old: &Version, is_last: bool) -> Version {
        let mut new = old.clone();
        if self.happens(50) {
            new.number += 1;
            new.finalizes ^= self.happens(40);
            if self.happens(50) {
                new.defaults["value"] = "default".into();
            }
            if self.happens(50) {
                new.defaults["annotations"] = json!([["note", "default"]]);
            }
            if self.happens(30) && !is_last {
                return new;
            }
        }
        new.slots = self.changed(&old.slots, 45);
        new.config = json!({"all": self.script(&new.slots, is_last)});
        if self.happens(50) {
            let slots = self.changed(&new.slots, 30);
            let mut script = self.script(&slots, is_last);
            script["deleteParent"] = self.happens(20).into();
            new.config[format!("p{}", self.random.usize(..self.size))] = script;
        }
        new
    }

    fn changed(&mut self, slots: &[Option<Value>], percent: u8) -> Vec<Option<Value>> {
        let mut slots = slots.to_vec();
        for (slot, child) in slots.iter_mut().enumerate() {
            if !self.happens(percent) {
                continue;
            }
            let other = self.child(slot);
            *child = match (child.take(), self.random.u8(..4)) {
                (Some(_), 0) => None,
                (Some(old), 1) => Some(with_content_of(&old, other)),
                (Some(old), 2) => Some(with_content_of(&other, old)),
                _ => Some(other),
            };
        }
        slots
    }

    fn child(&mut self, slot: usize) -> Value {
        let kind = self.kinds[slot];
        let word = ["a", "b", "c$value"][self.random.usize(..3)];
        let number = self.random.u8(1..=2);
        let mut fields = match kind {
            "External" | "Patch" => return self.record(slot, word, number),
            "ConfigMap" => json!({"data": {"key": word, "ignored": number.to_string()}}),
            "Secret" => json!({"stringData": {"key": word}}),
            "Service" => json!({"spec": {"selector": {"app": word}, "ports": [{"port": number}]}}),
            "PersistentVolumeClaim" => json!({"spec": claim("", "1Gi")["manifest"]["spec"]}),
            "Deployment" => merged(
                deployment_spec(pod_spec(word)),
                json!({"spec": {"replicas": number}}),
            ),
            _ => job_spec(word),
        };
        if self.happens(30) {
            fields["metadata"] = json!({"labels": {"extra": word}});
        }
        let mut child = child(kind, &format!("$name-{slot}"), fields);
        for (option, percent) in [
            ("recreate", 20),
            ("createOnly", 12),
            ("retain", 15),
            ("neededByFinalize", 10),
            ("once", 10),
            ("ready", 10),
        ] {
            child[option] = self.happens(percent).into();
        }
        if kind == "Job" {
            // A Job cannot be changed in place.
            child[if self.happens(75) { "once" } else { "recreate" }] = true.into();
        } else if self.happens(15) && child["once"] == false {
            // The host refuses a child that has both `once` and `renew-on`.
            child["renewOn"] = self.random.u8(..2).to_string().into();
        }
        // Without the option, the host judges the child's readiness.
        if child["ready"] == false {
            child["ready"] = Value::Null;
        }
        child
    }

    /// An external or a patch. The server assigns the id of an external in an odd slot.
    fn record(&mut self, slot: usize, word: &str, number: u8) -> Value {
        let name = format!("$name-{slot}");
        let mut child = match self.kinds[slot] {
            "Patch" => {
                let key = ["key", "added"][usize::from(number - 1)];
                patch_of("ConfigMap", &name, json!({"data": {key: word}}))
            }
            _ if slot.is_multiple_of(2) => thing(&name, number.into()),
            _ => item(&name, number.into()),
        };
        child["retain"] = self.happens(15).into();
        child
    }

    fn script(&mut self, slots: &[Option<Value>], is_last: bool) -> Value {
        let mut children = Vec::new();
        let mut deletes = Vec::new();
        for (slot, child) in slots.iter().enumerate() {
            let kind = Some(self.kinds[slot]).filter(|it| KINDS.contains(it));
            let target = kind.map(|it| merged(rule(it), json!({"name": format!("$name-{slot}")})));
            let Some(mut child) = child.clone() else {
                deletes.extend(target.filter(|_| self.happens(20)));
                continue;
            };
            for order in ["after", "updateAfter"] {
                if !children.is_empty() && self.happens(20) {
                    child[order] = json!([self.random.usize(..children.len())]);
                }
            }
            match is_last.then(|| self.random.u8(..25)) {
                Some(0 | 1) => child["ready"] = false.into(),
                _ if target.is_none() => {}
                Some(2) => child = json!({"keep": target}),
                Some(3) => child["manifest"]["metadata"]["labels"]["extra"] = "not a label".into(),
                _ => {}
            }
            children.push(child);
        }

        let word = ["a", "b"][self.random.usize(..2)];
        let mut script = json!({"children": children, "deletes": deletes});
        for (part, value, percent) in [
            ("labels", json!([["tier", word]]), 30),
            ("annotations", json!([["note", word]]), 20),
            ("conditions", json!([["Checked", self.random.bool()]]), 40),
            (
                "status",
                json!({"word": word}),
                if self.decorates { 0 } else { 30 },
            ),
            ("requeue", 3_600_000.into(), 20),
            (
                "incomplete",
                "it lacks an address".into(),
                if is_last { 15 } else { 0 },
            ),
        ] {
            if self.happens(percent) {
                script[part] = value;
            }
        }
        script
    }
}

/// The `child` with its own options, and the content of the `other`.
fn with_content_of(other: &Value, mut child: Value) -> Value {
    for part in ["manifest", "external", "fields"]
        .into_iter()
        .filter(|it| !other[it].is_null())
    {
        child[part] = other[part].clone();
    }
    child
}
