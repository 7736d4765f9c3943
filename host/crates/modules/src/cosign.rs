//! Verifies cosign signatures against public keys. Only the registry is contacted; no transparency
//! log is checked.
//!
//! cosign 2 keeps signatures under the tag `sha256-HEX.sig`. cosign 3 keeps a bundle, as a referrer
//! of the manifest or, where the registry has no referrers, in an index under the tag `sha256-HEX`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use base64::prelude::*;
use oarlock_core::model::fields::items;
use oci_spec::distribution::Reference;
use rustls::pki_types::{SubjectPublicKeyInfoDer, alg_id, pem::PemObject};
use serde_json::Value;
use webpki::RawPublicKeyEntity;

use super::oci::Repository;

const LARGEST_BLOB: u64 = 1 << 20;
/// The most signatures, and referrers that may be one, that are downloaded for one manifest.
const MOST_SIGNATURES: usize = 1000;
const BUNDLE: &str = "application/vnd.dev.sigstore.bundle";
const SIGNING_PREDICATE: &str = "https://sigstore.dev/cosign/sign/v1";

/// A message that names the manifest's digest, and a signature of it that has not been verified.
struct Signed {
    message: Vec<u8>,
    signature: Vec<u8>,
}

/// Succeeds if the manifest with this `digest` is signed by one of the PEM `keys`.
pub(crate) async fn verify(repository: &Repository, digest: &str, keys: &[String]) -> Result<()> {
    let parse = |(index, pem): (usize, &String)| {
        SubjectPublicKeyInfoDer::from_pem_slice(pem.as_bytes())
            .with_context(|| format!("publicKeys[{index}] is not a PEM public key"))
    };
    let keys = keys
        .iter()
        .enumerate()
        .map(parse)
        .collect::<Result<Vec<_>>>()?;

    let mut search = Search {
        repository,
        digest,
        keys: &keys,
        has_any: false,
        failure: None,
    };
    if search.in_signature_tag().await || search.in_bundles().await {
        return Ok(());
    }
    // The signature may be in what could not be read.
    if let Some(failure) = search.failure {
        return Err(failure.context("its signatures cannot be read"));
    }
    ensure!(
        search.has_any,
        "it has no cosign signature, and publicKeys demands one; sign {digest} with `cosign sign --key`"
    );
    let remedy = keys.iter().enumerate().find_map(|(index, key)| {
        let fault = unsupported(key)?;
        Some(format!(
            "; publicKeys[{index}] is {fault}, so use a key of P-256, P-384 or RSA"
        ))
    });
    bail!(
        "its signature is by none of the publicKeys{}",
        remedy.unwrap_or_default()
    )
}

/// The search for one valid signature. If a manifest or a layer cannot be read, the search goes on with the
/// rest.
struct Search<'a> {
    repository: &'a Repository,
    digest: &'a str,
    keys: &'a [SubjectPublicKeyInfoDer<'a>],
    /// A signature has been found, by whatever key.
    has_any: bool,
    /// The first reason why a signature may have been missed.
    failure: Option<anyhow::Error>,
}

