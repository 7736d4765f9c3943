//! The [`View`] trait, through which a decision looks up objects. A running host implements it with
//! its watch caches, and [`Snapshot`] implements it with a fixed set of objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{GroupKind, Object, ObjectKey, Problem, Selector, cluster_info, record};
use crate::api::Description;

/// The objects that a decision can see, whether they come from a cluster or from files.
pub trait View: Send + Sync {
    /// Whether the kind is namespaced, or `None` if the kind is not known.
    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool>;

    /// The kind's resource name, as RBAC and admission rules spell it.
    fn plural(&self, kind: &GroupKind) -> String {
        kind.usual_plural()
    }

    /// The objects whose ownerReference or marks name this parent. A claim can be forged, so the
    /// caller must verify it.
    fn claimants(&self, parent: &ObjectKey) -> Vec<Object>;

    /// The object that is known to exist under the key of a wanted child, whoever owns it.
    fn occupant(&self, key: &ObjectKey) -> Option<Object>;

    /// The objects that match the query. The grant is not checked here; [`super::Reads`] does that.
    /// Large objects may lack their content until they go through [`Self::with_content`].
    fn read(&self, query: &Query) -> Vec<Object>;

    /// Fails if [`Self::read`] may be out of date for this kind. This may block while it catches up.
    fn check_readable(&self, _api_version: &str, _kind: &str) -> Result<(), Problem> {
        Ok(())
    }

    /// Fills in the content of objects from [`Self::read`]. This may block to fetch them, and by
    /// then an object may have changed or been deleted.
    fn with_content(&self, objects: Vec<Object>) -> Result<Vec<Object>, Problem> {
        Ok(objects)
    }

    /// The object of [`cluster_info`], if there is a cluster. This may block to fetch it.
    fn cluster_info(&self) -> Result<Option<Object>, Problem> {
        Ok(self.read(&Query::Get(cluster_info::key())).pop())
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
    /// The records of all patches of one object. The key has the first part of their names; see [`record`].
    Patches(ObjectKey),
}

impl Query {
    /// The query for the record with this key, and for every other record of the same patched object.
    pub fn patches_like(key: &ObjectKey) -> Self {
        Self::Patches(ObjectKey::new(
            key.kind.clone(),
            &key.namespace,
            record::prefix_of(key),
        ))
    }

    pub fn matches(&self, object: &Object) -> bool {
        match self {
            Self::Get(key) => *key == object.key,
            Self::Patches(_) => *self == Self::patches_like(&object.key),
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

    /// The matching objects in a map, which may hold several kinds.
    pub fn find_in(&self, objects: &BTreeMap<ObjectKey, Object>) -> Vec<Object> {
        let (kind, namespace) = match self {
            Self::Get(key) => return Vec::from_iter(objects.get(key).cloned()),
            Self::Patches(first) => {
                let following = objects.range(first..).map(|(_, object)| object);
                return following
                    .take_while(|it| self.matches(it))
                    .cloned()
                    .collect();
            }
            Self::Select {
                kind, namespace, ..
            } => (kind, namespace.as_deref()),
        };

        // Keys sort by kind and then by namespace, so the candidates are next to each other.
        let first_key = ObjectKey::new(kind.clone(), namespace.unwrap_or_default(), "");
        let candidates = objects.range(first_key..).take_while(|(key, _)| {
            key.kind == *kind && namespace.is_none_or(|namespace| *key.namespace == *namespace)
        });
        candidates
            .map(|(_, object)| object)
            .filter(|object| self.matches(object))
            .cloned()
            .collect()
    }
}

/// A [`View`] of a fixed set of objects, for deciding without a cluster.
#[derive(Clone, Default)]
pub struct Snapshot {
    /// The children of the parent that is being decided on.
    pub children: BTreeMap<ObjectKey, Object>,
    /// The keys that `children` had at the start, before any simulated write.
    pub initial_children: Arc<BTreeSet<ObjectKey>>,
    /// The children of all parents, if there are several. They are used only to tell that a name is
    /// taken.
    pub all_children: Arc<BTreeMap<ObjectKey, Object>>,
    /// The objects that the plugin's reads can find.
    pub reads: Arc<BTreeMap<ObjectKey, Object>>,
    /// Whether each custom kind is namespaced. Callers treat an unlisted kind as namespaced.
    pub scopes: BTreeMap<GroupKind, bool>,
    /// The resource name of each kind. An unlisted kind gets [`GroupKind::usual_plural`].
    pub plurals: BTreeMap<GroupKind, String>,
}

impl Snapshot {
    /// An empty snapshot that knows the scope and the plural of the plugin's parent kind, if the
    /// plugin's description includes a CRD.
    pub fn for_plugin(plugin: &Description) -> Self {
        let mut snapshot = Self::default();
        if let Some(parent) = &plugin.parent
            && let Some(crd) = &plugin.crd
        {
            let kind = parent.group_kind();
            if let Some(plural) = crd["spec"]["names"]["plural"].as_str() {
                snapshot.plurals.insert(kind.clone(), plural.to_owned());
            }
            let is_namespaced = crd["spec"]["scope"] != "Cluster";
            snapshot.scopes.insert(kind, is_namespaced);
        }
        snapshot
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
        match self.scopes.get(kind) {
            Some(is_namespaced) => Some(*is_namespaced),
            None if is_known_cluster_scoped(kind) => Some(false),
            None => None,
        }
    }

    fn claimants(&self, parent: &ObjectKey) -> Vec<Object> {
        let children = self.children.values();
        children
            .filter(|child| child.claims(parent))
            .cloned()
            .collect()
    }

    fn occupant(&self, key: &ObjectKey) -> Option<Object> {
        if let Some(child) = self.children.get(key) {
            return Some(child.clone());
        }
        // This parent's child has been deleted since the start, but `all_children` still lists it.
        if self.initial_children.contains(key) {
            return None;
        }
        self.all_children.get(key).cloned()
    }

    fn read(&self, query: &Query) -> Vec<Object> {
        query.find_in(&self.reads)
    }
}

/// Whether the kind is known to be cluster-scoped without asking a cluster. This covers the built-in
/// kinds and a few common custom ones.
fn is_known_cluster_scoped(kind: &GroupKind) -> bool {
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
        "resource.k8s.io" => &["DeviceClass", "DeviceTaintRule", "ResourceSlice"],
        "storagemigration.k8s.io" => &["StorageVersionMigration"],
        "scheduling.k8s.io" => &["PriorityClass"],
        "node.k8s.io" => &["RuntimeClass"],
        crate::api::GROUP => &[cluster_info::KIND],
        "admissionregistration.k8s.io"
        | "apiextensions.k8s.io"
        | "apiregistration.k8s.io"
        | "flowcontrol.apiserver.k8s.io" => return true,
        _ => &[],
    };
    kinds.contains(&&*kind.kind)
}
