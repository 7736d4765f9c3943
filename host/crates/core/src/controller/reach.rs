//! Keeps the status's record of where a controller has parents and children. A later host needs it in order to clean
//! up, when the spec no longer says.

use super::decide::{Action, ControllerFacts};
use crate::{api::ControllerStatus, model::Namespaces};

/// Where the controller has parents and children. A later host needs that in order to clean up, so it is
/// stored in the status before the first write.
pub(super) struct Reach {
    /// The namespaces of the parents that the spec asks for.
    watched: Namespaces,
    /// The `watched` namespaces, and those that were watched earlier, where parents may still have the finalizer.
    reached: Namespaces,
    /// Whether the stored status already lists every `reached` namespace and every rule of `spec.children`.
    pub is_stored: bool,
}

impl Reach {
    pub fn of(facts: &ControllerFacts<'_>, status: &ControllerStatus) -> Self {
        let spec = &facts.controller.spec;
        let watched = if facts.parent_is_namespaced {
            Namespaces::listed(&spec.parent.watch_namespaces)
        } else {
            Namespaces::All
        };
        let stored = (!status.parent_namespaces.is_empty())
            .then(|| Namespaces::listed(&status.parent_namespaces));
        let reached = stored
            .clone()
            .unwrap_or_else(Namespaces::none)
            .union(watched.clone());
        let has_every_rule = spec
            .children
            .iter()
            .all(|rule| status.child_kinds.contains(rule));
        Self {
            is_stored: stored.as_ref() == Some(&reached) && has_every_rule,
            watched,
            reached,
        }
    }

    /// Writes the child rules and the parents' namespaces into `status`. A namespace that is no longer watched stays
    /// listed until the finalizer has been taken off its parents. Returns the action that takes it off, if that is
    /// due.
    pub fn record(
        &self,
        facts: &ControllerFacts<'_>,
        status: &mut ControllerStatus,
    ) -> Option<Action> {
        let spec = &facts.controller.spec;
        let still_retired = facts
            .retired
            .iter()
            .filter(|(_, has_children)| *has_children || !self.is_stored);
        status.child_kinds = spec
            .children
            .iter()
            .chain(still_retired.map(|(rule, _)| rule))
            .cloned()
            .collect();
        status.parent_namespaces = self.reached.to_list();
        if self.reached == self.watched || !self.is_stored || spec.suspend {
            return None;
        }
        if !facts.has_released_parents {
            return Some(Action::ReleaseParents {
                kept: self.watched.clone(),
            });
        }
        status.parent_namespaces = self.watched.to_list();
        None
    }
}
