//! Reads and writes a managed CRD. Only its versions and its conversion are ever changed.

use std::time::Duration;

use oarlock_core::model::{ObjectKey, marks};
use oarlock_kube::{Api, ApiError, Patch, Resource};
use oarlock_manifests::crd;
use serde_json::{Value, json};

/// How long the API server is given to start using a changed CRD. Until it does, it refuses a status
/// that has a new field.
pub const TAKES_EFFECT_WITHIN: Duration = Duration::from_secs(1);

/// One CRD, and the client and field manager with which a controller changes it.
pub struct CrdClient {
    pub api: Api,
    pub key: ObjectKey,
    pub manager: String,
}

impl CrdClient {
    pub fn new(api: &Api, key: ObjectKey, controller: &str) -> Self {
        Self {
            api: api.clone(),
            key,
            manager: marks::field_manager(controller),
        }
    }

    pub async fn read(&self) -> Result<Value, ApiError> {
        let live = self.api.get(&Resource::crds(), &self.key).await?;
        live.ok_or_else(|| ApiError::new(404, format!("{} is gone", self.key)))
    }

    /// Changes the CRD from `live` to `wanted`, unless its spec has changed since `live` was read.
    /// Returns it as it then is.
    pub async fn write(&self, live: &Value, wanted: &Value) -> Result<Value, ApiError> {
        if crd::has_same_spec(live, wanted) {
            return Ok(live.clone());
        }
        let reply = self.change(&self.api, live, wanted).await?;
        if reply["metadata"]["generation"] != live["metadata"]["generation"] {
            tracing::info!("{} has been updated", self.key);
            tokio::time::sleep(TAKES_EFFECT_WITHIN).await;
        }
        Ok(reply)
    }

    /// Asks the API server whether it would accept that change.
    pub async fn dry_run(&self, live: &Value, wanted: &Value) -> Result<(), ApiError> {
        self.change(&self.api.dry_run(), live, wanted)
            .await
            .map(drop)
    }

    async fn change(&self, api: &Api, live: &Value, wanted: &Value) -> Result<Value, ApiError> {
        let operations = operations(live, wanted);
        api.patch(
            &Resource::crds(),
            &self.key,
            &self.manager,
            Patch::Json(&operations),
        )
        .await
    }
}

fn operations(live: &Value, wanted: &Value) -> Value {
    json!([
        {"op": "test", "path": "/metadata/generation", "value": live["metadata"]["generation"]},
        {"op": "add", "path": "/spec/versions", "value": wanted["spec"]["versions"]},
        {"op": "add", "path": "/spec/conversion", "value": wanted["spec"]["conversion"]},
    ])
}
