//! Builds the JSON document that `Plugin::describe` returns.
//!
//! `plugin!` turns its keys into calls of the `Description` methods with the same names, and the
//! options in braces into calls on the rule types. So these method names are part of the macro's
//! syntax.

use serde::Serialize;
use serde_json::{Value, json};

use crate::declare::Known;

pub struct Description {
    fields: Value,
    /// The CRD's versions besides that of the parent's own type.
    other_versions: Vec<Value>,
}

impl Description {
    pub fn new(name: &str, version: &str, about: &str) -> Self {
        Self {
            fields: json!({"name": name, "version": version, "description": about, "children": [], "reads": []}),
            other_versions: Vec::new(),
        }
    }

    pub fn finish(mut self) -> Value {
        if let Some(Value::Array(versions)) = self.fields.pointer_mut("/crd/spec/versions") {
            versions.extend(self.other_versions);
            for version in versions {
                add_host_fields(version);
            }
        }
        self.fields
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.fields[field] = value;
        self
    }

    pub fn name(self, name: &str) -> Self {
        self.with("name", name.into())
    }

    pub fn parent(self, rule: ParentRule, crd: impl Serialize) -> Self {
        self.with("parent", rule.0).with("crd", json!(crd))
    }

    pub fn other_version(mut self, crd: impl Serialize) -> Self {
        let mut version = json!(crd)["spec"]["versions"][0].take();
        version["storage"] = false.into();
        self.other_versions.push(version);
        self
    }

    pub fn decorates(self, mut rule: ParentRule) -> Self {
        rule.0["role"] = "Decorate".into();
        self.with("parent", rule.0)
    }

    pub fn children(self, rules: impl IntoIterator<Item = ChildRule>) -> Self {
        self.with("children", rules.into_iter().map(|rule| rule.0).collect())
    }

    pub fn reads(self, rules: impl IntoIterator<Item = ReadRule>) -> Self {
        self.with("reads", rules.into_iter().map(|rule| rule.0).collect())
    }

    pub fn endpoints(self, rules: impl IntoIterator<Item = EndpointRule>) -> Self {
        self.with("endpoints", rules.into_iter().map(|rule| rule.0).collect())
    }

    pub fn patches(self, rules: impl IntoIterator<Item = PatchRule>) -> Self {
        self.with("patches", rules.into_iter().map(|rule| rule.0).collect())
    }

    pub fn config(self, schema: impl Serialize) -> Self {
        self.with("configSchema", json!(schema))
    }

    pub fn rbac_rules(self, rules: impl Serialize) -> Self {
        self.with("rbacRules", json!(rules))
    }

    /// Asks `oarlock load` to let each parent name the version that serves it.
    pub fn allow_pins(self, allow: bool) -> Self {
        self.with("allowPins", allow.into())
    }

    pub fn rules(self, names: impl IntoIterator<Item = &'static str>) -> Self {
        self.with("rules", names.into_iter().collect())
    }

    pub fn mutating(self, mutating: bool) -> Self {
        self.with("mutating", mutating.into())
    }

    pub fn judges(
        self,
        resources: impl IntoIterator<Item = &'static str>,
        operations: &[&str],
    ) -> Self {
        let mut groups = std::collections::BTreeMap::<_, Vec<_>>::new();
        for resource in resources {
            let (name, group) = resource.split_once('.').unwrap_or((resource, ""));
            groups.entry(group).or_default().push(name);
        }
        let rules = groups.iter().map(
            |(group, names)| json!({"apiGroups": [group], "resources": names, "operations": operations}),
        );
        self.with("match", json!({"rules": rules.collect::<Vec<_>>()}))
    }
}

/// Adds what the host needs to one version of a CRD: the status fields that the host writes, the
/// status subresource and the standard printer columns.
fn add_host_fields(version: &mut Value) {
    add_status_fields(version);
    version["subresources"]["status"] = json!({});
    add_printer_columns(version);
}

fn add_status_fields(version: &mut Value) {
    let text = json!({"type": "string"});
    let condition = json!({
        "type": "object",
        "required": ["type", "status"],
        "properties": {
            "type": text,
            "status": text,
            "reason": text,
            "message": text,
            "lastTransitionTime": {"type": "string", "format": "date-time"},
            "observedGeneration": {"type": "integer", "format": "int64"},
        },
    });

    let status = &mut version["schema"]["openAPIV3Schema"]["properties"]["status"];
    if status.is_null() {
        *status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    }

    // No status field may be required, because the host must be able to report a failure before
    // the plugin has ever set a status.
    if let Some(schema) = status.as_object_mut() {
        schema.remove("required");
    }

    // With a default of -1, tools that follow the kstatus conventions do not consider a new parent
    // up to date before the host has seen it.
    status["default"]["observedGeneration"] = (-1).into();
    status["properties"]["observedGeneration"] =
        json!({"type": "integer", "format": "int64", "default": -1});

    status["properties"]["conditions"] = json!({
        "type": "array",
        "items": condition,
        "x-kubernetes-list-type": "map",
        "x-kubernetes-list-map-keys": ["type"],
    });
}

