//! Issues a self-signed TLS certificate into a Secret, and renews it before it expires.

mod issue;

use std::time::{Duration, SystemTime};

use k8s_openapi::{api::core::v1::Secret, jiff::Timestamp};
use oarlock_sdk::{Error, Reconcile, Request, Response, Result, json, plugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "SelfSignedCertificate",
    namespaced,
    status = "CertificateStatus"
)]
#[kube(printcolumn = r#"{"name":"Expires","type":"string","jsonPath":".status.expires"}"#)]
#[serde(rename_all = "camelCase")]
pub struct CertificateSpec {
    /// The names for which the certificate is valid.
    #[schemars(length(min = 1))]
    dns_names: Vec<String>,
    /// For how many days a certificate is valid. It is renewed after two thirds of them.
    #[schemars(range(min = 1, max = 3650))]
    days: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct CertificateStatus {
    /// When the certificate is next renewed.
    renews: String,
    /// When the certificate stops being valid.
    expires: String,
}

plugin!(Certificates {
    parent: SelfSignedCertificate,
    children: [Secret]
});

impl Reconcile for Certificates {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let SelfSignedCertificate { metadata, spec, .. } = request.parent();
        let now = request.now();
        let created = (metadata.creation_timestamp.as_ref()).map_or(now, |time| time.0.into());

        // The parent's life is cut into periods, and each has its own certificate. So the plugin
        // needs no record of what it has issued.
        let lifetime = DAY * spec.days.max(1);
        let period = lifetime * 2 / 3;
        let age = now.duration_since(created).unwrap_or_default();
        let start = created + period * (age.as_secs() / period.as_secs()) as u32;
        let (renews, expires) = (start + period, start + lifetime);

        // Every call makes a new key. The host stores it only when the epoch changes, which is in a
        // new period or after an edit of the spec.
        let random = request.random_bytes(issue::RANDOM_BYTES);
        let issued = issue::self_signed(&spec.dns_names, start..expires, &random)
            .map_err(|error| Error::stalled("CannotIssue", error.to_string()))?;
        let generation = metadata.generation.unwrap_or_default();
        response
            .add(json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": request.name()},
                "type": "kubernetes.io/tls",
                "stringData": {"tls.crt": issued.certificate, "tls.key": issued.key},
            }))
            .renew_on(format!("{}/{generation}", as_text(start)?));

        response.set_status(CertificateStatus {
            renews: as_text(renews)?,
            expires: as_text(expires)?,
        });
        response.requeue_after(renews.duration_since(now).unwrap_or_default());
        Ok(())
    }
}

fn as_text(time: SystemTime) -> Result<String> {
    let timestamp = Timestamp::try_from(time)
        .map_err(|error| Error::stalled("TimeOutOfRange", error.to_string()))?;
    Ok(timestamp.to_string())
}
