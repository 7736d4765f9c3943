//! Copies a Secret from the namespace shared-secrets into every labelled Namespace, and follows it.

use k8s_openapi::api::core::v1::{Namespace, Secret};
use oarlock_sdk::{Reconcile, Request, Response, Result, json, plugin};
use schemars::JsonSchema;
use serde::Deserialize;

const SOURCE: &str = "shared-secrets";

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
        namespaces: [SOURCE]
    }],
    config: Config,
});

impl Reconcile for Mirror {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let name = &request.config().secret;
        match request.get_in::<Secret>(SOURCE, name)? {
            _ if request.name() == SOURCE => {}
            // An answer without the copy deletes it, so withdrawing the original withdraws them all.
            None => response.warn(
                "SourceMissing",
                format!("there is no Secret {SOURCE}/{name} to copy"),
            ),
            Some(Secret { type_, data, .. }) => {
                let copy = request
                    .child::<Secret>(name)
                    .map(|copy| copy.object())
                    .transpose()?;
                let child = response.add(json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": type_, "data": data}));
                // A Secret's data can change in place, and its type cannot.
                if copy.is_some_and(|copy| copy.type_ != type_) {
                    child.recreate();
                }
            }
        }
        Ok(())
    }
}