impl Search<'_> {
    /// Returns the value. On an error, records it if it is the first, and returns an empty value.
    fn or_record_failure<T: Default>(&mut self, result: Result<T>) -> T {
        result.unwrap_or_else(|error| {
            self.failure.get_or_insert(error);
            T::default()
        })
    }

    /// Records whether any signature was found or the read has failed. Returns whether one is by a trusted key.
    fn record_and_verify(&mut self, found: Result<Vec<Signed>>) -> bool {
        let found = self.or_record_failure(found);
        self.has_any |= !found.is_empty();
        found.iter().any(|signed| is_signed_by(signed, self.keys))
    }

    /// Keeps the first [`MOST_SIGNATURES`] entries, and records a failure if there were more.
    fn limited(&mut self, mut entries: Vec<Value>) -> Vec<Value> {
        if entries.len() > MOST_SIGNATURES {
            entries.truncate(MOST_SIGNATURES);
            self.failure.get_or_insert(anyhow!(
                "it has more than {MOST_SIGNATURES}, and the rest are not tried"
            ));
        }
        entries
    }

    /// The entries in a field of the manifest that cosign has stored under a tag.
    async fn tagged(&mut self, suffix: &str, field: &str) -> Vec<Value> {
        let tag = signature_tag(self.repository, self.digest, suffix);
        let manifest = self.repository.manifest(&tag).await;
        let (manifest, _) = self.or_record_failure(manifest).unwrap_or_default();
        items(&manifest[field]).cloned().collect()
    }

    /// Looks among the signatures in the format of cosign 2, the newest first.
    async fn in_signature_tag(&mut self) -> bool {
        let mut layers = self.tagged(".sig", "layers").await;
        layers.reverse();
        for layer in self.limited(layers) {
            let found = simple_signature(self.repository, self.digest, &layer).await;
            if self.record_and_verify(found) {
                return true;
            }
        }
        false
    }

    /// Looks among the signatures in the format of cosign 3.
    async fn in_bundles(&mut self) -> bool {
        let referrers = self.repository.referrers(self.digest).await;
        let referrers = self.or_record_failure(referrers);
        if self.in_index(referrers).await {
            return true;
        }
        let tagged = self.tagged("", "manifests").await;
        self.in_index(tagged).await
    }

    async fn in_index(&mut self, mut entries: Vec<Value>) -> bool {
        // Registries differ in what they copy from a manifest into its entry, so only an entry that says that it is
        // something else is passed over.
        let says_it_is_signature = |entry: &Value| {
            entry["annotations"]["dev.sigstore.bundle.predicateType"]
                .as_str()
                .map(|it| it == SIGNING_PREDICATE)
        };
        let may_be_bundle = |kind: &str| {
            kind.is_empty() || kind.starts_with(BUNDLE) || kind.starts_with("application/vnd.oci.")
        };
        entries.retain(|it| {
            says_it_is_signature(it) != Some(false)
                && it["artifactType"].as_str().is_none_or(may_be_bundle)
        });
        // Try the last entries first, and those that say that they are signatures before those that do not say.
        entries.reverse();
        entries.sort_by_key(|it| says_it_is_signature(it).is_none());
        for entry in self.limited(entries) {
            let found = bundle(self.repository, self.digest, &entry).await;
            if self.record_and_verify(found) {
                return true;
            }
        }
        false
    }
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

fn decode(text: &Value) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(text.as_str()?).ok()
}

/// The signature of `digest` in one layer of cosign 2, if it is one.
async fn simple_signature(
    repository: &Repository,
    digest: &str,
    layer: &Value,
) -> Result<Vec<Signed>> {
    let Some(signature) = decode(&layer["annotations"]["dev.cosignproject.cosign/signature"])
    else {
        return Ok(Vec::new());
    };
    let message = repository.blob(layer, LARGEST_BLOB).await?;
    let payload: Value = serde_json::from_slice(&message).unwrap_or_default();
    let signs_digest = payload["critical"]["image"]["docker-manifest-digest"] == digest;
    Ok(Vec::from_iter(
        signs_digest.then_some(Signed { message, signature }),
    ))
}

/// The signatures of `digest` in one referrer, if that is a bundle of cosign 3.
async fn bundle(repository: &Repository, digest: &str, entry: &Value) -> Result<Vec<Signed>> {
    let image = repository
        .image
        .clone_with_digest(entry["digest"].as_str().unwrap_or_default().into());
    let (manifest, _) = repository.manifest(&image).await?.unwrap_or_default();
    let layer = &manifest["layers"][0];
    // A larger bundle is an attestation, such as a bill of materials.
    if !layer["mediaType"]
        .as_str()
        .is_some_and(|name| name.starts_with(BUNDLE))
        || layer["size"].as_u64() > Some(LARGEST_BLOB)
    {
        return Ok(Vec::new());
    }
    let bundle: Value =
        serde_json::from_slice(&repository.blob(layer, LARGEST_BLOB).await?).unwrap_or_default();
    Ok(open_envelope(&bundle["dsseEnvelope"], digest).unwrap_or_default())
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
        && items(&statement["subject"]).any(is_subject);
    if !signs_digest {
        return None;
    }

    // DSSE signs this "pre-authentication encoding" of the payload.
    let message = [
        format!("DSSEv1 {} {kind} {} ", kind.len(), payload.len()).into_bytes(),
        payload,
    ]
    .concat();
    let signatures = items(&envelope["signatures"])
        .take(32)
        .filter_map(|entry| decode(&entry["sig"]));
    Some(
        signatures
            .map(|signature| Signed {
                message: message.clone(),
                signature,
            })
            .collect(),
    )
}
