//! Write Oarlock plugins: Kubernetes reconcile and policy logic that runs as WebAssembly.
//!
//! A reconciler answers one question: which children should this parent have? The host watches,
//! writes, prunes and reports, and the plugin holds no credentials.
//!
//! ```
//! use k8s_openapi::api::core::v1::ConfigMap;
//! use oarlock_sdk::{Reconcile, Request, Response, Result, json, plugin, testing::Scenario};
//!
//! #[derive(kube::CustomResource, Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
//! #[kube(group = "example.com", version = "v1", kind = "Greeting", namespaced)]
//! pub struct GreetingSpec {
//!     to: String,
//! }
//!
//! plugin!(Greetings { parent: Greeting, children: [ConfigMap] });
//!
//! impl Reconcile for Greetings {
//!     fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
//!         response.add(json!({
//!             "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": request.name()},
//!             "data": {"text": format!("Hello, {}!", request.parent().spec.to)},
//!         }));
//!         Ok(())
//!     }
//! }
//!
//! // A plugin is tested natively, with no Wasm and no cluster.
//! let parent = Greeting::new("first", GreetingSpec { to: "world".into() });
//! let response = Scenario::<Greetings>::new(parent).reconcile().unwrap();
//! assert_eq!(response.child("ConfigMap", "first").unwrap().manifest()["data"]["text"], "Hello, world!");
//! ```
//!
//! Start at [`plugin!`]. Then implement [`Reconcile`], and perhaps [`Finalize`], or else [`Policy`].
//! No kube or k8s-openapi type is part of this crate's API, so a plugin picks its own versions.

#![warn(missing_docs)]

#[cfg(target_family = "wasm")]
mod bindings;
mod context;
mod declare;
#[allow(missing_docs)]
mod describe;
mod error;
mod policy;
mod request;
mod response;
pub mod testing;

pub use context::{Context, Level, log};
pub use declare::{Parented, Plugin, Reads, Writes};
pub use error::{Error, Result};
pub use policy::{Denial, Policy, Review, Verdict};
pub use request::{Finalize, Observed, Progress, Reconcile, Request};
pub use response::{Child, ChildId, Response};
pub use serde_json::{Value, json};

/// For the macros. None of it is part of the API.
#[doc(hidden)]
pub mod __private {
    pub use serde;

    #[cfg(target_family = "wasm")]
    pub use crate::bindings::*;
    pub use crate::{
        declare::Known,
        describe::{ChildRule, Description, ParentRule, ReadRule},
    };
}