/// Adds the columns Ready, Reason and Age, except where the CRD has its own of the same name.
fn add_printer_columns(version: &mut Value) {
    let mut columns = version["additionalPrinterColumns"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let ready = |field| format!(".status.conditions[?(@.type==\"Ready\")].{field}");
    for (name, kind, path) in [
        ("Ready", "string", ready("status")),
        ("Reason", "string", ready("reason")),
        ("Age", "date", ".metadata.creationTimestamp".into()),
    ] {
        if columns.iter().all(|column| column["name"] != name) {
            columns.push(json!({"name": name, "type": kind, "jsonPath": path}));
        }
    }
    version["additionalPrinterColumns"] = columns.into();
}

/// Defines a builder for one rule. Each line of the body reads `option(argument: Type) "jsonField"
/// = value;`.
macro_rules! rule {
    ($rule:ident { $($method:ident($value:ident: $type:ty) $field:literal = $json:expr;)* }) => {
        pub struct $rule(Value);

        impl $rule {
            pub fn new(subject: impl Into<Value>) -> Self {
                Self(subject.into())
            }

            $(pub fn $method(mut self, $value: $type) -> Self {
                self.0[$field] = $json;
                self
            })*
        }
    };
}

impl From<Known> for Value {
    fn from(known: Known) -> Self {
        json!({"apiVersion": known.api_version, "kind": known.kind})
    }
}

fn match_labels(labels: impl IntoIterator<Item = (&'static str, &'static str)>) -> Value {
    json!({"matchLabels": labels.into_iter().collect::<Value>()})
}

fn having_keys(keys: impl IntoIterator<Item = &'static str>) -> Value {
    let exists = |key| json!({"key": key, "operator": "Exists"});
    json!({"matchExpressions": keys.into_iter().map(exists).collect::<Value>()})
}

rule!(ParentRule {
    labelled(labels: impl IntoIterator<Item = (&'static str, &'static str)>) "selector" = match_labels(labels);
    annotated(keys: impl IntoIterator<Item = &'static str>) "annotationSelector" = having_keys(keys);
    allow_labels(keys: impl IntoIterator<Item = &'static str>) "allowLabels" = keys.into_iter().collect();
    allow_annotations(keys: impl IntoIterator<Item = &'static str>) "allowAnnotations" = keys.into_iter().collect();
    allow_conditions(types: impl IntoIterator<Item = &'static str>) "allowConditions" = types.into_iter().collect();
    allow_delete(allow: bool) "allowDelete" = allow.into();
});

rule!(ChildRule {
    namespaces(globs: impl IntoIterator<Item = &'static str>) "namespaces" = globs.into_iter().collect();
    names(globs: impl IntoIterator<Item = &'static str>) "names" = globs.into_iter().collect();
    adopt(adopt: bool) "adoption" = if adopt { "Uncontrolled" } else { "Never" }.into();
    confirm_prunes(confirm: bool) "prune" = if confirm { "Confirm" } else { "Auto" }.into();
    ignore_fields(pointers: impl IntoIterator<Item = &'static str>) "ignoreFields" = pointers.into_iter().collect();
});

rule!(ReadRule {
    namespaces(globs: impl IntoIterator<Item = &'static str>) "namespaces" = globs.into_iter().collect();
    names(globs: impl IntoIterator<Item = &'static str>) "names" = globs.into_iter().collect();
    labelled(labels: impl IntoIterator<Item = (&'static str, &'static str)>) "selector" = match_labels(labels);
});

rule!(PatchRule {
    fields(pointers: impl IntoIterator<Item = &'static str>) "fields" = pointers.into_iter().collect();
    namespaces(globs: impl IntoIterator<Item = &'static str>) "namespaces" = globs.into_iter().collect();
    names(globs: impl IntoIterator<Item = &'static str>) "names" = globs.into_iter().collect();
    labelled(labels: impl IntoIterator<Item = (&'static str, &'static str)>) "selector" = match_labels(labels);
    on_release(what: &str) "onRelease" = what.into();
});

rule!(EndpointRule {
    paths(globs: impl IntoIterator<Item = &'static str>) "paths" = globs.into_iter().collect();
    methods(names: impl IntoIterator<Item = &'static str>) "methods" = names.into_iter().collect();
    allow_headers(names: impl IntoIterator<Item = &'static str>) "allowHeaders" = names.into_iter().collect();
    login_check(path: &str) "loginCheck" = path.into();
    adopt(adopt: bool) "adoption" = if adopt { "Uncontrolled" } else { "Never" }.into();
    confirm_prunes(confirm: bool) "prune" = if confirm { "Confirm" } else { "Auto" }.into();
});
