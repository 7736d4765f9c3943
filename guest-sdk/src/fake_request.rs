//! The request that a [`Scenario`](crate::testing::Scenario) gives a plugin in place of the host's.

use std::{collections::BTreeMap, rc::Rc};

use serde_json::Value;

use crate::{
    declare::Known,
    error::Result,
    host::{HostChild, HostRequest, Target},
    http::HttpReply,
};

pub(crate) struct FakeRequest {
    pub parent: Value,
    pub children: Vec<FakeChild>,
    pub endpoints: FakeEndpoints,
}

/// Both maps are by endpoint, and then by path or by name.
#[derive(Clone, Default)]
pub(crate) struct FakeEndpoints {
    pub replies: BTreeMap<(String, String), HttpReply>,
    /// The parent's externals, with their last replies.
    pub externals: BTreeMap<(String, String), Option<HttpReply>>,
}

#[derive(Clone)]
pub(crate) struct FakeChild {
    pub target: Target,
    pub object: Value,
    pub ready: bool,
    pub failed: bool,
}

impl HostRequest for FakeRequest {
    fn parent(&self) -> String {
        self.parent.to_string()
    }

    fn parent_without_status(&self) -> String {
        let mut parent = self.parent.clone();
        for (pointer, field) in [("", "status"), ("/metadata", "resourceVersion")] {
            if let Some(Value::Object(fields)) = parent.pointer_mut(pointer) {
                fields.remove(field);
            }
        }
        parent.to_string()
    }

    fn children(&self) -> Vec<Rc<dyn HostChild>> {
        let children = self.children.iter().cloned();
        children.map(|child| Rc::new(child) as _).collect()
    }

    fn owns_external(&self, endpoint: &str, name: &str) -> bool {
        self.endpoints
            .externals
            .contains_key(&(endpoint.into(), name.into()))
    }

    fn last_reply(&self, endpoint: &str, name: &str) -> Option<HttpReply> {
        self.endpoints
            .externals
            .get(&(endpoint.into(), name.into()))?
            .clone()
    }

    fn http_get(&self, endpoint: &str, path: &str) -> Result<HttpReply> {
        let reply = self.endpoints.replies.get(&(endpoint.into(), path.into()));
        Ok(reply.cloned().unwrap_or(HttpReply {
            status: 404,
            ..HttpReply::default()
        }))
    }

    fn child_field(&self, target: Target, pointer: &str) -> Option<String> {
        let metadata = &self.parent["metadata"];
        let default_namespace = match self.parent["kind"].as_str() {
            Some("Namespace") => metadata["name"].as_str(),
            _ => metadata["namespace"].as_str(),
        };
        let namespace = target.namespace.as_deref().or(default_namespace);
        let kind = Known {
            api_version: target.api_version,
            kind: target.kind,
        };
        let child = self.children.iter().find(|child| {
            let own = child.target.namespace.as_deref();
            kind.matches(&child.target)
                && child.target.name == target.name
                && (own.is_none() || own == namespace)
        })?;
        Some(child.object.pointer(pointer)?.to_string())
    }
}

impl HostChild for FakeChild {
    fn target(&self) -> Target {
        self.target.clone()
    }

    fn object(&self) -> String {
        self.object.to_string()
    }

    fn ready(&self) -> bool {
        self.ready
    }

    fn failed(&self) -> bool {
        self.failed
    }
}
