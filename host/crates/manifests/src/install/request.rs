//! Merges what a plugin asks for into a spec that an administrator may have edited.
//!
//! This is a three-way merge, like that of `kubectl apply`. The last request is kept in an
//! annotation. Where the spec differs from it, an administrator has made an edit, which is kept.
//! Where the new request differs from it, the plugin has changed, and the spec follows.

use anyhow::{Result, ensure};
use k8s_openapi::api::rbac::v1::PolicyRule;
use oarlock_core::{
    api::{ChildRule, Description, Endpoint, Match, ParentSpec, PatchRule, ReadRule, Terms},
    guest::PluginType,
    model::{ParentScope, marks},
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Draft, DraftSpec, Granted, draft::DraftRollout, endpoints};

/// The parts of a plugin's description that become a grant. It is stored in an annotation, so every
/// later release must be able to read this format.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AccessRequest {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<ParentSpec>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub children: Vec<ChildRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reads: Vec<ReadRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub endpoints: Vec<Endpoint>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patches: Vec<PatchRule>,
    #[serde(rename = "match", skip_serializing_if = "Option::is_none")]
    pub matches: Option<Match>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub mutating: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rbac_rules: Vec<PolicyRule>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_pins: bool,
}

/// What becomes of rules that the plugin no longer asks for.
#[derive(Clone, Copy, PartialEq)]
pub enum Dropped {
    /// They stay, because the revision that still serves needs them.
    Kept,
    Removed,
}

impl AccessRequest {
    pub fn of(description: &Description, plugin_type: PluginType) -> Self {
        let Description {
            parent,
            children,
            reads,
            matches,
            mutating,
            rbac_rules,
            ..
        } = description.clone();
        match plugin_type {
            PluginType::Reconciler => Self {
                parent,
                children,
                reads,
                rbac_rules,
                endpoints: description.endpoints.clone(),
                patches: description.patches.clone(),
                allow_pins: description.allow_pins,
                ..Self::default()
            },
            PluginType::Policy => Self {
                reads,
                matches,
                mutating,
                rbac_rules,
                ..Self::default()
            },
        }
    }

    /// The request that the last `load` recorded in the annotation.
    pub(super) fn last(resource: &Draft) -> Option<Self> {
        serde_json::from_str(resource.annotation(marks::REQUESTED)?).ok()
    }

    /// Whether this request selects different parents than the one at the last load did.
    pub fn reselects(&self, resource: &Draft) -> bool {
        let scope = |request: &Self| request.parent.as_ref().map(ParentScope::of);
        Self::last(resource).is_some_and(|last| scope(&last) != scope(self))
    }

    /// Whether the plugin has changed its match rules since the last load while an administrator has
    /// edited them too. A merge then keeps the administrator's.
    pub fn has_overridden_rules(&self, resource: &Draft) -> bool {
        let rules = |request: &Self| request.matches.as_ref().map(|it| it.rules.clone());
        let granted = rules(&Self::granted_by(resource));
        Self::last(resource).is_some_and(|last| {
            rules(&last) != rules(self) && ![rules(&last), rules(self)].contains(&granted)
        })
    }

    /// What a WasmController or WasmPolicy grants.
    pub fn granted_by(resource: &Draft) -> Self {
        let spec = &resource.spec;
        Self {
            parent: spec.parent.clone(),
            children: spec.children.clone(),
            reads: spec.reads.clone(),
            endpoints: spec.endpoints.iter().map(Endpoint::as_request).collect(),
            patches: spec.patches.clone(),
            matches: spec.matches.clone(),
            mutating: spec.mutating,
            rbac_rules: Self::last(resource).unwrap_or_default().rbac_rules,
            allow_pins: spec.rollout.is_some_and(|it| it.allow_pins),
        }
    }

    /// Stores it in the annotation with this key.
    pub(super) fn record_in(&self, resource: &mut Draft, key: &str) {
        resource.annotate(key, json!(self).to_string());
    }

    /// Updates the recorded request for an undo. Call it before the undo sets the policy's spec back to
    /// `restored`. Each recorded field that equals the present spec gets its restored value too. Otherwise the
    /// next `load` would take the undo for an administrator's edit.
    pub fn follow_undo(policy: &mut Draft, restored: &Terms) {
        let Some(mut record) = Self::last(policy) else {
            return;
        };
        if let Some((recorded, present)) = record.matches.as_mut().zip(policy.spec.matches.as_ref())
        {
            merge_match(recorded, present, &restored.matches);
        }
        merge_field(
            &mut record.mutating,
            &policy.spec.mutating,
            &restored.mutating,
        );
        record.record_in(policy, marks::REQUESTED);
    }

