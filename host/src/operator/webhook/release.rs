//! Makes sure that an uninstall also removes the objects that the host has recreated.
//!
//! The Helm chart creates the webhook's configurations and its Secret, and the host recreates any that is deleted. An
//! uninstall deletes them while the host still runs. So a recreated object gets the chart's ClusterRole as its owner,
//! and the garbage collector removes the object when that ClusterRole goes.

use oarlock_core::model::fields::items;
use oarlock_kube::{Api, Resource};
use parking_lot::Mutex;
use serde_json::{Value, json};

const API_VERSION: &str = "rbac.authorization.k8s.io/v1";
const KIND: &str = "ClusterRole";
const NAME: &str = "oarlock";

/// The Helm release that installed the host, known by its ClusterRole.
pub struct Release {
    api: Api,
    /// The UID that the ClusterRole was last seen to have. An uninstall may just have deleted it.
    uid: Mutex<Option<Value>>,
}

impl Release {
    pub fn new(api: Api) -> Self {
        Self {
            api,
            uid: Mutex::default(),
        }
    }

    /// Reads the ClusterRole's UID and remembers it. A host that runs outside the cluster may have no ClusterRole.
    pub async fn look_up(&self) {
        let roles = Resource::known(API_VERSION, KIND, false);
        if let Ok(Some(mut role)) = self.api.get(&roles, &roles.key("", NAME)).await {
            *self.uid.lock() = Some(role["metadata"]["uid"].take());
        }
    }

    /// The ownerReferences to apply to an object. `live` is the stored object, or null if it is missing. A stored
    /// object keeps the reference to the ClusterRole if it has one, and a missing object gets a new reference.
    pub async fn owners_for(&self, live: &Value) -> Vec<Value> {
        if !live.is_null() {
            let owners = items(&live["metadata"]["ownerReferences"]);
            return owners
                .filter(|it| it["kind"] == KIND && it["name"] == NAME)
                .cloned()
                .collect();
        }
        self.look_up().await;
        let reference =
            |uid| json!({"apiVersion": API_VERSION, "kind": KIND, "name": NAME, "uid": uid});
        Vec::from_iter(self.uid.lock().clone().map(reference))
    }
}
