//! The order among the children of one answer.

use crate::model::{Object, pods};

/// Of the children that are to be deleted, returns those to delete first: the ones that come last
/// in the creation order, and among these the ones that [await a controller](awaits_controller).
///
/// A PersistentVolumeClaim or PersistentVolume that is being deleted does not hold back other
/// children, because Kubernetes keeps it until the Pods that use it are gone.
pub fn first_to_go<'a>(
    children: impl Iterator<Item = &'a Object> + Clone,
) -> impl Iterator<Item = &'a Object> {
    let awaits_users = |child: &Object| {
        child.deleting && (child.key.kind.is_volume_claim() || child.key.kind.is_volume())
    };
    let rank = |child: &Object| (child.order(), awaits_controller(child));
    let highest_rank = children
        .clone()
        .filter(|child| !awaits_users(child))
        .map(rank)
        .max();
    children.filter(move |child| Some(rank(child)) == highest_rank || awaits_users(child))
}

/// Whether the child cannot go until a controller that is no part of Kubernetes removes a finalizer. That controller,
/// and its rights, may be among the other children. A workload does not count, since it may be that controller.
fn awaits_controller(child: &Object) -> bool {
    !pods::is_workload(&child.key.kind) && child.finalizers.iter().any(|it| !is_of_kubernetes(it))
}

/// Whether a finalizer has one of the names, or is in one of the domains, that Kubernetes reserves.
fn is_of_kubernetes(finalizer: &str) -> bool {
    let domain = finalizer.split('/').next().unwrap_or_default();
    let is_within = |reserved: &str| {
        let subdomain = domain.strip_suffix(reserved);
        subdomain.is_some_and(|it| it.is_empty() || it.ends_with('.'))
    };
    matches!(finalizer, "kubernetes" | "orphan" | "foregroundDeletion")
        || is_within("kubernetes.io")
        || is_within("k8s.io")
}

/// For each node, the length of the longest chain before it. `before[n]` lists the nodes that come
/// before `n`. The error is a node on a cycle.
pub fn depths(before: &[Vec<usize>]) -> Result<Vec<u32>, usize> {
    let mut after = vec![Vec::new(); before.len()];
    for (node, earlier) in before.iter().enumerate() {
        for &earlier in earlier {
            after[earlier].push(node);
        }
    }

    // This is a topological sort. `waiting` counts each node's unvisited predecessors.
    let mut waiting: Vec<_> = before.iter().map(Vec::len).collect();
    let mut free: Vec<_> = (0..before.len())
        .filter(|node| waiting[*node] == 0)
        .collect();
    let mut depths = vec![0; before.len()];
    while let Some(node) = free.pop() {
        for &later in &after[node] {
            depths[later] = depths[later].max(depths[node] + 1);
            waiting[later] -= 1;
            if waiting[later] == 0 {
                free.push(later);
            }
        }
    }

    let Some(mut node) = waiting.iter().position(|count| *count > 0) else {
        return Ok(depths);
    };
    // This node is on a cycle, or comes after one. Walking back as many times as there are nodes
    // always ends on the cycle.
    for _ in before {
        node = before[node]
            .iter()
            .copied()
            .find(|earlier| waiting[*earlier] > 0)
            .unwrap_or(node);
    }
    Err(node)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::marks;

    fn child(kind: &str, name: &str, order: u32, finalizers: &[&str]) -> Object {
        let annotations = json!({
            marks::IDENTITY: format!("{kind}/shop/{name}"),
            marks::PARENT: "Thing.x.example/shop/p",
            marks::ORDER: order.to_string(),
        });
        let metadata = json!({"namespace": "shop", "name": name, "annotations": annotations, "finalizers": finalizers});
        Object::parse(json!({"apiVersion": "v1", "kind": kind, "metadata": metadata})).unwrap()
    }

    fn first(children: &[Object]) -> Vec<&str> {
        let first = first_to_go(children.iter());
        first.map(|child| &*child.key.name).collect()
    }

    #[test]
    fn a_child_with_another_controllers_finalizer_goes_before_its_equals() {
        for (finalizer, goes_first) in [
            ("example.com/clean-up", true),
            ("finalizers.fluxcd.io", true),
            ("cluster.cluster.x-k8s.io", true),
            ("example.com/kubernetes.io", true),
            ("kubernetes.io/pvc-protection", false),
            ("service.kubernetes.io/load-balancer-cleanup", false),
            ("customresourcecleanup.apiextensions.k8s.io", false),
            ("foregroundDeletion", false),
        ] {
            let children = [
                child("ConfigMap", "a", 0, &[finalizer]),
                child("ConfigMap", "b", 0, &[]),
            ];
            let expected = if goes_first { &["a"][..] } else { &["a", "b"] };
            assert_eq!(first(&children), expected, "{finalizer}");
        }
    }

    #[test]
    fn a_finalizer_does_not_outrank_the_order_or_count_on_a_workload() {
        let held = || child("ConfigMap", "held", 0, &["example.com/a"]);
        assert_eq!(first(&[held(), child("Pod", "later", 1, &[])]), ["later"]);
        let operator = child("Pod", "operator", 0, &["example.com/b"]);
        assert_eq!(first(&[held(), operator]), ["held"]);
    }

    #[test]
    fn depth_is_the_longest_chain() {
        assert_eq!(
            depths(&[vec![1, 2], vec![2], vec![], vec![]]),
            Ok(vec![2, 1, 0, 0])
        );
    }

    #[test]
    fn a_cycle_is_reported_by_a_node_on_it() {
        assert_eq!(depths(&[vec![1], vec![1]]), Err(1));
    }
}