    /// Updates the spec of `resource` to grant this request, and records it in the annotation.
    pub fn merge_into(&self, resource: &mut Draft, dropped: Dropped) -> Result<()> {
        // `last` is the request that the previous load recorded, and `granted` is what the spec grants now.
        // `record` is what this load will record: this request, and any dropped access that is kept.
        let last = Self::last(resource);
        let mut granted = Self::granted_by(resource);
        let mut record = self.clone();
        if let Some((old, new)) = granted.parent.as_ref().zip(self.parent.as_ref()) {
            ensure!(
                (old.group_kind(), old.role) == (new.group_kind(), new.role),
                "the plugin is for {} ({:?}), and this controller for {} ({:?}); load it under another --name",
                new.group_kind(),
                new.role,
                old.group_kind(),
                old.role,
            );
        }

        merge_rules(
            &mut granted.children,
            last.as_ref().map(|it| &it.children[..]),
            &mut record.children,
            dropped,
            ChildRule::group_kind,
        );
        merge_rules(
            &mut granted.reads,
            last.as_ref().map(|it| &it.reads[..]),
            &mut record.reads,
            dropped,
            |it| (it.api_version.clone(), it.kind.clone()),
        );
        merge_rules(
            &mut granted.patches,
            last.as_ref().map(|it| &it.patches[..]),
            &mut record.patches,
            dropped,
            |it| it.targets().group_kind(),
        );
        endpoints::merge(
            &mut resource.spec.endpoints,
            last.as_ref().map(|it| &it.endpoints[..]),
            &mut record.endpoints,
            dropped,
        );
        if dropped == Dropped::Kept {
            for rule in &granted.rbac_rules {
                if !self.rbac_rules.contains(rule) {
                    record.rbac_rules.push(rule.clone());
                }
            }
            if let Some(new) = &mut record.parent
                && let Some(old) = last.as_ref().and_then(|last| last.parent.as_ref())
            {
                new.allow_delete |= old.allow_delete;
                add_missing(&mut new.allow_labels, &old.allow_labels);
                add_missing(&mut new.allow_annotations, &old.allow_annotations);
                add_missing(&mut new.allow_conditions, &old.allow_conditions);
            }
        }

        // What `oarlock grant` has added stays, even if some version of the plugin has asked for the same.
        Granted::carry_over(resource, &mut granted);

        let old = last.unwrap_or_default();
        let before = resource.clone();
        let spec = &mut resource.spec;
        spec.children = granted.children;
        spec.reads = granted.reads;
        spec.patches = granted.patches;
        // Pins are allowed when they are first asked for, so an administrator can forbid them again. No load forbids
        // them, since each parent that names a version would then get the current revision.
        if record.allow_pins && !old.allow_pins {
            spec.rollout = Some(DraftRollout { allow_pins: true });
        }
        record.allow_pins |= old.allow_pins;
        merge_field(&mut spec.mutating, &old.mutating, &record.mutating);
        match (&mut spec.matches, &record.matches) {
            (Some(matches), Some(new)) => {
                merge_match(matches, &old.matches.unwrap_or_default(), new)
            }
            (matches, new) => merge_field(matches, &old.matches, new),
        }
        if let Some(new) = &record.parent {
            let parent = spec.parent.get_or_insert_with(|| new.clone());
            merge_parent(parent, &old.parent.unwrap_or_default(), new);
        }
        keep_empty_fields(spec, &before);
        record.record_in(resource, marks::REQUESTED);
        Ok(())
    }
}

pub(super) fn add_missing<T: Clone + PartialEq>(keys: &mut Vec<T>, others: &[T]) {
    let missing: Vec<_> = others
        .iter()
        .filter(|key| !keys.contains(key))
        .cloned()
        .collect();
    keys.extend(missing);
}

