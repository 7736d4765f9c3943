//! The input of a reconciler: a parent and the children that it has.

use std::{cell::OnceCell, marker::PhantomData, ops::Deref, rc::Rc};

use base64::prelude::*;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    context::{Context, non_empty},
    declare::{Known, Parented, Writes},
    error::{Result, parse},
    host::{Host, HostChild, HostRequest, Target},
    http::HttpReply,
};

/// One existing child. `Observed` is the typed, public view of it.
pub(crate) struct ChildState {
    pub target: Target,
    host: Rc<dyn HostChild>,
}

/// The few fields of an object's metadata that the SDK itself needs.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: Option<String>,
    deletion_timestamp: Option<String>,
}

impl Metadata {
    /// Extracts the metadata from a whole object. All fields are empty if that fails.
    fn of(json: &str) -> Self {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Object {
            metadata: Metadata,
        }

        let object: Object = serde_json::from_str(json).unwrap_or_default();
        object.metadata
    }
}

/// Deserializes the parent with its status, or without it if the status does not fit `T`.
fn parse_whole<T: DeserializeOwned>(json: &str) -> Result<T> {
    parse(json, "InvalidSpec", "the parent").or_else(|error| {
        // Try again without the status. After a failed reconcile it may hold only the host's
        // conditions, and so lack fields that the plugin's status type requires.
        let mut rest: serde_json::Map<String, Value> = serde_json::from_str(json)?;
        if rest.remove("status").is_none() {
            return Err(error);
        }
        let rest = Value::Object(rest).to_string();
        parse(&rest, "InvalidSpec", "the parent")
    })
}

/// A parent and its children, as the host last saw them. A request always reflects the writes that
/// earlier responses for this parent caused.
///
/// The host calls a plugin again only when something that it has read has changed. To be called
/// least, read through [`parent_without_status`](Self::parent_without_status) and
/// [`child_field`](Self::child_field).
pub struct Request<P: Parented> {
    context: Context<P>,
    host: Box<dyn HostRequest>,
    without_status: P::Parent,
    whole: OnceCell<Option<P::Parent>>,
    metadata: Metadata,
    children: OnceCell<Vec<ChildState>>,
}

impl<P: Parented> Deref for Request<P> {
    type Target = Context<P>;

    fn deref(&self) -> &Context<P> {
        &self.context
    }
}

impl<P: Parented> Request<P> {
    pub(crate) fn new(host: Rc<dyn Host>, request: Box<dyn HostRequest>) -> Result<Self> {
        let json = request.parent_without_status();
        // If the parent's type requires the status or the resourceVersion, read the whole parent.
        let without_status = parse(&json, "InvalidSpec", "the parent")
            .or_else(|_| parse_whole(&request.parent()))?;
        Ok(Self {
            context: Context::new(host)?,
            host: request,
            without_status,
            whole: OnceCell::new(),
            metadata: Metadata::of(&json),
            children: OnceCell::new(),
        })
    }

    /// The parent. If its status cannot be deserialized, the whole status is left out, so give the
    /// fields of the status type defaults.
    pub fn parent(&self) -> &P::Parent {
        let whole = self
            .whole
            .get_or_init(|| parse_whole(&self.host.parent()).ok());
        whole.as_ref().unwrap_or(&self.without_status)
    }

    /// The parent without its status and its resourceVersion. A plugin that reads only this is not
    /// called again when the status is written.
    pub fn parent_without_status(&self) -> &P::Parent {
        &self.without_status
    }

    fn all_children(&self) -> &[ChildState] {
        self.children.get_or_init(|| {
            let state = |host: Rc<dyn HostChild>| ChildState {
                target: host.target(),
                host,
            };
            self.host.children().into_iter().map(state).collect()
        })
    }

    /// The parent's name.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The parent's namespace, which is empty if it is cluster-scoped.
    pub fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    /// The children of one kind, sorted by namespace and name.
    pub fn children<K>(&self) -> Vec<Observed<'_, K>>
    where
        P: Writes<K>,
    {
        let known = <P as Writes<K>>::known();
        self.all_children()
            .iter()
            .filter(|child| {
                known
                    .as_ref()
                    .is_none_or(|known| known.matches(&child.target))
            })
            .map(|state| Observed {
                state,
                kind: PhantomData,
            })
            .collect()
    }

    /// The child of this kind and name. If several namespaces have one, the one in the parent's
    /// namespace is preferred.
    pub fn child<K>(&self, name: &str) -> Option<Observed<'_, K>>
    where
        P: Writes<K>,
    {
        self.children()
            .into_iter()
            .filter(|child| child.name() == name)
            .min_by_key(|child| child.namespace() != self.namespace())
    }

    /// One field of the child of this kind and name, by a JSON Pointer such as
    /// `/status/readyReplicas`. It is null if the child or the field does not exist. The child is
    /// looked for in the parent's namespace, unless its kind is cluster-scoped.
    ///
    /// A plugin that reads only this is not called again when anything else about the child changes.
    pub fn child_field<K>(&self, name: &str, pointer: &str) -> Value
    where
        P: Writes<K>,
    {
        self.child_field_in::<K>("", name, pointer)
    }

