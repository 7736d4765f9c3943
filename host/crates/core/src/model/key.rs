//! The identity of kinds and objects. It never includes the API version, since one object can be
//! served in several.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    ops::Deref,
    sync::Arc,
};

use super::compact::{Interner, shared};

/// A kind and its API group, such as `Deployment` in `apps`. The core group is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupKind {
    pub group: Arc<str>,
    pub kind: Arc<str>,
}

impl GroupKind {
    /// Takes the group from an `apiVersion` such as `apps/v1`, and drops the version.
    pub fn new(api_version: &str, kind: &str) -> Self {
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        Self {
            group: shared(group),
            kind: shared(kind),
        }
    }

    pub fn is(&self, group: &str, kind: &str) -> bool {
        *self.group == *group && *self.kind == *kind
    }

    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    /// Whether the group is one of Kubernetes' own. Any other kind comes from a CRD or an
    /// aggregated API.
    pub fn is_built_in(&self) -> bool {
        super::built_in::KINDS
            .iter()
            .any(|(group, _)| **group == *self.group)
    }

    /// Whether this is PersistentVolumeClaim.
    pub fn is_volume_claim(&self) -> bool {
        self.is("", "PersistentVolumeClaim")
    }

    /// Whether deleting an object of this kind loses data: its own, or that of the objects inside it.
    pub fn holds_data(&self) -> bool {
        self.is_volume_claim()
            || self.is_volume()
            || self.is("snapshot.storage.k8s.io", "VolumeSnapshot")
            || self.is_namespace()
            || self.is_crd()
    }

    /// Whether this is PersistentVolume.
    pub fn is_volume(&self) -> bool {
        self.is("", "PersistentVolume")
    }

    pub fn is_job(&self) -> bool {
        self.is("batch", "Job")
    }

    pub fn is_pod(&self) -> bool {
        self.is("", "Pod")
    }

    pub fn is_crd(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Guesses the resource name from the kind. The guess is right for every built-in kind, and for
    /// nearly every other.
    pub fn usual_plural(&self) -> String {
        let kind = self.kind.to_lowercase();
        let stem_before_y = kind
            .strip_suffix('y')
            .filter(|stem| !stem.ends_with(['a', 'e', 'i', 'o', 'u']));
        match stem_before_y {
            Some(stem) => format!("{stem}ies"),
            None if kind == "endpoints" => kind,
            None if ["s", "x", "ch", "sh"].iter().any(|end| kind.ends_with(end)) => kind + "es",
            None => kind + "s",
        }
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.group {
            "" => write!(f, "{}", self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

/// Identifies an object. Keys sort by group, kind, namespace and name. A key is a single pointer,
/// because every index and queue holds copies of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey(Arc<KeyParts>);

/// The fields of an [`ObjectKey`], which dereferences to them.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KeyParts {
    pub kind: GroupKind,
    /// Empty for a cluster-scoped object.
    pub namespace: Arc<str>,
    pub name: Arc<str>,
    title: Title,
}

/// How a [record](super::record) is called in messages, since its name is only a digest. It is no part of the identity.
#[derive(Debug, Default)]
struct Title(Option<Box<str>>);

impl PartialEq for Title {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Title {}

impl PartialOrd for Title {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Title {
    fn cmp(&self, _: &Self) -> Ordering {
        Ordering::Equal
    }
}

impl Hash for Title {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Deref for ObjectKey {
    type Target = KeyParts;

    fn deref(&self) -> &KeyParts {
        &self.0
    }
}

impl ObjectKey {
    pub fn new(kind: GroupKind, namespace: &str, name: &str) -> Self {
        Self(Arc::new(KeyParts {
            kind,
            namespace: shared(namespace),
            name: name.into(),
            title: Title::default(),
        }))
    }

    /// The key of a record, which is shown as its kind and this title.
    pub(super) fn titled(kind: GroupKind, namespace: &str, name: &str, title: String) -> Self {
        Self(Arc::new(KeyParts {
            kind,
            namespace: shared(namespace),
            name: name.into(),
            title: Title(Some(title.into())),
        }))
    }

    pub fn title(&self) -> Option<&str> {
        self.title.0.as_deref()
    }

    /// Interns the key, so that equal keys share one allocation.
    pub(super) fn shared(self) -> Self {
        static KEYS: Interner<KeyParts> = Interner::new();
        Self(KEYS.share(self.0))
    }

    pub fn of_namespace(name: &str) -> Self {
        Self::new(GroupKind::new("v1", "Namespace"), "", name)
    }

    /// The form stored in annotations: `Deployment.apps/shop/web`.
    pub fn to_mark(&self) -> String {
        format!("{}/{}/{}", self.kind, self.namespace, self.name)
    }

    /// Parses the result of [`Self::to_mark`].
    pub fn from_mark(mark: &str) -> Option<Self> {
        let (kind, rest) = mark.split_once('/')?;
        let (namespace, name) = rest.split_once('/')?;
        let (kind, group) = kind.split_once('.').unwrap_or((kind, ""));
        Some(Self::new(
            GroupKind {
                group: shared(group),
                kind: shared(kind),
            },
            namespace,
            name,
        ))
    }

    /// Whether `child` can have an ownerReference to this object. A record never has one, since the garbage collector
    /// would delete the record and leave what it stands for.
    pub fn can_own(&self, child: &Self) -> bool {
        (self.namespace.is_empty() || self.namespace == child.namespace) && !child.kind.is_record()
    }

    /// For a parent, the namespace that is meant when its plugin gives none: the parent's
    /// namespace, or its name if it is a Namespace.
    pub fn default_namespace(&self) -> &str {
        if self.kind.is_namespace() {
            &self.name
        } else {
            &self.namespace
        }
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(title) = self.title() {
            return write!(f, "{} {title}", self.kind.kind);
        }
        match &*self.namespace {
            "" => write!(f, "{} {}", self.kind.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind.kind, self.name),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_of_a_key_is_fixed() {
        let role = GroupKind::new("rbac.authorization.k8s.io/v1", "Role");
        for (key, mark) in [
            (
                ObjectKey::new(role, "shop", "a?b #c"),
                "Role.rbac.authorization.k8s.io/shop/a?b #c",
            ),
            (ObjectKey::of_namespace("shop"), "Namespace//shop"),
        ] {
            assert_eq!(key.to_mark(), mark);
            assert_eq!(ObjectKey::from_mark(mark), Some(key));
        }
    }
}
