//! A child rule that is removed from a controller's grant is called retired. It stays in the status
//! for as long as it has children to prune.

use oarlock_core::{api::ChildRule, children::Family, model::Grant};
use oarlock_kube::{Cache, Caches, Loading};

/// Whether some parent may still have a child that only this retired rule lets the host prune.
pub(super) fn is_in_use(rule: &ChildRule, grant: &Grant, caches: &Caches, parents: &Cache) -> bool {
    let Some(cache) = caches.children(&rule.group_kind()) else {
        return false;
    };
    // Until both caches have loaded, assume that such a child exists.
    if !matches!(cache.loading(), Loading::Done | Loading::NotServed)
        || parents.loading() != Loading::Done
    {
        return true;
    }

    let Some((kind, namespaced)) = &cache.scope.parent else {
        return false;
    };
    cache.all().iter().any(|child| {
        let Some(parent) = child
            .claimed_parent(kind, *namespaced)
            .and_then(|key| parents.get(&key))
        else {
            return false;
        };
        let family = Family::of(&parent, grant, caches);
        family.removable().any(|member| member.key == child.key)
            && !grant.may_write(&child.key, &family.own_namespaces)
    })
}
