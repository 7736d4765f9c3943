//! Says what a change to a WasmController or WasmPolicy would newly allow.

use oarlock_core::{
    api::{Adoption, OciSource},
    model::View,
};
use oarlock_manifests::install::{
    Access, AccessRequest, Draft, access, aggregates, take_over_access,
};

/// What storing `new` would allow that `old` does not.
pub fn new_access(old: Option<&Draft>, new: &Draft, kinds: &dyn View) -> Vec<Access> {
    let mut before = old.map(AccessRequest::granted_by).unwrap_or_default();
    let after = AccessRequest::granted_by(new);
    // Another version of the parent kind holds the same objects.
    if let Some((before, after)) = before.parent.as_mut().zip(after.parent.as_ref()) {
        before.api_version = after.api_version.clone();
    }
    let mut granted = access(&before, kinds);
    // A rule that allows adoption allows all that the same rule without it does.
    for rule in &mut before.children {
        rule.adoption = Adoption::Never;
    }
    granted.extend(access(&before, kinds));
    let mut asked = access(&after, kinds);
    asked.retain(|access| !granted.contains(access));

    let lists = |resource: &Draft| resource.policy().is_ok_and(|it| it.spec.lists_objects());
    if lists(new) && !old.is_some_and(lists) {
        asked.push(Access {
            access: "list the objects that it judges, cluster-wide".into(),
            dangers: Vec::new(),
        });
    }

    let take_over =
        |resource: &Draft| take_over_access(&resource.spec.take_over.clone().unwrap_or_default());
    let taken_over = old.map(take_over).unwrap_or_default();
    asked.extend(
        take_over(new)
            .into_iter()
            .filter(|it| !taken_over.contains(it)),
    );

    if aggregates(new) && !old.is_some_and(aggregates) {
        asked.push(Access {
            access: "let the roles admin, edit and view use its parent kind".into(),
            dangers: vec!["whoever may create a parent gets what the plugin makes of it"],
        });
    }

    if let Some(team) = new
        .spec
        .delegate
        .as_ref()
        .filter(|it| old.is_none_or(|old| old.spec.delegate.as_ref() != Some(it)))
    {
        asked.push(Access {
            access: format!(
                "take its module, its config and its approvals from the namespace {}",
                team.namespace
            ),
            dangers: vec!["whoever may write its WasmRollout there can use the whole grant"],
        });
    }

    let [old, new] = [old, Some(new)]
        .map(|it| it?.spec.plugin.clone())
        .map(Option::unwrap_or_default);
    let drops_keys = |old: Option<&OciSource>, new: Option<&OciSource>| {
        old.is_some_and(|it| !it.public_keys.is_empty()) && new.is_none()
    };
    if drops_keys(old.oci.as_ref(), new.oci.as_ref()) {
        asked.push(Access {
            access: "run an unsigned module".into(),
            dangers: vec!["spec.plugin.oci.publicKeys is dropped"],
        });
    }
    if drops_keys(old.files_oci(), new.files_oci()) {
        asked.push(Access {
            access: "run with unsigned files".into(),
            dangers: vec!["spec.plugin.files.oci.publicKeys is dropped"],
        });
    }
    asked
}
