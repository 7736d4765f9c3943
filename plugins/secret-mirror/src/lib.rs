//! Copies a Secret from the namespace shared-secrets into every labelled Namespace, and keeps the
//! copies up to date.

use k8s_openapi::api::core::v1::{Namespace, Secret};
use oarlock_sdk::{Reconcile, Request, Response, Result, json, plugin};
use schemars::JsonSchema;
use serde::Deserialize;

const SOURCE_NAMESPACE: &str = "shared-secrets";

#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// The name of the Secret, and of its copies.
    secret: String,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            secret: "registry-credentials".into(),
        }
    }
}

plugin!(Mirror {
    decorates: Namespace {
        labelled: [("examples.oarlock.dev/mirror", "true")]
    },
    children: [Secret],
    reads: [Secret {
        namespaces: [SOURCE_NAMESPACE]
    }],
    config: Config,
});

impl Reconcile for Mirror {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let name = &request.config().secret;
        let original = request.get_in::<Secret>(SOURCE_NAMESPACE, name)?;
        if request.name() == SOURCE_NAMESPACE {
            return Ok(());
        }

        let Some(original) = original else {
            // The host deletes a child that the response leaves out, so deleting the original
            // deletes every copy.
            response.warn(
                "SourceMissing",
                format!("there is no Secret {SOURCE_NAMESPACE}/{name} to copy"),
            );
            return Ok(());
        };

        let existing = request
            .child::<Secret>(name)
            .map(|copy| copy.object())
            .transpose()?;
        let copy = response.add(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name},
            "type": original.type_,
            "data": original.data,
        }));
        // A Secret's data can change in place, but its type cannot.
        if existing.is_some_and(|existing| existing.type_ != original.type_) {
            copy.recreate();
        }
        Ok(())
    }
}
