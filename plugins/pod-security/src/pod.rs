//! Helpers that walk a Pod's JSON and collect violations, each with the path of its field.

use oarlock_sdk::Value;

pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

/// A JSON value and its path from the root of the object. A missing field has the value null.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    path: String,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value) -> Self {
        Self {
            value,
            path: String::new(),
        }
    }

    pub fn get(&self, name: &str) -> Self {
        Self {
            value: &self.value[name],
            path: if self.path.is_empty() {
                name.into()
            } else {
                [&self.path, name].join(".")
            },
        }
    }

    pub fn items(&self) -> Vec<Self> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items
            .map(|(index, value)| Self {
                value,
                path: format!("{}[{index}]", self.path),
            })
            .collect()
    }

    /// The names of an object's fields. Any other value has none.
    pub fn keys(&self) -> impl Iterator<Item = &'a String> {
        self.value
            .as_object()
            .into_iter()
            .flat_map(|map| map.keys())
    }

    /// The field as a string, which is empty if the field is missing or not a string.
    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }
}

/// A Pod or Pod template under check, and the violations found in it so far.
pub struct Pod<'a> {
    pub metadata: Field<'a>,
    pub spec: Field<'a>,
    /// The minor version of Kubernetes 1 whose standards apply.
    pub minor: u32,
    pub violations: Vec<Violation>,
}

#[derive(PartialEq)]
pub struct Violation {
    pub rule: &'static str,
    pub path: String,
    pub message: String,
}

impl<'a> Pod<'a> {
    pub fn new(pod: Field<'a>, minor: u32) -> Self {
        Self {
            minor,
            metadata: pod.get("metadata"),
            spec: pod.get("spec"),
            violations: Vec::new(),
        }
    }

    /// Whether the Pod has a user namespace, in which root is not the node's. Since 1.35 such a Pod may do more.
    pub fn has_own_users(&self) -> bool {
        self.minor >= 35 && self.spec.value["hostUsers"] == false
    }

    pub fn containers(&self) -> Vec<Field<'a>> {
        CONTAINER_LISTS
            .iter()
            .flat_map(|list| self.spec.get(list).items())
            .collect()
    }

    /// The securityContext of the Pod, then of each container.
    pub fn contexts(&self) -> Vec<Field<'a>> {
        [self.spec.clone()]
            .iter()
            .chain(&self.containers())
            .map(|owner| owner.get("securityContext"))
            .collect()
    }

    /// The names that are allowed in this version. Each comes with the version that first allowed it.
    pub fn allowed(&self, names: &[(&'static str, u32)]) -> Vec<&'static str> {
        let allowed = names.iter().filter(|(_, since)| *since <= self.minor);
        allowed.map(|(name, _)| *name).collect()
    }

    /// Records a violation if `violates` is true. Each field is reported only once for a rule, even if it
    /// breaks both standards.
    pub fn deny_if(
        &mut self,
        rule: &'static str,
        violates: bool,
        field: &Field<'_>,
        message: &str,
    ) {
        if violates
            && self
                .violations
                .iter()
                .all(|it| (it.rule, &it.path) != (rule, &field.path))
        {
            self.violations.push(Violation {
                rule,
                path: field.path.clone(),
                message: message.into(),
            });
        }
    }

    /// Records a violation if the field is a string that is not in `allowed`. An empty string
    /// counts as unset, and is accepted.
    pub fn allow_only(&mut self, rule: &'static str, field: &Field<'_>, allowed: &[&str]) {
        if !field.text().is_empty() && !allowed.contains(&field.text()) {
            self.deny_if(
                rule,
                true,
                field,
                &format!("{:?} is not allowed", field.text()),
            );
        }
    }
}
