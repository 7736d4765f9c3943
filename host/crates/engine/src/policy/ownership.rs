//! Which workloads an object is made by, and how far that can be believed.
//!
//! Anyone who may write an object may write its ownerReferences. So a reference counts only if Kubernetes' own controller
//! creates the object with it, or if an existing object bears it out.

use oarlock_core::model::{GroupKind, ObjectKey, Query, View, Workload, fields::items};
use serde_json::Value;

use crate::Review;

/// A generated name has at least this much of its owner's.
const KEPT_OF_NAME: usize = 48;

/// A workload in the object's namespace, by its name.
pub(super) type Maker<'a> = (&'static Workload, &'a str);

/// The object's controller, if that is a workload, with its UID.
fn controller_of(object: &Value) -> Option<(Maker<'_>, &str)> {
    let owner =
        items(&object["metadata"]["ownerReferences"]).find(|it| it["controller"] == true)?;
    let kind = GroupKind::new(owner["apiVersion"].as_str()?, owner["kind"].as_str()?);
    let workload = Workload::find(&kind.group, &kind.kind)?;
    Some(((workload, owner["name"].as_str()?), owner["uid"].as_str()?))
}

/// The workloads that the object says it is made by, the nearest first.
///
/// A Pod does not name its Deployment or its CronJob, but the name of its ReplicaSet or Job does. The reference which that
/// object has would not do alone, since a Deployment adopts any ReplicaSet with the right labels. Nobody can take such a
/// name to make Pods that break a rule; see [`super::Policy::may_pass_on_exception`].
pub(super) fn makers(review: &Review) -> Vec<Maker<'_>> {
    let Some((owner @ (workload, name), _)) = controller_of(review.latest_object()) else {
        return Vec::new();
    };
    match review.workload() {
        Some(own) => Vec::from_iter(own.maker_named_by(review.name()).filter(|it| *it == owner)),
        None if review.is_of_pod() && workload.makes.is_none() => [owner]
            .into_iter()
            .chain(workload.maker_named_by(name))
            .collect(),
        None => Vec::new(),
    }
}

/// How many of the [`makers`] can be believed. Kubernetes' own controller vouches for the nearest. A Pod's ReplicaSet or Job
/// may have had its name since before the exception, so that object must also name the workload as its controller.
pub(super) fn count_believed(review: &Review) -> usize {
    if !Workload::CONTROLLERS.contains(&review.user()) {
        return review.confirmed_makers;
    }
    match makers(review)[..] {
        [] => 0,
        [_, maker] if controller_of(&review.owner).is_some_and(|it| it.0 == maker) => 2,
        _ => 1,
    }
}

/// Whether this is an update after which the same images run.
pub(super) fn runs_the_same(review: &Review) -> bool {
    let (new, old) = (&review.object, &review.old_object);
    let images = |pod| containers(pod).map(|it| &it["image"]);
    !old.is_null()
        && match review.workload() {
            Some(workload) => workload.template_of(new) == workload.template_of(old),
            None => images(new).eq(images(old)),
        }
}

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["initContainers", "containers", "ephemeralContainers"];
    lists.into_iter().flat_map(|list| items(&pod["spec"][list]))
}

/// How many of the [`makers`] of an existing object are borne out by `workloads`. Each must exist, and be the controller
/// of the one before. A Pod must also have the name and run the commands that its owner would give it.
pub(crate) fn count_confirmed(review: &Review, workloads: &dyn View) -> usize {
    let mut confirmed = 0;
    let mut owned = None;
    for maker @ (workload, name) in makers(review) {
        let reference = controller_of(owned.as_ref().unwrap_or(&review.object));
        let kind = GroupKind::new(&workload.api_version(), workload.kind);
        let live = workloads
            .read(&Query::Get(ObjectKey::new(kind, review.namespace(), name)))
            .pop();
        let Some(owner) = live
            .filter(|it| reference == Some((maker, &it.uid)))
            .map(|it| it.value())
        else {
            break;
        };
        if confirmed == 0
            && review.is_of_pod()
            && !is_made_from(review, name, workload.template_of(&owner))
        {
            break;
        }
        confirmed += 1;
        owned = Some(owner);
    }
    confirmed
}

/// Mutating webhooks may have added containers, and have put a mirror or a digest into an image.
fn is_made_from(pod: &Review, owner: &str, template: &Value) -> bool {
    fn image(container: &Value) -> Option<&str> {
        container["image"]
            .as_str()?
            .rsplit('/')
            .next()?
            .split(['@', ':'])
            .next()
    }
    let is_there = |wanted: &Value| {
        containers(&pod.object).any(|it| {
            image(it) == image(wanted)
                && ["name", "command", "args"]
                    .iter()
                    .all(|field| it[field] == wanted[field])
        })
    };
    let prefix: String = owner.chars().chain(['-']).take(KEPT_OF_NAME).collect();
    pod.name().starts_with(&prefix) && containers(template).all(is_there)
}
