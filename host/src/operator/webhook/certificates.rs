//! The webhook's self-signed certificates, which the replicas share through a Secret.
//!
//! The API server is told to trust three: the one before, the one that is served, and the next. So
//! a rotation serves nothing that it has not trusted for a whole period already.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use base64::prelude::*;
use jiff::{SignedDuration, Timestamp};
use oarlock_core::model::{Namespaces, Object};
use oarlock_kube::{ApiError, Cache, Loading, Patch, Resource, Scope};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};

use super::NAME;
use crate::operator::{HostContext, telemetry::Gate};

const PERIOD: SignedDuration = SignedDuration::from_hours(30 * 24);
const VALID_FOR: SignedDuration = SignedDuration::from_hours(365 * 24);
const ROTATE_AFTER: &str = "oarlock.dev/rotate-after";
const ISSUED_FOR: &str = "oarlock.dev/issued-for";

#[derive(Clone)]
pub struct Identity {
    pub server: Arc<ServerConfig>,
    /// The certificates to trust: PEM, in base64.
    pub bundle: String,
}

/// Never returns.
pub async fn keep(
    host: &HostContext,
    host_name: String,
    identity: watch::Sender<Option<Identity>>,
    mut has_certificate: Gate,
) {
    let (secrets, wake) = (
        Resource::known("v1", "Secret", true),
        Arc::new(Notify::new()),
    );
    let namespaces = Namespaces::listed(std::slice::from_ref(&host.namespace));
    let (scope, signal) = (
        Scope {
            namespaces,
            names: vec![NAME.into()],
            ..Scope::all("v1", "Secret")
        },
        wake.clone(),
    );
    // Any replica may write it: the leader may be one that serves no webhook.
    let api = &host.sources.api;
    let (cache, key) = (
        Cache::signalling(api, scope, move || signal.notify_one()),
        secrets.key(&host.namespace, NAME),
    );
    let mut last_usable = Value::Null;
    loop {
        let live = cache.get(&key);
        let secret = live
            .as_ref()
            .map(|live| live.value())
            .filter(|it| it["metadata"]["annotations"][ISSUED_FOR] == *host_name);
        let usable = secret.and_then(|secret| Some((read(&secret).ok()?, secret)));
        let due = usable
            .as_ref()
            .and_then(|(_, secret)| rotate_after(secret))
            .is_none_or(|after| after <= Timestamp::now());
        if let Some((new, secret)) = usable {
            identity.send_if_modified(|old| {
                old.replace(new.clone())
                    .is_none_or(|old| old.bundle != new.bundle)
            });
            last_usable = secret;
            has_certificate.set_ready(true);
        }
        let mut wait = Duration::from_secs(3600);
        if due && cache.loading() == Loading::Done {
            let write = async {
                let mut manifest = rotated(&last_usable, &host_name)?;
                manifest["metadata"]["namespace"] = host.namespace.as_str().into();
                manifest["metadata"]["resourceVersion"] =
                    live.map_or(1, |live| live.version).to_string().into();
                anyhow::Ok(
                    cache.learn(&Object::parse(
                        api.patch(&secrets, &key, "oarlock", Patch::Apply(&manifest))
                            .await?,
                    )?),
                )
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
        cache
            .fault()
            .inspect(|fault| tracing::warn!("the webhook's Secret cannot be watched: {fault}"));
        tokio::time::timeout(wait, wake.notified()).await.ok();
    }
}

fn rotate_after(secret: &Value) -> Option<Timestamp> {
    secret["metadata"]["annotations"][ROTATE_AFTER]
        .as_str()?
        .parse()
        .ok()
}

fn part(secret: &Value, name: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(secret["data"][name].as_str()?).ok()
}

fn read(secret: &Value) -> Result<Identity> {
    let need = |name| part(secret, name).with_context(|| format!("it has no {name}"));
    let (certificate, key) = (
        CertificateDer::from_pem_slice(&need("tls.crt")?)?,
        PrivateKeyDer::from_pem_slice(&need("tls.key")?)?,
    );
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

/// The Secret that follows `old`, which may be null.
fn rotated(old: &Value, host_name: &str) -> Result<Value> {
    let now = Timestamp::now();
    // After a long time without a host, the next one may be near its end too.
    let made = part(old, "next.time")
        .and_then(|time| String::from_utf8(time).ok()?.parse::<Timestamp>().ok());
    let is_fresh = made.is_some_and(|made| now.duration_since(made) < VALID_FOR / 2);
    let (certificate, key) = match part(old, "next.crt")
        .zip(part(old, "next.key"))
        .filter(|_| is_fresh)
    {
        Some(next) => next,
        None => issue(host_name, now)?,
    };
    let next = issue(host_name, now)?;
    let bundle = [
        part(old, "tls.crt").unwrap_or_default(),
        certificate.clone(),
        next.0.clone(),
    ]
    .concat();
    let parts = [
        ("tls.crt", certificate),
        ("tls.key", key),
        ("next.crt", next.0),
        ("next.key", next.1),
        ("ca.crt", bundle),
    ];
    let parts = parts
        .into_iter()
        .chain([("next.time", now.to_string().into_bytes())]);
    let data: serde_json::Map<_, _> = parts
        .map(|(name, bytes)| (name.to_owned(), BASE64_STANDARD.encode(bytes).into()))
        .collect();
    let annotations = json!({ISSUED_FOR: host_name, ROTATE_AFTER: format!("{:.0}", now + PERIOD)});
    Ok(
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": NAME, "annotations": annotations}, "data": data}),
    )
}

/// A certificate and its key, as PEM.
fn issue(host_name: &str, now: Timestamp) -> Result<(Vec<u8>, Vec<u8>)> {
    let date = |time: Timestamp| {
        let date = jiff::tz::Offset::UTC.to_datetime(time);
        rcgen::date_time_ymd(date.year().into(), date.month() as u8, date.day() as u8)
    };
    let (key, mut params) = (
        rcgen::KeyPair::generate()?,
        rcgen::CertificateParams::new([host_name.to_owned()])?,
    );
    params.distinguished_name.push(
        rcgen::DnType::CommonName,
        format!("{NAME} {:016x}", fastrand::u64(..)),
    );
    (params.not_before, params.not_after) = (
        date(now - SignedDuration::from_hours(24)),
        date(now + VALID_FOR),
    );
    Ok((
        params.self_signed(&key)?.pem().into_bytes(),
        key.serialize_pem().into_bytes(),
    ))
}
