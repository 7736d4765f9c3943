//! A Pod's fields, each of which knows its path.

use oarlock_sdk::Value;

pub const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];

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

    pub fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    pub fn is_set(&self) -> bool {
        !self.value.is_null()
    }
}

pub struct Pod<'a> {
    pub metadata: Field<'a>,
    pub spec: Field<'a>,
    /// Each is a field's path and a message.
    pub violations: Vec<(String, String)>,
}

impl<'a> Pod<'a> {
    pub fn new(pod: Field<'a>) -> Self {
        Self {
            metadata: pod.get("metadata"),
            spec: pod.get("spec"),
            violations: Vec::new(),
        }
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

    /// A field is named once, even if it breaks both standards.
    pub fn deny_if(&mut self, violates: bool, field: &Field<'_>, message: &str) {
        if violates && self.violations.iter().all(|(path, _)| *path != field.path) {
            self.violations.push((field.path.clone(), message.into()));
        }
    }

    /// An empty value counts as unset.
    pub fn allow_only(&mut self, field: &Field<'_>, allowed: &[&str]) {
        if !field.text().is_empty() && !allowed.contains(&field.text()) {
            self.deny_if(true, field, &format!("{:?} is not allowed", field.text()));
        }
    }
}
