//! The webhook's self-signed certificates, which the replicas share through a Secret.
//!
//! The API server is told to trust three certificates: the previous one, the one that is served,
//! and the next. So when a rotation starts serving a certificate, the API server has already
//! trusted it for a whole period.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};
use oarlock_core::model::{Namespaces, Object};
use oarlock_kube::{ApiError, Cache, Loading, Patch, Resource, Scope, clock};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::{NAME, release::Release};
use crate::operator::{HostContext, telemetry::ReadinessGate};

const ROTATION_PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);
const VALID_FOR: SignedDuration = SignedDuration::from_hours(365 * 24);
/// How far the clocks of the API servers may differ from each other.
const SKEW: SignedDuration = SignedDuration::from_hours(24);
const ROTATE_AFTER: &str = "oarlock.dev/rotate-after";
const ISSUED_FOR: &str = "oarlock.dev/issued-for";

/// The TLS config with which the webhook serves, and the certificates that the API server must trust for it.
#[derive(Clone)]
pub struct Identity {
    pub server: Arc<ServerConfig>,
    /// The certificates to trust: PEM, in base64.
    pub bundle: String,
}

/// Publishes the Secret's certificate on `identity`, and creates or rotates it when that is due.
/// Never returns.
pub async fn keep(
    host: &HostContext,
    release: &Release,
    host_name: String,
    identity: watch::Sender<Option<Identity>>,
    mut has_certificate: ReadinessGate,
) {
    let secrets = Resource::known("v1", "Secret", true);
    let wake = Arc::new(Notify::new());
    let namespaces = Namespaces::listed(std::slice::from_ref(&host.namespace));
    let scope = Scope {
        namespaces,
        names: vec![NAME.into()],
        ..Scope::all("v1", "Secret")
    };
    let signal = wake.clone();
    // This client is not fenced. Any replica may write the Secret, since the leader may be one that
    // serves no webhook.
    let api = &host.sources.api;
    let cache = Cache::signalling(api, scope, move || signal.notify_one());
    let key = secrets.key(&host.namespace, NAME);

    let mut last_usable = Value::Null;
    loop {
        let live = cache.get(&key);
        let secret = live
            .as_ref()
            .map(|live| live.value())
            .filter(|it| it["metadata"]["annotations"][ISSUED_FOR] == *host_name);
        let usable = secret.and_then(|secret| Some((parse_identity(&secret).ok()?, secret)));
        let is_rotation_due = usable
            .as_ref()
            .and_then(|(_, secret)| rotate_after(secret))
            // A time that is more than a period away was written by a clock that was ahead.
            .is_none_or(|after| {
                after <= clock::now() || after > clock::now() + ROTATION_PERIOD + SKEW
            });
        if let Some((new, secret)) = usable {
            identity.send_if_modified(|old| {
                old.replace(new.clone())
                    .is_none_or(|old| old.bundle != new.bundle)
            });
            last_usable = secret;
            has_certificate.set_ready(true);
        }

        let mut wait = Duration::from_secs(3600);
        if is_rotation_due && cache.loading() == Loading::Done {
            let write = async {
                let mut manifest = rotated(&last_usable, &host_name)?;
                manifest["metadata"]["namespace"] = host.namespace.as_str().into();
                let stored = live.as_ref().map(|it| it.value()).unwrap_or_default();
                manifest["metadata"]["ownerReferences"] = release.owners_for(&stored).await.into();
                // The write fails if another replica has come first. The version 1 matches no Secret that exists.
                manifest["metadata"]["resourceVersion"] =
                    live.map_or(1, |live| live.version).to_string().into();
                let reply = api
                    .patch(&secrets, &key, "oarlock", Patch::Apply(&manifest))
                    .await?;
                anyhow::Ok(cache.learn(&Object::parse(reply)?))
            };
            match write.await {
                Ok(_) => tracing::info!("the webhook has a new certificate"),
                // Another replica was first.
                Err(error) if error.downcast_ref().is_some_and(ApiError::is_conflict) => {
                    wait = Duration::from_secs(1)
                }
                Err(error) => {
                    tracing::warn!("the webhook's certificate cannot be stored: {error:#}");
                    wait = Duration::from_secs(1);
                }
            }
        }

        if let Some(fault) = cache.fault() {
            tracing::warn!("the webhook's Secret cannot be watched: {fault}");
        }
        tokio::time::timeout(wait, wake.notified()).await.ok();
    }
}

fn rotate_after(secret: &Value) -> Option<Timestamp> {
    secret["metadata"]["annotations"][ROTATE_AFTER]
        .as_str()?
        .parse()
        .ok()
}

fn data_field(secret: &Value, name: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok()
}

fn parse_identity(secret: &Value) -> Result<Identity> {
    let need = |name| data_field(secret, name).with_context(|| format!("it has no {name}"));
    let certificate = CertificateDer::from_pem_slice(&need("tls.crt")?)?;
    let key = PrivateKeyDer::from_pem_slice(&need("tls.key")?)?;

    let provider = rustls::crypto::CryptoProvider::get_default()
        .context("there is no TLS provider")?
        .clone();
    let server = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    Ok(Identity {
        server: Arc::new(server),
        bundle: BASE64_STANDARD.encode(need("ca.crt")?),
    })
}

/// The Secret that replaces `old`. `old` is null if no usable Secret has been seen.
fn rotated(old: &Value, host_name: &str) -> Result<Value> {
    let now = clock::now();
    // If no host has run for a long time, the next certificate may be close to expiry too.
    let issued_at = data_field(old, "next.time")
        .and_then(|time| String::from_utf8(time).ok()?.parse::<Timestamp>().ok());
    let is_fresh = issued_at
        .is_some_and(|issued_at| (-SKEW..VALID_FOR / 2).contains(&now.duration_since(issued_at)));
    let (certificate, key) = match data_field(old, "next.crt")
        .zip(data_field(old, "next.key"))
        .filter(|_| is_fresh)
    {
        Some(next) => next,
        None => issue(host_name, now)?,
    };
    let (next_certificate, next_key) = issue(host_name, now)?;

    let bundle = [
        data_field(old, "tls.crt").unwrap_or_default(),
        certificate.clone(),
        next_certificate.clone(),
    ]
    .concat();
    let parts = [
        ("tls.crt", certificate),
        ("tls.key", key),
        ("next.crt", next_certificate),
        ("next.key", next_key),
        ("ca.crt", bundle),
        ("next.time", now.to_string().into_bytes()),
    ];
    let data: serde_json::Map<_, _> = parts
        .into_iter()
        .map(|(name, bytes)| (name.to_owned(), BASE64_STANDARD.encode(bytes).into()))
        .collect();
    let annotations =
        json!({ISSUED_FOR: host_name, ROTATE_AFTER: format!("{:.0}", now + ROTATION_PERIOD)});
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": NAME, "annotations": annotations},
        "data": data,
    }))
}

/// A certificate and its key, as PEM.
fn issue(host_name: &str, now: Timestamp) -> Result<(Vec<u8>, Vec<u8>)> {
    let date = |time: Timestamp| {
        let date = jiff::tz::Offset::UTC.to_datetime(time);
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let key = rcgen::KeyPair::generate()?;
    let mut params = rcgen::CertificateParams::new([host_name.to_owned()])?;
    params.distinguished_name.push(
        rcgen::DnType::CommonName,
        format!("{NAME} {:016x}", fastrand::u64(..)),
    );
    params.not_before = date(now - SKEW);
    params.not_after = date(now + VALID_FOR);
    Ok((
        params.self_signed(&key)?.pem().into_bytes(),
        key.serialize_pem().into_bytes(),
    ))
}
