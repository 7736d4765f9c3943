//! One object put to the policies, in the terms of an admission request.

use std::borrow::Cow;

use oarlock_core::{
    api::{Match, MatchRule},
    guest::Subject,
    model::{ObjectKey, Query, Selector, View, Workload, marks},
};
use serde_json::{Map, Value, json};

use crate::policy::ownership;

/// A write for the policies to judge. It comes from the API server, or is made up for a child or an audited object.
#[derive(Clone)]
pub struct Review {
    /// Null for a delete.
    pub object: Value,
    /// Null for a create.
    pub old_object: Value,
    /// The other fields of an AdmissionRequest.
    pub attributes: Value,
    /// How many of the workloads that the object says it is made by are known to have made it.
    pub(crate) confirmed_makers: usize,
    /// At admission: the object that [`crate::Policy::owner_to_read`] has named, or null.
    pub owner: Value,
}

impl Review {
    pub(crate) fn new(object: Value, old_object: Value, attributes: Value) -> Self {
        Self {
            object,
            old_object,
            attributes,
            confirmed_makers: 0,
            owner: Value::Null,
        }
    }

    /// Lets an existing object have the exceptions of those of its owners that `workloads` bear out.
    pub fn confirm_owners(&mut self, workloads: &dyn View) {
        self.confirmed_makers = ownership::count_confirmed(self, workloads);
    }

    /// The request that would create the old object.
    pub(crate) fn before(&self) -> Self {
        let mut attributes = self.attributes.clone();
        attributes["operation"] = "CREATE".into();
        Self::new(self.old_object.clone(), Value::Null, attributes)
    }

    /// The request that would write `object`, over `old_object` if that is not null.
    pub fn of_write(
        key: &ObjectKey,
        plural: &str,
        object: Value,
        old_object: Value,
        user: &str,
    ) -> Self {
        let version = object["apiVersion"]
            .as_str()
            .and_then(|text| text.rsplit('/').next())
            .unwrap_or_default();
        let attributes = json!({
            "kind": {"group": *key.kind.group, "version": version, "kind": *key.kind.kind},
            "resource": {"group": *key.kind.group, "version": version, "resource": plural},
            "namespace": *key.namespace,
            "name": *key.name,
            "operation": if old_object.is_null() { "CREATE" } else { "UPDATE" },
            "userInfo": {"username": user},
            "dryRun": false,
        });
        Self::new(object, old_object, attributes)
    }

    /// The object, or for a delete the old one.
    pub(crate) fn latest_object(&self) -> &Value {
        if self.object.is_null() {
            &self.old_object
        } else {
            &self.object
        }
    }

    /// Splits the `request` of an AdmissionReview. Returns `None` if it is not a map.
    pub fn of_request(mut request: Value) -> Option<Self> {
        let fields = request.as_object_mut()?;
        let [object, old_object] =
            ["object", "oldObject"].map(|it| fields.remove(it).unwrap_or_default());
        Some(Self::new(object, old_object, request))
    }

    /// The namespaces whose API requests no policy judges, so that none can keep the host or the
    /// control plane from starting.
    pub fn exempt_namespaces(host_namespace: &str) -> [&str; 2] {
        [host_namespace, "kube-system"]
    }

    /// Whether the request's object is itself a Namespace.
    fn is_of_namespace(&self) -> bool {
        self.text("/resource/group").is_empty() && self.text("/resource/resource") == "namespaces"
    }

    /// Whether the webhook is never asked about this request, or always allows it.
    pub fn escapes_admission(&self, host_namespace: &str) -> bool {
        Self::exempt_namespaces(host_namespace).contains(&self.namespace_or_own_name())
            || [oarlock_core::api::GROUP, "admissionregistration.k8s.io"]
                .contains(&self.text("/resource/group"))
            || self.is_exempt()
    }

    /// Whether the API server would find that the request matches a policy's `namespaceSelector`.
    /// `None` if that depends on a Namespace that `namespaces` does not have.
    pub fn is_in(&self, matches: &Match, namespaces: &dyn View) -> Option<bool> {
        let selector = Selector::from(&matches.namespace_selector);
        if self.is_of_namespace() {
            let namespace = [&self.object, &self.old_object]
                .into_iter()
                .find(|object| !object.is_null())?;
            return Some(has_labels(namespace, &selector));
        }
        if selector.is_empty() || self.namespace().is_empty() {
            return Some(true);
        }
        let query = Query::Get(ObjectKey::of_namespace(self.namespace()));
        Some(namespaces.read(&query).pop()?.matches(&selector))
    }

