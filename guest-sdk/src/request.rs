//! The question that is put to a reconciler.

use std::{marker::PhantomData, ops::Deref, rc::Rc};

use base64::prelude::*;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Context, Parented, Response, Result, Writes,
    context::{Host, Target},
    declare::Known,
    error::parse,
};

/// A plugin that computes the children of a parent.
pub trait Reconcile: Parented {
    /// An observed child that the response neither adds nor keeps is deleted, unless it is retained.
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()>;
}

/// A reconciler with work to do before its parent may go. Declare it with `finalizer: true`.
pub trait Finalize: Reconcile {
    /// Called in place of `reconcile` while the parent is being deleted. Children that the response
    /// leaves out stay until it is [`Progress::Done`].
    fn finalize(request: &Request<Self>, response: &mut Response<Self>) -> Result<Progress>;
}

/// How far the clean-up is.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Progress {
    /// Call again when something changes.
    Pending,
    /// Remove the remaining children, and let the parent go.
    Done,
}

#[derive(Clone)]
pub(crate) struct Sighting {
    pub target: Target,
    pub json: String,
    pub ready: bool,
    pub failed: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Head {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    pub name: String,
    pub namespace: Option<String>,
    deletion_timestamp: Option<String>,
}

impl Head {
    pub(crate) fn of(json: &str) -> Self {
        serde_json::from_str(json).unwrap_or_default()
    }
}

/// A parent and its children, as the host last saw them. It always shows the writes that earlier
/// answers caused.
pub struct Request<P: Parented> {
    context: Context<P>,
    parent: P::Parent,
    metadata: Metadata,
    children: Vec<Sighting>,
}

impl<P: Parented> Deref for Request<P> {
    type Target = Context<P>;

    fn deref(&self) -> &Context<P> {
        &self.context
    }
}

impl<P: Parented> Request<P> {
    pub(crate) fn new(host: Rc<dyn Host>, json: &str, children: Vec<Sighting>) -> Result<Self> {
        let parent = parse(json, "InvalidSpec", "the parent").or_else(|error| {
            // After a failure the status may hold only the host's conditions.
            let mut rest: serde_json::Map<String, Value> = serde_json::from_str(json)?;
            match rest.remove("status") {
                Some(_) => parse(
                    &Value::Object(rest).to_string(),
                    "InvalidSpec",
                    "the parent",
                ),
                None => Err(error),
            }
        })?;
        Ok(Self {
            context: Context::new(host)?,
            parent,
            metadata: Head::of(json).metadata,
            children,
        })
    }

    /// The parent. A status that does not fit its type is left out, so give status fields defaults.
    pub fn parent(&self) -> &P::Parent {
        &self.parent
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
        self.children
            .iter()
            .filter(|child| known.as_ref().is_none_or(|known| known.is(&child.target)))
            .map(|sighting| Observed {
                sighting,
                kind: PhantomData,
            })
            .collect()
    }

    /// The child of this kind and name. Of several, that in the parent's namespace comes first.
    pub fn child<K>(&self, name: &str) -> Option<Observed<'_, K>>
    where
        P: Writes<K>,
    {
        self.children()
            .into_iter()
            .filter(|child| child.name() == name)
            .min_by_key(|child| child.namespace() != self.namespace())
    }

    /// A password that is generated once: the value under `key` in the child Secret of this name, or
    /// else 32 random characters that are safe in a URL and a shell. Put it in that Secret under that
    /// key, and make the Secret [`create_only`](crate::Child::create_only).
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
        let known = Known {
            api_version: "v1".into(),
            kind: "Secret".into(),
        };
        let secrets = self
            .children
            .iter()
            .filter(|child| known.is(&child.target) && child.target.name == secret);
        let stored = secrets
            .min_by_key(|child| child.target.namespace != self.metadata.namespace)
            .and_then(|child| {
                let secret: Value = serde_json::from_str(&child.json).ok()?;
                String::from_utf8(BASE64_STANDARD.decode(secret["data"][key].as_str()?).ok()?).ok()
            });
        stored.unwrap_or_else(|| {
            self.random_bytes(32)
                .iter()
                .map(|byte| char::from(ALPHABET[usize::from(byte % 32)]))
                .collect()
        })
    }
}

/// A child that exists. One that is being deleted stays, unready, until it is gone.
pub struct Observed<'a, K> {
    pub(crate) sighting: &'a Sighting,
    kind: PhantomData<K>,
}

impl<'a, K> Observed<'a, K> {
    /// Its name.
    pub fn name(&self) -> &'a str {
        &self.sighting.target.name
    }

    /// Its namespace, which is empty if it is cluster-scoped.
    pub fn namespace(&self) -> &'a str {
        self.sighting
            .target
            .namespace
            .as_deref()
            .unwrap_or_default()
    }

    /// By the Kubernetes status conventions for its kind.
    pub fn ready(&self) -> bool {
        self.sighting.ready
    }

    /// It will not become ready by waiting, like a Job that has run out of retries.
    pub fn failed(&self) -> bool {
        self.sighting.failed
    }

    /// It has been deleted, and is not gone yet.
    pub fn deleting(&self) -> bool {
        Head::of(&self.sighting.json)
            .metadata
            .deletion_timestamp
            .is_some()
    }

    /// The whole object.
    pub fn object(&self) -> Result<K>
    where
        K: DeserializeOwned,
    {
        parse(&self.sighting.json, "PluginFailed", self.name())
    }
}
