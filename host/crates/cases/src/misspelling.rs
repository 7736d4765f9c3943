//! Catches a misspelt kind, which no policy would match and so none would judge.

use oarlock_core::model::{GroupKind, built_in::KINDS};

/// The built-in kind that was probably meant, if `kind` is not one but is very like one.
pub fn meant_by(kind: &GroupKind) -> Option<GroupKind> {
    let known = || {
        KINDS
            .iter()
            .flat_map(|(group, kinds)| kinds.split_whitespace().map(move |kind| (*group, kind)))
    };
    // The group of a CRD always has a dot in it.
    let may_be_custom = kind.group.contains('.') && !kind.is_built_in();
    if may_be_custom || known().any(|(group, name)| kind.is(group, name)) {
        return None;
    }
    let distance =
        |name: &str| strsim::osa_distance(&name.to_lowercase(), &kind.kind.to_lowercase());
    // Among equally close names, one in the group that was written wins, since false sorts first.
    let (group, name) =
        known().min_by_key(|(group, name)| (distance(name), **group != *kind.group))?;
    // One edit is allowed in a name of up to four letters, and two in a longer one. A kind that is
    // further from every known name may be one that a later Kubernetes has added.
    let most_edits = name.len().div_ceil(4).min(2);
    if distance(name) > most_edits {
        return None;
    }
    Some(GroupKind {
        group: group.into(),
        kind: name.into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_in_the_kind_or_its_group_is_caught_and_a_custom_or_new_kind_is_not() {
        let meant = |api_version, kind| {
            meant_by(&GroupKind::new(api_version, kind)).map(|kind| kind.to_string())
        };
        for (api_version, kind) in [
            ("apps/v1", "Deploymnet"),
            ("apps/v1", "deployments"),
            ("v1", "Deployment"),
            ("app/v1", "Deployment"),
        ] {
            assert_eq!(meant(api_version, kind).as_deref(), Some("Deployment.apps"));
        }
        for (api_version, kind) in [
            ("apps/v1", "Deployment"),
            ("serving.example/v1", "Service"),
            ("scheduling.k8s.io/v1", "Workload"),
        ] {
            assert_eq!(meant(api_version, kind), None);
        }
    }
}
