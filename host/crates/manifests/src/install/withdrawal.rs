//! Narrows a grant when a rollout has ended, and widens it again for an undo. Neither grants anything
//! that a `load` has not granted before, whatever the plugin asks for.

use anyhow::Result;
use oarlock_core::model::marks;
use serde_json::json;

use super::{AccessRequest, Draft, DraftSpec, Dropped, endpoints, request::add_missing};

impl AccessRequest {
    /// Whether `load` has recorded a request in this resource. If not, its grant was written by hand,
    /// and must be left as it is.
    pub fn is_recorded_in(resource: &Draft) -> bool {
        Self::last(resource).is_some()
    }

    /// Removes from the grant what `load` has granted and this request does not ask for, and records
    /// that in an annotation for [`Self::restore`].
    ///
    /// Does nothing if this request asks for more than `load` has granted, since it is then not known
    /// which rules the plugin relies on. That can happen when the host follows a tag.
    pub fn narrow(&self, resource: &mut Draft) -> Result<()> {
        let Some(last) = Self::last(resource).filter(|last| last.covers(self)) else {
            return Ok(());
        };
        let before = resource.spec.clone();
        self.merge_into(resource, Dropped::Removed)?;

        // The merge may have put back a rule that an administrator has deleted, so remove all that it has
        // added.
        remove_added_rules(&mut resource.spec, &before, &Self::default());

        if !self.covers(&last) {
            // Record only the rules that were in the spec exactly as requested, and are no longer asked for. An
            // undo must not bring back a rule that an administrator had edited or deleted.
            let mut taken_back = last;
            taken_back
                .children
                .retain(|rule| before.children.contains(rule) && !self.children.contains(rule));
            taken_back
                .reads
                .retain(|rule| before.reads.contains(rule) && !self.reads.contains(rule));

            taken_back
                .patches
                .retain(|rule| before.patches.contains(rule) && !self.patches.contains(rule));
            endpoints::keep_within(&mut taken_back.endpoints, &before.endpoints);
            let mut withdrawn = Self::withdrawn(resource);
            withdrawn.add(&taken_back);
            withdrawn.record_in(resource, marks::WITHDRAWN);
        }
        Ok(())
    }

    /// Grants again the part of this request that [`Self::narrow`] has taken back. Returns false if
    /// the request also has access that `load` has no record of.
    pub fn restore(&self, resource: &mut Draft) -> Result<bool> {
        let withdrawn = Self::withdrawn(resource);
        let last = Self::last(resource).unwrap_or_default();
        // `known` is all that `load` has granted: the last request, and what has been withdrawn.
        let mut known = last.clone();
        known.add(&withdrawn);

        let before = resource.spec.clone();
        self.within(&known).merge_into(resource, Dropped::Kept)?;
        // The merge may add only withdrawn rules. A rule that is in the last request but not in the spec was
        // deleted by an administrator, so it stays out.
        let mut restorable = withdrawn;
        restorable
            .children
            .retain(|rule| !last.children.contains(rule));
        restorable.reads.retain(|rule| !last.reads.contains(rule));
        restorable
            .patches
            .retain(|rule| !last.patches.contains(rule));
        remove_added_rules(&mut resource.spec, &before, &restorable);
        Ok(known.covers(self))
    }

    /// Whether this request has all the access that `other` has.
    pub fn covers(&self, other: &Self) -> bool {
        json!(other.within(self)) == json!(other)
    }

    /// Whether this request has access that `resource` does not grant, and that no `load` has granted to it.
    pub fn exceeds(&self, resource: &Draft) -> bool {
        let mut known = Self::granted_by(resource);
        known.add(&Self::last(resource).unwrap_or_default());
        !known.covers(self)
    }

    /// The access that [`Self::narrow`] has removed from this resource so far.
    fn withdrawn(resource: &Draft) -> Self {
        let annotation = resource.annotation(marks::WITHDRAWN);
        annotation
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    fn add(&mut self, other: &Self) {
        add_missing(&mut self.children, &other.children);
        add_missing(&mut self.reads, &other.reads);
        add_missing(&mut self.patches, &other.patches);
        endpoints::add(&mut self.endpoints, &other.endpoints);
        add_missing(&mut self.rbac_rules, &other.rbac_rules);
        self.allow_pins |= other.allow_pins;
        if let Some(other) = &other.parent {
            let parent = self.parent.get_or_insert_with(|| other.clone());
            parent.allow_delete |= other.allow_delete;
            add_missing(&mut parent.allow_labels, &other.allow_labels);
            add_missing(&mut parent.allow_annotations, &other.allow_annotations);
            add_missing(&mut parent.allow_conditions, &other.allow_conditions);
        }
    }

    /// This request without the access that `allowed` lacks.
    fn within(&self, allowed: &Self) -> Self {
        let mut request = self.clone();
        request.allow_pins &= allowed.allow_pins;
        request
            .children
            .retain(|rule| allowed.children.contains(rule));
        request.reads.retain(|rule| allowed.reads.contains(rule));
        request
            .patches
            .retain(|rule| allowed.patches.contains(rule));
        endpoints::keep_within(&mut request.endpoints, &allowed.endpoints);
        request
            .rbac_rules
            .retain(|rule| allowed.rbac_rules.contains(rule));
        if let Some(parent) = &mut request.parent {
            let allowed = allowed.parent.clone().unwrap_or_default();
            parent.allow_delete &= allowed.allow_delete;
            parent
                .allow_labels
                .retain(|key| allowed.allow_labels.contains(key));
            parent
                .allow_annotations
                .retain(|key| allowed.allow_annotations.contains(key));
            parent
                .allow_conditions
                .retain(|name| allowed.allow_conditions.contains(name));
        }
        request
    }
}

/// Removes from the spec each rule and each path that is in neither `before` nor `allowed`.
fn remove_added_rules(spec: &mut DraftSpec, before: &DraftSpec, allowed: &AccessRequest) {
    spec.children
        .retain(|rule| before.children.contains(rule) || allowed.children.contains(rule));
    spec.reads
        .retain(|rule| before.reads.contains(rule) || allowed.reads.contains(rule));
    spec.patches
        .retain(|rule| before.patches.contains(rule) || allowed.patches.contains(rule));
    let mut known = before.endpoints.clone();
    endpoints::add(&mut known, &allowed.endpoints);
    endpoints::keep_within(&mut spec.endpoints, &known);
    // An endpoint that an administrator has removed has no URL.
    spec.endpoints
        .retain(|it| before.endpoints.iter().any(|old| old.name == it.name));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::install::request::tests::{draft, kinds, request};

    #[test]
    fn neither_narrowing_nor_an_undo_grants_what_was_never_granted() {
        let mut resource = draft(json!({}));
        for asked in [&["A", "B"], &["A", "C"]] {
            request(asked)
                .merge_into(&mut resource, Dropped::Kept)
                .unwrap();
        }
        request(&["A", "Secret"]).narrow(&mut resource).unwrap();
        assert_eq!(kinds(&resource), ["A", "B", "C"]);
        request(&["A", "C"]).narrow(&mut resource).unwrap();
        assert_eq!(kinds(&resource), ["A", "C"]);

        // An administrator revokes A.
        resource.spec.children.remove(0);
        assert!(
            !request(&["A", "B", "Secret"])
                .restore(&mut resource)
                .unwrap()
        );
        assert_eq!(kinds(&resource), ["C", "B"]);
    }
}