    /// The string at this JSON Pointer in the attributes, or an empty string if there is none.
    fn text(&self, pointer: &str) -> &str {
        self.attributes
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    pub fn operation(&self) -> &str {
        self.text("/operation")
    }

    pub fn namespace(&self) -> &str {
        self.text("/namespace")
    }

    /// The name of a Namespace, and the namespace of any other object.
    pub(crate) fn namespace_or_own_name(&self) -> &str {
        match self.is_of_namespace() {
            true => self.name(),
            false => self.namespace(),
        }
    }

    /// A request that creates an object with a generated name has that name only in the object.
    pub fn name(&self) -> &str {
        self.latest_object()["metadata"]["name"]
            .as_str()
            .unwrap_or(self.text("/name"))
    }

    /// The kind of the object that the request is about. For a workload's scale or a Pod's eviction, it is not [`Self::kind`].
    pub(crate) fn own_kind(&self) -> &str {
        let (group, plural) = (
            self.text("/resource/group"),
            self.text("/resource/resource"),
        );
        match Workload::ALL
            .iter()
            .find(|it| (it.group, it.plural) == (group, plural))
        {
            Some(workload) => workload.kind,
            None if (group, plural) == ("", "pods") => "Pod",
            None => self.kind(),
        }
    }

    pub fn kind(&self) -> &str {
        self.text("/kind/kind")
    }

    pub fn user(&self) -> &str {
        self.text("/userInfo/username")
    }

    pub(crate) fn is_of_pod(&self) -> bool {
        self.text("/kind/group").is_empty() && self.kind() == "Pod"
    }

    /// The object's kind, if that is a workload.
    pub(crate) fn workload(&self) -> Option<&'static Workload> {
        Workload::find(self.text("/kind/group"), self.kind())
    }

    pub(crate) fn is_from_api_server(&self) -> bool {
        !self.attributes["uid"].is_null()
    }

    /// Whether the request matches a policy's rules and object selector. The rules are compared
    /// with `operations` instead of the request's own operation, and any one of them may match.
    pub fn fits(&self, matches: &Match, operations: &[&str]) -> bool {
        let selector = Selector::from(&matches.object_selector);
        let selected = |object: &&Value| !object.is_null() && has_labels(object, &selector);
        matches
            .rules
            .iter()
            .any(|rule| self.fits_rule(rule, operations))
            && [&self.object, &self.old_object].iter().any(selected)
    }

    pub(super) fn fits_rule(&self, rule: &MatchRule, operations: &[&str]) -> bool {
        let listed =
            |list: &[String], value: &str| list.iter().any(|entry| entry == "*" || entry == value);
        let names_resource = |entry: &String| {
            let (resource, part) = entry.split_once('/').unwrap_or((entry, ""));
            [("/resource/resource", resource), ("/subResource", part)]
                .iter()
                .all(|(pointer, wanted)| *wanted == "*" || *wanted == self.text(pointer))
        };

        listed(&rule.api_groups, self.text("/resource/group"))
            && listed(&rule.api_versions, self.text("/resource/version"))
            && operations
                .iter()
                .any(|operation| listed(&rule.operations, operation))
            && rule.resources.iter().any(names_resource)
    }

    /// Whether no policy may deny this request. Without TokenReviews and SubjectAccessReviews
    /// nobody can be authenticated or authorized, the host included. A node that cannot renew its
    /// lease counts as down.
    pub fn is_exempt(&self) -> bool {
        let group = self.text("/resource/group");
        let is_node_lease = group == "coordination.k8s.io" && self.namespace() == "kube-node-lease";
        is_node_lease
            || ["authentication.k8s.io", "authorization.k8s.io"].contains(&group)
            || self.only_releases()
    }

    /// Whether this is an update that only removes finalizers or lets go of owners, or records that a plugin's
    /// clean-up is done. Denying it would keep the object, or its owner, from ever being deleted.
    fn only_releases(&self) -> bool {
        let Some(old) = ReleaseParts::of(&self.old_object) else {
            return false;
        };
        let Some(new) = ReleaseParts::of(&self.object) else {
            return false;
        };
        let adds_finalizer = new
            .finalizers
            .iter()
            .any(|name| !old.finalizers.contains(name));
        // An ownerReference must be unchanged, except that `blockOwnerDeletion` may have become false. The garbage
        // collector makes that change to break a cycle of owners.
        let was_owner_before = |owner: &Value| {
            old.owners.iter().any(|before| {
                let mut unblocked = before.clone();
                unblocked["blockOwnerDeletion"] = false.into();
                before == owner || unblocked == *owner
            })
        };
        new != old
            && new.rest == old.rest
            && !adds_finalizer
            && new.owners.iter().all(was_owner_before)
    }