/// Empties again each field that an administrator has written as `[]` or `{}`. `load` omits empty fields, so
/// such a value is always an edit, and the merge must not fill it.
fn keep_empty_fields(spec: &mut DraftSpec, before: &Draft) {
    fn keep<T: Default>(field: &mut T, before: &Draft, pointer: &str) {
        if before.is_written_as_empty(pointer) {
            *field = T::default();
        }
    }
    if let Some(parent) = &mut spec.parent {
        keep(&mut parent.allow_labels, before, "/parent/allowLabels");
        keep(
            &mut parent.allow_annotations,
            before,
            "/parent/allowAnnotations",
        );
        keep(
            &mut parent.allow_conditions,
            before,
            "/parent/allowConditions",
        );
    }
    if let Some(matches) = &mut spec.matches {
        keep(
            &mut matches.namespace_selector,
            before,
            "/match/namespaceSelector",
        );
        keep(
            &mut matches.object_selector,
            before,
            "/match/objectSelector",
        );
        keep(
            &mut matches.match_conditions,
            before,
            "/match/matchConditions",
        );
    }
}

/// Gives the field the `new` value, unless someone has edited it since it had the `last` one.
pub(super) fn merge_field<T: Clone + PartialEq>(field: &mut T, last: &T, new: &T) {
    if field == last {
        *field = new.clone();
    }
}

/// Merges field by field, so that an administrator who adds a selector or a condition still gets the plugin's new rules.
fn merge_match(matches: &mut Match, last: &Match, new: &Match) {
    merge_field(&mut matches.rules, &last.rules, &new.rules);
    merge_field(
        &mut matches.pod_templates,
        &last.pod_templates,
        &new.pod_templates,
    );
    merge_field(
        &mut matches.namespace_selector,
        &last.namespace_selector,
        &new.namespace_selector,
    );
    merge_field(
        &mut matches.object_selector,
        &last.object_selector,
        &new.object_selector,
    );
    merge_field(
        &mut matches.match_conditions,
        &last.match_conditions,
        &new.match_conditions,
    );
}

/// Merges the parent's API version and what the plugin may do to the parent. The selectors are left as they
/// are: a parent that stopped matching would be torn down, and no rehearsal would show that.
fn merge_parent(parent: &mut ParentSpec, last: &ParentSpec, new: &ParentSpec) {
    merge_field(&mut parent.api_version, &last.api_version, &new.api_version);
    merge_field(
        &mut parent.allow_labels,
        &last.allow_labels,
        &new.allow_labels,
    );
    merge_field(
        &mut parent.allow_annotations,
        &last.allow_annotations,
        &new.allow_annotations,
    );
    merge_field(
        &mut parent.allow_conditions,
        &last.allow_conditions,
        &new.allow_conditions,
    );
    merge_field(
        &mut parent.allow_delete,
        &last.allow_delete,
        &new.allow_delete,
    );
}

