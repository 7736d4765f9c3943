//! How a decision sees the world: through the watch caches, or through a snapshot read from files.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{GroupKind, Object, ObjectKey, Problem, Selector};
use crate::api::Description;

pub trait View: Send + Sync {
    /// `None` for a kind that is not known.
    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool>;

    /// The kind's name in RBAC and admission rules.
    fn plural(&self, kind: &GroupKind) -> String {
        kind.usual_plural()
    }

    /// The objects that claim this parent. Some may be lying.
    fn claimants(&self, parent: &ObjectKey) -> Vec<Object>;

    /// What is known to stand where a child would go.
    fn occupant(&self, key: &ObjectKey) -> Option<Object>;

    /// The readable objects that match, whoever is granted them. Large ones may lack their content.
    fn read(&self, query: &Query) -> Vec<Object>;

    /// The objects of a [`Self::read`], each with its content. It may block to fetch that, and then an
    /// object may have changed or gone.
    fn with_content(&self, objects: Vec<Object>) -> Result<Vec<Object>, Problem> {
        Ok(objects)
    }

    /// Whether the kind is known to have the status subresource.
    fn has_status(&self, _: &GroupKind) -> bool {
        false
    }
}

/// One read that a plugin made. A decision depends on the answers to all of its queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Get(ObjectKey),
    Select {
        kind: GroupKind,
        namespace: Option<Arc<str>>,
        selector: Selector,
    },
}

impl Query {
    pub fn matches(&self, object: &Object) -> bool {
        match self {
            Self::Get(key) => *key == object.key,
            Self::Select {
                kind,
                namespace,
                selector,
            } => {
                *kind == object.key.kind
                    && namespace
                        .as_ref()
                        .is_none_or(|namespace| *namespace == object.key.namespace)
                    && object.matches(selector)
            }
        }
    }

    /// The objects that match, among some of one kind or of many.
    pub fn find_in(&self, objects: &BTreeMap<ObjectKey, Object>) -> Vec<Object> {
        let (kind, namespace) = match self {
            Self::Get(key) => return Vec::from_iter(objects.get(key).cloned()),
            Self::Select {
                kind, namespace, ..
            } => (kind, namespace.as_deref()),
        };
        let from = objects.range(ObjectKey::new(kind.clone(), namespace.unwrap_or_default(), "")..);
        let within = from.take_while(|(key, _)| {
            key.kind == *kind && namespace.is_none_or(|namespace| *key.namespace == *namespace)
        });
        within
            .map(|(_, object)| object)
            .filter(|object| self.matches(object))
            .cloned()
            .collect()
    }
}

/// A fixed set of objects.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub children: BTreeMap<ObjectKey, Object>,
    /// The keys that `children` began with.
    pub own: Arc<BTreeSet<ObjectKey>>,
    /// The children of every parent, where there are several. They only show that a name is taken.
    pub all_children: Arc<BTreeMap<ObjectKey, Object>>,
    pub reads: Arc<BTreeMap<ObjectKey, Object>>,
    /// Whether a custom kind is namespaced. One that is not listed is taken to be.
    pub scopes: BTreeMap<GroupKind, bool>,
    /// One that is not listed has the usual plural.
    pub plurals: BTreeMap<GroupKind, String>,
}

impl Snapshot {
    /// An empty one that knows the scope and the plural of the plugin's own kind.
    pub fn knowing(plugin: &Description) -> Self {
        let own = plugin.parent.as_ref().zip(plugin.crd.as_ref());
        let scopes =
            own.map(|(parent, crd)| (parent.group_kind(), crd["spec"]["scope"] != "Cluster"));
        let plurals = own.and_then(|(parent, crd)| {
            Some((
                parent.group_kind(),
                crd["spec"]["names"]["plural"].as_str()?.to_owned(),
            ))
        });
        Self {
            scopes: scopes.into_iter().collect(),
            plurals: plurals.into_iter().collect(),
            ..Self::default()
        }
    }
}

impl View for Snapshot {
    fn plural(&self, kind: &GroupKind) -> String {
        self.plurals
            .get(kind)
            .cloned()
            .unwrap_or_else(|| kind.usual_plural())
    }

    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.scopes
            .get(kind)
            .copied()
            .or_else(|| is_built_in_and_cluster_scoped(kind).then_some(false))
    }

    fn claimants(&self, parent: &ObjectKey) -> Vec<Object> {
        let namespaced = !parent.namespace.is_empty();
        let claims = |child: &&Object| {
            child.claimed_parent(&parent.kind, namespaced).as_ref() == Some(parent)
        };
        self.children.values().filter(claims).cloned().collect()
    }

    fn occupant(&self, key: &ObjectKey) -> Option<Object> {
        // One of this snapshot's own parent that is not among `children` has been deleted since.
        self.children
            .get(key)
            .or_else(|| {
                self.all_children
                    .get(key)
                    .filter(|_| !self.own.contains(key))
            })
            .cloned()
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        query.find_in(&self.reads)
    }
}

fn is_built_in_and_cluster_scoped(kind: &GroupKind) -> bool {
    let kinds: &[&str] = match &*kind.group {
        "" => &["Namespace", "Node", "PersistentVolume"],
        "rbac.authorization.k8s.io" => &["ClusterRole", "ClusterRoleBinding"],
        "storage.k8s.io" => &[
            "StorageClass",
            "CSIDriver",
            "CSINode",
            "VolumeAttachment",
            "VolumeAttributesClass",
        ],
        "snapshot.storage.k8s.io" => &["VolumeSnapshotClass", "VolumeSnapshotContent"],
        "networking.k8s.io" => &["IngressClass", "IPAddress", "ServiceCIDR"],
        "gateway.networking.k8s.io" => &["GatewayClass"],
        "certificates.k8s.io" => &["CertificateSigningRequest", "ClusterTrustBundle"],
        "resource.k8s.io" => &["DeviceClass", "ResourceSlice"],
        "scheduling.k8s.io" => &["PriorityClass"],
        "node.k8s.io" => &["RuntimeClass"],
        "admissionregistration.k8s.io"
        | "apiextensions.k8s.io"
        | "apiregistration.k8s.io"
        | "flowcontrol.apiserver.k8s.io" => return true,
        _ => &[],
    };
    kinds.contains(&&*kind.kind)
}