    /// `advisory` is set if the policy has advisory rules, and says whether this call is for those.
    pub(super) fn subject(&self, advisory: Option<bool>) -> Subject {
        let mut attributes = Cow::Borrowed(&self.attributes);
        if let Some(advisory) = advisory {
            attributes.to_mut()["advisory"] = advisory.into();
        }
        let json = |object: &Value| (!object.is_null()).then(|| object.to_string());
        Subject {
            object: json(&self.object),
            old_object: json(&self.old_object),
            attributes: attributes.to_string(),
        }
    }
}

/// An object, split into the parts that an exempt update may change and the rest.
#[derive(PartialEq)]
struct ReleaseParts {
    finalizers: Vec<Value>,
    owners: Vec<Value>,
    /// The annotations that record that a plugin's `finalize` is done.
    done_records: Map<String, Value>,
    /// Everything else, without `managedFields` and the empty maps in the metadata.
    rest: Value,
}

impl ReleaseParts {
    /// Returns `None` if the object has no metadata, as when it is null.
    fn of(object: &Value) -> Option<Self> {
        let mut rest = object.clone();
        let metadata = rest.get_mut("metadata")?.as_object_mut()?;
        let [finalizers, mut owners] = ["finalizers", "ownerReferences"].map(|field| {
            let list = metadata.remove(field).unwrap_or_default();
            list.as_array().cloned().unwrap_or_default()
        });
        owners.retain(Value::is_object);
        let mut done_records = Map::new();
        if let Some(annotations) = metadata
            .get_mut("annotations")
            .and_then(Value::as_object_mut)
        {
            for (key, value) in std::mem::take(annotations) {
                if key.starts_with(marks::FINALIZER_PREFIX) {
                    done_records.insert(key, value);
                } else {
                    annotations.insert(key, value);
                }
            }
        }
        metadata.retain(|key, value| {
            key != "managedFields" && value.as_object().is_none_or(|map| !map.is_empty())
        });
        Some(Self {
            finalizers,
            owners,
            done_records,
            rest,
        })
    }
}

pub(super) fn has_labels(object: &Value, selector: &Selector) -> bool {
    selector.matches(|name| object["metadata"]["labels"][name].as_str())
}

#[cfg(test)]
mod tests {
    use oarlock_core::model::GroupKind;

    use super::*;

    fn review(object: Value, old: Value) -> Review {
        Review::of_write(
            &ObjectKey::new(GroupKind::new("v1", "Pod"), "shop", "a"),
            "pods",
            object,
            old,
            "",
        )
    }

    #[test]
    fn resources_match_as_in_an_admission_webhook() {
        let fits = |resource: &str, part: &str| {
            let matches = json!({"rules": [{"apiGroups": [""], "resources": [resource]}]});
            let mut review = review(json!({"apiVersion": "v1"}), Value::Null);
            review.attributes["subResource"] = part.into();
            review.fits(&serde_json::from_value(matches).unwrap(), &["CREATE"])
        };
        assert!(fits("pods", "") && fits("*", "") && fits("pods/*", "status") && fits("*/*", ""));
        assert!(!fits("pods", "status") && !fits("*", "status") && !fits("services", ""));
    }

    #[test]
    fn removing_a_finalizer_is_a_release_only_if_nothing_else_changes() {
        let old = json!({"metadata": {"finalizers": ["a/b"], "annotations": {"controller.oarlock.dev/a": "1"}}, "spec": 1});
        assert!(
            review(
                json!({"metadata": {"finalizers": ["a/b"]}, "spec": 1}),
                old.clone()
            )
            .only_releases()
        );
        assert!(
            !review(
                json!({"metadata": {"annotations": {"a/b": "smuggled"}}, "spec": 1}),
                old.clone()
            )
            .only_releases()
        );
        assert!(review(json!({"metadata": {}, "spec": 1}), old.clone()).only_releases());
        assert!(!review(json!({"metadata": {}, "spec": 2}), old.clone()).only_releases());
        assert!(!review(old.clone(), old).only_releases());
    }
}