/// Merges the requested rules, `new`, into `granted`. If dropped rules are kept, they are also
/// added to `new`, which the caller records so that a later merge can remove them.
pub(super) fn merge_rules<R: Clone + PartialEq, K: PartialEq>(
    granted: &mut Vec<R>,
    last: Option<&[R]>,
    new: &mut Vec<R>,
    dropped: Dropped,
    kind: impl Fn(&R) -> K,
) {
    // These were granted as requested last time, and the plugin has stopped asking for them.
    let stale: Vec<_> = last
        .unwrap_or_default()
        .iter()
        .filter(|rule| !new.contains(rule) && granted.contains(rule))
        .cloned()
        .collect();
    let granted_kinds: Vec<_> = granted
        .iter()
        .filter(|rule| !stale.contains(rule))
        .map(&kind)
        .collect();
    if dropped == Dropped::Removed {
        granted.retain(|rule| !stale.contains(rule));
    }

    // An unchanged request is not added again if its kind has a rule, because that rule is an
    // administrator's edit of it.
    for rule in new.iter() {
        let is_newly_requested = last.is_some_and(|last| !last.contains(rule));
        if !granted.contains(rule) && (is_newly_requested || !granted_kinds.contains(&kind(rule))) {
            granted.push(rule.clone());
        }
    }
    if dropped == Dropped::Kept {
        new.extend(stale);
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn request(kinds: &[&str]) -> AccessRequest {
        let children: Vec<_> = kinds
            .iter()
            .map(|kind| json!({"apiVersion": "v1", "kind": kind}))
            .collect();
        serde_json::from_value(
            json!({"parent": {"apiVersion": "x.example/v1", "kind": "Thing"}, "children": children}),
        )
        .unwrap()
    }

    pub fn draft(spec: serde_json::Value) -> Draft {
        Draft::parse(
            PluginType::Reconciler,
            json!({"metadata": {}, "spec": spec}),
        )
        .unwrap()
    }

    pub fn kinds(resource: &Draft) -> Vec<String> {
        AccessRequest::granted_by(resource)
            .children
            .into_iter()
            .map(|rule| rule.kind)
            .collect()
    }

    #[test]
    fn new_match_rules_are_taken_over_unless_the_rules_themselves_were_edited() {
        let judging = |resource: &str| -> AccessRequest {
            let rules = json!([{"apiGroups": [""], "resources": [resource]}]);
            serde_json::from_value(json!({"match": {"rules": rules}})).unwrap()
        };
        let mut resource = draft(json!({}));
        judging("pods")
            .merge_into(&mut resource, Dropped::Kept)
            .unwrap();
        let selector = json!({"matchLabels": {"a": "b"}});
        resource.spec.matches.as_mut().unwrap().object_selector =
            serde_json::from_value(selector.clone()).unwrap();
        assert!(!judging("services").has_overridden_rules(&resource));
        judging("services")
            .merge_into(&mut resource, Dropped::Kept)
            .unwrap();
        let matches = &resource.to_json()["spec"]["match"];
        assert_eq!(matches["rules"][0]["resources"], json!(["services"]));
        assert_eq!(matches["objectSelector"], selector);

        resource.spec.matches.as_mut().unwrap().rules[0].operations =
            serde_json::from_value(json!(["CREATE"])).unwrap();
        assert!(judging("secrets").has_overridden_rules(&resource));
    }

    #[test]
    fn pins_are_allowed_on_request_until_an_administrator_forbids_them() {
        let mut resource = draft(json!({"rollout": {"historyLimit": 9}}));
        let load = |resource: &mut Draft, allow_pins: bool| {
            let asked = AccessRequest {
                allow_pins,
                ..request(&[])
            };
            asked.merge_into(resource, Dropped::Removed).unwrap();
            resource.to_json()["spec"]["rollout"].take()
        };
        assert_eq!(load(&mut resource, false), json!({"historyLimit": 9}));
        let allowed = json!({"historyLimit": 9, "allowPins": true});
        assert_eq!(load(&mut resource, true), allowed);
        assert_eq!(load(&mut resource, false), allowed);
        resource.spec.rollout = Some(DraftRollout::default());
        assert_ne!(load(&mut resource, true)["allowPins"], true);
    }

    #[test]
    fn a_list_that_an_administrator_has_written_as_empty_stays_so() {
        let parent = json!({"apiVersion": "x.example/v1", "kind": "Thing", "allowLabels": []});
        let mut resource = draft(json!({"parent": parent}));
        let mut asked = request(&[]);
        let asked_parent = asked.parent.as_mut().unwrap();
        asked_parent.allow_labels = vec!["tier".into()];
        asked_parent.allow_annotations = vec!["note".into()];
        asked.merge_into(&mut resource, Dropped::Kept).unwrap();

        let parent = resource.spec.parent.unwrap();
        assert_eq!(
            (parent.allow_labels, parent.allow_annotations),
            (vec![], vec!["note".to_owned()])
        );
    }

    #[test]
    fn a_dropped_kind_stays_until_it_is_removed_and_the_administrators_edits_stay_for_good() {
        let mut resource = draft(json!({"resyncPeriod": "1h"}));
        request(&["A", "B"])
            .merge_into(&mut resource, Dropped::Kept)
            .unwrap();
        resource.spec.children[0].names = vec!["only-this".into()];
        resource.spec.parent.as_mut().unwrap().watch_namespaces = vec!["shop".into()];

        request(&["A", "C"])
            .merge_into(&mut resource, Dropped::Kept)
            .unwrap();
        assert_eq!(kinds(&resource), ["A", "B", "C"]);
        request(&["A", "C"])
            .merge_into(&mut resource, Dropped::Removed)
            .unwrap();
        assert_eq!(kinds(&resource), ["A", "C"]);
        let spec = &resource.to_json()["spec"];
        assert_eq!(
            json!([
                spec["children"][0]["names"],
                spec["parent"]["watchNamespaces"],
                spec["resyncPeriod"]
            ]),
            json!([["only-this"], ["shop"], "1h"])
        );
    }
}
