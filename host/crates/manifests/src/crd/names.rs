//! Finds other kinds that answer to a name of a plugin's parent kind. `kubectl get NAME` shows only one of them, and
//! `kubectl delete` then acts on a kind that was not meant.

use std::collections::BTreeSet;

use anyhow::Result;
use oarlock_core::{
    api::Description,
    model::{GroupKind, built_in, fields::items, text},
};
use serde_json::Value;

use crate::description::child_crds;

/// The names by which kubectl finds a kind.
#[derive(Clone)]
pub struct KindNames {
    pub group: String,
    pub plural: String,
    /// The singular and the short names.
    pub others: Vec<String>,
}

impl KindNames {
    /// The names that a kind has unless its CRD chooses others.
    pub fn usual(kind: &GroupKind) -> Self {
        Self {
            group: kind.group.to_string(),
            plural: kind.usual_plural(),
            others: vec![kind.kind.to_lowercase()],
        }
    }

    pub fn of_crd(crd: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_lowercase();
        let names = &crd["spec"]["names"];
        let others = [&names["kind"], &names["singular"]].into_iter();
        let others = others.chain(items(&names["shortNames"])).map(text);
        Self {
            group: text(&crd["spec"]["group"]),
            plural: text(&names["plural"]),
            others: others.filter(|it| !it.is_empty()).collect(),
        }
    }

    fn all(&self) -> impl Iterator<Item = &String> {
        [&self.plural].into_iter().chain(&self.others)
    }

    fn qualified(&self) -> String {
        let name = format!("{}.{}", self.plural, self.group);
        name.trim_end_matches('.').to_owned()
    }

    /// Says which of `others`, in other groups, share a name with this kind. `None` if none does.
    pub fn clash_with(&self, others: &[Self]) -> Option<String> {
        let shares = |other: &Self, name: &String| {
            other.group != self.group && other.all().any(|it| it == name)
        };
        let name = self
            .all()
            .find(|name| others.iter().any(|it| shares(it, name)))?;
        let clashing = others
            .iter()
            .filter(|it| self.all().any(|name| shares(it, name)));
        Some(format!(
            "the name {name} stands for both {} and {}, and `kubectl get {name}` finds only one of them",
            self.qualified(),
            text::some_of(BTreeSet::from_iter(clashing.map(Self::qualified))),
        ))
    }
}

/// The kinds that Kubernetes itself serves.
pub fn built_in_kinds() -> impl Iterator<Item = KindNames> {
    built_in::KINDS.iter().flat_map(|(group, kinds)| {
        kinds.split_whitespace().map(|kind| {
            KindNames::usual(&GroupKind {
                group: (*group).into(),
                kind: kind.into(),
            })
        })
    })
}

/// The kinds that a plugin defines, writes or reads, besides its parent kind.
pub fn kinds_used_by(description: &Description) -> Result<Vec<KindNames>> {
    let mut kinds: Vec<_> = child_crds(description)?
        .iter()
        .map(KindNames::of_crd)
        .collect();
    let rendered = description.rendered_crds.iter();
    for (plural, group) in rendered.filter_map(|name| name.split_once('.')) {
        kinds.push(KindNames {
            group: group.into(),
            plural: plural.into(),
            others: Vec::new(),
        });
    }
    let written = description.children.iter().map(|it| it.group_kind());
    let read = description.reads.iter().map(|it| it.group_kind());
    kinds.extend(written.chain(read).map(|it| KindNames::usual(&it)));
    Ok(kinds)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_name_is_shared_with_a_built_in_kind_or_with_one_that_the_plugin_defines_or_uses() {
        let names = json!({"kind": "Gauge", "plural": "gauges", "shortNames": ["dial"]});
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": "gauges.a.example"},
            "spec": {"group": "a.example", "names": names},
        });
        let description = json!({
            "name": "x",
            "childCrds": [crd.to_string()],
            "renderedCrds": ["probes.b.example"],
            "children": [{"apiVersion": "c.example/v1", "kind": "Route"}, {"apiVersion": "charts.oarlock.dev/v1", "kind": "Tree"}],
        });
        let mut others =
            kinds_used_by(&Description::parse(&description.to_string()).unwrap()).unwrap();
        others.extend(built_in_kinds());
        let clash = |kind| {
            KindNames::usual(&GroupKind::new("charts.oarlock.dev/v1", kind)).clash_with(&others)
        };
        for (kind, other) in [
            ("Gauge", "gauges.a.example"),
            ("Dial", "gauges.a.example"),
            ("Probe", "probes.b.example"),
            ("Route", "routes.c.example"),
            ("Ingress", "ingresses.networking.k8s.io"),
            ("Service", "services"),
        ] {
            let words = clash(kind).unwrap();
            assert!(words.contains(&format!(" and {other}, and")), "{words}");
        }
        assert_eq!([clash("Tree"), clash("Podinfo")], [None, None]);
    }
}
