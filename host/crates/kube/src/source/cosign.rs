//! Verifies cosign signatures against public keys. Only the registry is contacted; no transparency
//! log is checked.
//!
//! cosign 2 keeps signatures under the tag `sha256-HEX.sig`. cosign 3 keeps a bundle, as a referrer
//! of the manifest or, where the registry has no referrers, in an index under the tag `sha256-HEX`.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use oci_spec::distribution::Reference;
use rustls::pki_types::{SubjectPublicKeyInfoDer, alg_id, pem::PemObject};
use serde_json::Value;
use webpki::RawPublicKeyEntity;

use super::oci::Repository;

const LARGEST_BLOB: u64 = 1 << 20;
const MOST_SIGNATURES: usize = 32;
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// A message that names the manifest's digest, and a signature of it that has not been verified.
struct Signed {
    message: Vec<u8>,
    signature: Vec<u8>,
}

/// Succeeds if the manifest with this `digest` is signed by one of the PEM `keys`.
pub(super) async fn verify(repository: &Repository, digest: &str, keys: &[String]) -> Result<()> {
    let parse = |(index, pem): (usize, &String)| {
        SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes())
            .with_context(|| format!("publicKeys[{index}] is not a PEM public key"))
    };
    let keys = keys
        .iter()
        .enumerate()
        .map(parse)
        .collect::<Result<Vec<_>>>()?;

    let mut found = simple_signatures(repository, digest).await?;
    if !found.iter().any(|signed| is_signed_by(signed, &keys)) {
        found.extend(bundles(repository, digest).await?);
    }

    ensure!(
        !found.is_empty(),
        "it has no cosign signature, and publicKeys demands one; sign {digest} with `cosign sign --key`"
    );
    if !found.iter().any(|signed| is_signed_by(signed, &keys)) {
        let mut numbered = keys.iter().enumerate();
        let caveat = numbered.find_map(|(index, key)| {
            let fault = unsupported(key)?;
            Some(format!(
                "; publicKeys[{index}] is {fault}, so use a key of P-256, P-384 or RSA"
            ))
        });
        bail!(
            "its signature is by none of the publicKeys{}",
            caveat.unwrap_or_default()
        );
    }
    Ok(())
}

/// Says what sort of key this is, if a valid signature by it may fail to verify.
fn unsupported(key: &SubjectPublicKeyInfoDer<'_>) -> Option<&'static str> {
    // The algorithm follows the headers of two DER sequences, which take at most six bytes.
    let has = |algorithm: &[u8]| {
        key.windows(algorithm.len())
            .take(7)
            .any(|it| it == algorithm)
    };
    if has(&alg_id::ECDSA_P521) {
        Some("of the curve P-521, which Oarlock cannot verify")
    } else if has(&alg_id::ED25519) {
        Some("of Ed25519, whose prehashed signatures Oarlock cannot verify")
    } else {
        None
    }
}

fn is_signed_by(signed: &Signed, keys: &[SubjectPublicKeyInfoDer<'_>]) -> bool {
    use webpki::ring as algorithm;
    let algorithms = [
        algorithm::ECDSA_P256_SHA256,
        algorithm::ECDSA_P384_SHA256,
        algorithm::ECDSA_P384_SHA384,
        algorithm::ED25519,
        algorithm::RSA_PKCS1_2048_8192_SHA256,
    ];
    keys.iter()
        .filter_map(|key| RawPublicKeyEntity::try_from(key).ok())
        .any(|key| {
            algorithms.iter().any(|algorithm| {
                key.verify_signature(*algorithm, &signed.message, &signed.signature)
                    .is_ok()
            })
        })
}

/// Returns the reference under which cosign stores what belongs to `digest`.
fn signature_tag(repository: &Repository, digest: &str, suffix: &str) -> Reference {
    let image = &repository.image;
    let tag = format!("{}{suffix}", digest.replace(':', "-"));
    Reference::with_tag(image.registry().into(), image.repository().into(), tag)
}

/// Iterates over the last [`MOST_SIGNATURES`] entries of a JSON array, from its end.
fn newest(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array()
        .into_iter()
        .flatten()
        .rev()
        .take(MOST_SIGNATURES)
}

fn decode(text: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.as_str()?).ok()
}

/// Finds the signatures of `digest` in the format of cosign 2.
async fn simple_signatures(repository: &Repository, digest: &str) -> Result<Vec<Signed>> {
    let (manifest, _) = repository
        .manifest(&signature_tag(repository, digest, ".sig"))
        .await?
        .unwrap_or_default();
    let mut found = Vec::new();
    for layer in newest(&manifest["layers"]) {
        let Some(signature) = decode(&layer["annotations"]["dev.cosignproject.cosign/signature"])
        else {
            continue;
        };
        let message = repository.blob(layer, LARGEST_BLOB).await?;
        let payload: Value = serde_json::from_slice(&message).unwrap_or_default();
        if payload["critical"]["image"]["docker-manifest-digest"] == digest {
            found.push(Signed { message, signature });
        }
    }
    Ok(found)
}

/// Finds the signatures of `digest` in the format of cosign 3.
async fn bundles(repository: &Repository, digest: &str) -> Result<Vec<Signed>> {
    let by_digest = |digest: &str| repository.image.clone_with_digest(digest.into());
    let index = match repository.referrers(digest).await {
        Some(index) if newest(&index["manifests"]).next().is_some() => index,
        _ => {
            repository
                .manifest(&signature_tag(repository, digest, ""))
                .await?
                .unwrap_or_default()
                .0
        }
    };

    let mut found = Vec::new();
    for entry in newest(&index["manifests"]) {
        let (manifest, _) = repository
            .manifest(&by_digest(entry["digest"].as_str().unwrap_or_default()))
            .await?
            .unwrap_or_default();
        let layer = &manifest["layers"][0];
        if layer["mediaType"]
            .as_str()
            .is_some_and(|name| name.starts_with("application/vnd.dev.sigstore.bundle"))
        {
            let bundle: Value =
                serde_json::from_slice(&repository.blob(layer, LARGEST_BLOB).await?)
                    .unwrap_or_default();
            found.extend(open_envelope(&bundle["dsseEnvelope"], digest).unwrap_or_default());
        }
    }
    Ok(found)
}

/// Returns the signatures in a DSSE envelope, if its statement is a cosign signature of `digest`.
/// Any other attestation by the same key, such as the report of a failed scan, does not count.
fn open_envelope(envelope: &Value, digest: &str) -> Option<Vec<Signed>> {
    let payload = decode(&envelope["payload"])?;
    let kind = envelope["payloadType"].as_str()?;

    let statement: Value = serde_json::from_slice(&payload).ok()?;
    let is_subject =
        |subject: &Value| subject["digest"]["sha256"].as_str() == digest.strip_prefix("sha256:");
    let signs_digest = statement["predicateType"] == SIGNING_PREDICATE
        && newest(&statement["subject"]).any(is_subject);
    if !signs_digest {
        return None;
    }

    // DSSE signs this "pre-authentication encoding" of the payload.
    let message = [
        format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).into_bytes(),
        payload,
    ]
    .concat();
    let signatures = newest(&envelope["signatures"]).filter_map(|entry| decode(&entry["sig"]));
    Some(
        signatures
            .map(|signature| Signed {
                message: message.clone(),
                signature,
            })
            .collect(),
    )
}
