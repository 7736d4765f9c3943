//! The order among the children of one answer.

use crate::model::Object;

/// Of the children that are to be deleted, returns those to delete first: the ones that come last
/// in the creation order.
///
/// A PersistentVolumeClaim or PersistentVolume that is being deleted does not hold back other
/// children, because Kubernetes keeps it until the Pods that use it are gone.
pub fn first_to_go<'a>(
    children: impl Iterator<Item = &'a Object> + Clone,
) -> impl Iterator<Item = &'a Object> {
    let awaits_users = |child: &Object| {
        child.deleting && (child.key.kind.is_volume_claim() || child.key.kind.is_volume())
    };
    let highest_order = children
        .clone()
        .filter(|child| !awaits_users(child))
        .map(|child| child.order())
        .max();
    children.filter(move |child| Some(child.order()) == highest_order || awaits_users(child))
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
    use super::*;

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
