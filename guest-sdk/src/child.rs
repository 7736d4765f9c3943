//! One child of a response, with its options.

use serde_json::Value;

#[cfg(target_family = "wasm")]
use crate::bindings::imports::oarlock::plugin::reconciliation as wit;
use crate::{error::to_json, host::Target, http::HttpRequest};

/// The content of a desired child: a manifest as JSON text, an existing object to leave as it is,
/// an external, or the fields of a patch as JSON text.
#[derive(Debug)]
#[cfg_attr(not(target_family = "wasm"), allow(dead_code))]
pub(crate) enum Body {
    Manifest(String),
    Keep(Target),
    External {
        endpoint: String,
        name: String,
        write: Option<HttpRequest>,
        delete: Option<HttpRequest>,
    },
    Patch(Target, String),
}

/// Identifies a child within one response, so that other children can be ordered after it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ChildId(pub(crate) usize);

/// A child that should exist. By default it is created at once and changed in place.
#[derive(Debug)]
// Only `send_options` reads every field, and it is not part of a native build.
#[cfg_attr(not(target_family = "wasm"), allow(dead_code))]
pub struct Child {
    id: ChildId,
    pub(crate) body: Body,
    recreate: bool,
    create_only: bool,
    epoch: Option<String>,
    retain: bool,
    once: bool,
    needed_by_finalize: bool,
    ready: Option<bool>,
    /// The arguments of `look-up-id`.
    id_lookup: Option<[String; 4]>,
    after: Vec<ChildId>,
    update_after: Vec<ChildId>,
}

impl Child {
    pub(crate) fn new(id: ChildId, body: Body) -> Self {
        Self {
            id,
            body,
            recreate: false,
            create_only: false,
            epoch: None,
            retain: false,
            once: false,
            needed_by_finalize: false,
            ready: None,
            id_lookup: None,
            after: Vec::new(),
            update_after: Vec::new(),
        }
    }

    /// The ID to pass to another child's [`after`](Self::after) or
    /// [`update_after`](Self::update_after).
    pub fn id(&self) -> ChildId {
        self.id
    }

    /// The host neither creates nor changes this child until `other` is up to date and ready.
    pub fn after(&mut self, other: ChildId) -> &mut Self {
        self.after.push(other);
        self
    }

    /// Like [`after`](Self::after), but only changes wait: a missing child is still created.
    /// Chaining children this way gives a rolling update.
    pub fn update_after(&mut self, other: ChildId) -> &mut Self {
        self.update_after.push(other);
        self
    }

    /// When more than its labels and annotations change, the host deletes this child and creates it
    /// again. Use this for Jobs and Pods, which are mostly immutable.
    pub fn recreate(&mut self) -> &mut Self {
        self.recreate = true;
        self
    }

    /// The host creates this child and never changes it. Use this for generated passwords.
    pub fn create_only(&mut self) -> &mut Self {
        self.create_only = true;
        self
    }

    /// Like [`create_only`](Self::create_only), until `epoch` changes. The host then updates this
    /// child. Use this for a certificate, or a password that is rotated. The epoch is stored in an
    /// annotation, so it must be no secret, and may have 256 bytes.
    pub fn renew_on(&mut self, epoch: impl ToString) -> &mut Self {
        self.epoch = Some(epoch.to_string());
        self
    }

    /// The host keeps this child when its parent is deleted, and when later responses leave it out.
    pub fn retain(&mut self) -> &mut Self {
        self.retain = true;
        self
    }

    /// If this child disappears after it has succeeded, the host creates it again only when its
    /// manifest changes. Use this for a Job with `ttlSecondsAfterFinished`.
    pub fn once(&mut self) -> &mut Self {
        self.once = true;
        self
    }

    /// This child stays until `finalize` is done, even if its parent is deleted in the foreground.
    /// The host deletes it afterwards, and prunes it like any other child.
    pub fn needed_by_finalize(&mut self) -> &mut Self {
        self.needed_by_finalize = true;
        self
    }

    /// Overrides the host's judgement of whether this child is ready. It takes effect once the
    /// child exists and is up to date.
    pub fn set_ready(&mut self, ready: bool) -> &mut Self {
        self.ready = Some(ready);
        self
    }

    /// For an external whose id the server assigns. Before the host sends the delete, it reads the
    /// JSON list at `path`, finds the item that has `fields`, and puts that item's id in place of
    /// `{id}` in the delete's path. `items` and `id` are JSON Pointers.
    pub fn look_up_id(
        &mut self,
        path: &str,
        items: &str,
        fields: impl serde::Serialize,
        id: &str,
    ) -> &mut Self {
        self.id_lookup = Some([path.into(), items.into(), to_json(&fields), id.into()]);
        self
    }

    /// The manifest that was added, or the fields of a patch. It is null for a kept child and for
    /// an external.
    pub fn manifest(&self) -> Value {
        match &self.body {
            Body::Manifest(json) | Body::Patch(_, json) => {
                serde_json::from_str(json).unwrap_or_default()
            }
            Body::Keep(_) | Body::External { .. } => Value::Null,
        }
    }

    /// The write of an external, if it needs one.
    pub fn write(&self) -> Option<&HttpRequest> {
        match &self.body {
            Body::External { write, .. } => write.as_ref(),
            _ => None,
        }
    }

    /// What was passed to [`renew_on`](Self::renew_on).
    pub fn epoch(&self) -> Option<&str> {
        self.epoch.as_deref()
    }

    /// Whether `other` was passed to this child's [`after`](Self::after) or
    /// [`update_after`](Self::update_after).
    pub fn follows(&self, other: &Self) -> bool {
        self.after.contains(&other.id) || self.update_after.contains(&other.id)
    }

    /// `handles` are those of all the children of the response.
    #[cfg(target_family = "wasm")]
    pub(crate) fn send_options(&self, handle: &wit::Child, handles: &[wit::Child]) {
        if self.recreate {
            handle.recreate();
        }
        if self.create_only {
            handle.create_only();
        }
        if let Some(epoch) = &self.epoch {
            handle.renew_on(epoch);
        }
        if self.retain {
            handle.retain();
        }
        if self.once {
            handle.once();
        }
        if self.needed_by_finalize {
            handle.needed_by_finalize();
        }
        if let Some(ready) = self.ready {
            handle.set_ready(ready);
        }
        if let Some([path, items, fields, id]) = &self.id_lookup {
            handle.look_up_id(path, items, fields, id);
        }
        for other in &self.after {
            handle.after(&handles[other.0]);
        }
        for other in &self.update_after {
            handle.update_after(&handles[other.0]);
        }
    }
}
