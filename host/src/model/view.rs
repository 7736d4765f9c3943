//! How a decision sees the world: through the watch caches, or through a snapshot read from files.

use std::{collections::BTreeMap, sync::Arc};

use super::{GroupKind, Object, ObjectKey, Selector};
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

    /// The readable objects that match, whoever is granted them.
    fn read(&self, query: &Query) -> Vec<Object>;
}

/// One read that a plugin made. A decision depends on the answers to all of its queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Query {
    Get(ObjectKey),
    Select { kind: GroupKind, namespace: Option<Arc<str>>, selector: Selector },
}

impl Query {
    pub fn matches(&self, object: &Object) -> bool {
        match self {
            Self::Get(key) => *key == object.key,
            Self::Select { kind, namespace, selector } => {
                *kind == object.key.kind
                    && namespace.as_ref().is_none_or(|namespace| *namespace == object.key.namespace)
                    && object.matches(selector)
            }
        }
    }
}

/// A fixed set of objects.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub children: BTreeMap<ObjectKey, Object>,
    pub reads: Vec<Object>,
    /// Whether a custom kind is namespaced. One that is not listed is taken to be.
    pub scopes: BTreeMap<GroupKind, bool>,
    /// One that is not listed has the usual plural.
    pub plurals: BTreeMap<GroupKind, String>,
}

impl Snapshot {
    /// An empty one that knows the scope and the plural of the plugin's own kind.
    pub fn knowing(plugin: &Description) -> Self {
        let own = plugin.parent.as_ref().zip(plugin.crd.as_ref());
        let scopes = own.map(|(parent, crd)| (parent.group_kind(), crd["spec"]["scope"] != "Cluster"));
        let plurals = own.and_then(|(parent, crd)| {
            Some((parent.group_kind(), crd["spec"]["names"]["plural"].as_str()?.to_owned()))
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
        self.plurals.get(kind).cloned().unwrap_or_else(|| kind.usual_plural())
    }

    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        self.scopes.get(kind).copied().or_else(|| is_built_in_and_cluster_scoped(kind).then_some(false))
    }

    fn claimants(&self, parent: &ObjectKey) -> Vec<Object> {
        let namespaced = !parent.namespace.is_empty();
        let claims =
            |child: &&Object| child.claimed_parent(&parent.kind, namespaced).as_ref() == Some(parent);
        self.children.values().filter(claims).cloned().collect()
    }

    fn occupant(&self, key: &ObjectKey) -> Option<Object> {
        self.children.get(key).cloned()
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        self.reads.iter().filter(|object| query.matches(object)).cloned().collect()
    }
}

fn is_built_in_and_cluster_scoped(kind: &GroupKind) -> bool {
    let kinds: &[&str] = match &*kind.group {
        "" => &["Namespace", "Node", "PersistentVolume"],
        "rbac.authorization.k8s.io" => &["ClusterRole", "ClusterRoleBinding"],
        "storage.k8s.io" => {
            &["StorageClass", "CSIDriver", "CSINode", "VolumeAttachment", "VolumeAttributesClass"]
        }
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