    /// Like [`child_field`](Self::child_field), for a child in another namespace.
    pub fn child_field_in<K>(&self, namespace: &str, name: &str, pointer: &str) -> Value
    where
        P: Writes<K>,
    {
        let target_of = |child: Observed<'_, K>| child.state.target.clone();
        let target = match (<P as Writes<K>>::known(), non_empty(namespace)) {
            (Some(Known { api_version, kind }), namespace) => Some(Target {
                api_version,
                kind,
                namespace: namespace.map(Into::into),
                name: name.into(),
            }),
            // `K` is `Value`, so only the list of children can tell the kind.
            (None, None) => self.child(name).map(target_of),
            (None, Some(namespace)) => self
                .children()
                .into_iter()
                .find(|child| child.namespace() == namespace && child.name() == name)
                .map(target_of),
        };
        let field = target.and_then(|target| self.host.child_field(target, pointer));
        field
            .and_then(|json| serde_json::from_str(&json).ok())
            .unwrap_or_default()
    }

    /// Reads a path of an endpoint. The host polls it, and calls the plugin again when the reply
    /// changes. A 404 is a reply. If the read fails, the host uses nothing of this call's response.
    pub fn http_get(&self, endpoint: &str, path: &str) -> Result<HttpReply> {
        self.host.http_get(endpoint, path)
    }

    /// Whether this parent has made or adopted the external.
    pub fn owns_external(&self, endpoint: &str, name: &str) -> bool {
        self.host.owns_external(endpoint, name)
    }

    /// The reply to the external's last write, if that succeeded. The host has stored it, so it can
    /// hold what a server tells only once, such as a new token.
    pub fn last_reply(&self, endpoint: &str, name: &str) -> Option<HttpReply> {
        self.host.last_reply(endpoint, name)
    }

    /// Returns a password that is generated only once. This is the value under `key` in the child
    /// Secret named `secret`, or, if there is none, 32 random characters that are safe in a URL and
    /// a shell. Put the result in that Secret under that key, and make the Secret
    /// [`create_only`](crate::Child::create_only).
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::{Namespace, Secret};
    /// # use oarlock_sdk::{testing::Scenario, *};
    /// # plugin!(Logins { decorates: Namespace, children: [Secret] });
    /// impl Reconcile for Logins {
    ///     fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
    ///         let data = json!({"password": request.password("login", "password")});
    ///         let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "stringData": data});
    ///         response.add(secret).create_only();
    ///         Ok(())
    ///     }
    /// }
    /// # let stored = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "login"}, "data": {"password": "b2xk"}});
    /// # let response = Scenario::<Logins>::new(Namespace::default()).child(stored).reconcile().unwrap();
    /// # assert_eq!(response.children()[0].manifest()["stringData"]["password"], "old");
    /// ```
    pub fn password(&self, secret: &str, key: &str) -> String {
        const ALPHABET: &[u8; 32] = b"abcdefghijkmnpqrstuvwxyz23456789";

        self.stored_password(secret, key).unwrap_or_else(|| {
            self.random_bytes(32)
                .iter()
                .map(|byte| char::from(ALPHABET[usize::from(byte % 32)]))
                .collect()
        })
    }

    /// Reads one value from a child Secret, preferring the Secret in the parent's namespace.
    fn stored_password(&self, name: &str, key: &str) -> Option<String> {
        let secret_kind = Known {
            api_version: "v1".into(),
            kind: "Secret".into(),
        };
        let child = self
            .all_children()
            .iter()
            .filter(|child| secret_kind.matches(&child.target) && child.target.name == name)
            .min_by_key(|child| child.target.namespace != self.metadata.namespace)?;

        let secret: Value = serde_json::from_str(&child.host.object()).ok()?;
        let encoded = secret["data"][key].as_str()?;
        let bytes = BASE64_STANDARD.decode(encoded).ok()?;
        String::from_utf8(bytes).ok()
    }
}

/// A child that exists in the cluster. A child that is being deleted is still listed, as not ready,
/// until it is gone.
pub struct Observed<'a, K> {
    pub(crate) state: &'a ChildState,
    kind: PhantomData<K>,
}

impl<'a, K> Observed<'a, K> {
    /// The child's API version, such as `apps/v1`.
    pub fn api_version(&self) -> &'a str {
        &self.state.target.api_version
    }

    /// The child's kind. It tells apart the children that are listed as [`Value`]s.
    pub fn kind(&self) -> &'a str {
        &self.state.target.kind
    }

    /// The child's name.
    pub fn name(&self) -> &'a str {
        &self.state.target.name
    }

    /// The child's namespace, which is empty if it is cluster-scoped.
    pub fn namespace(&self) -> &'a str {
        self.state.target.namespace.as_deref().unwrap_or_default()
    }

    /// Whether the child is ready, by the Kubernetes status conventions for its kind.
    pub fn ready(&self) -> bool {
        self.state.host.ready()
    }

    /// Whether the child has failed and will not become ready by waiting, like a Job that has run
    /// out of retries.
    pub fn failed(&self) -> bool {
        self.state.host.failed()
    }

    /// Whether the child is being deleted, that is, whether it has a `deletionTimestamp`.
    pub fn deleting(&self) -> bool {
        Metadata::of(&self.state.host.object())
            .deletion_timestamp
            .is_some()
    }

    /// Deserializes the whole object.
    pub fn object(&self) -> Result<K>
    where
        K: DeserializeOwned,
    {
        parse(&self.state.host.object(), "PluginFailed", self.name())
    }
}
