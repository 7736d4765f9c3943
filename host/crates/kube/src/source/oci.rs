//! The registry client: reads manifests and blobs, and pushes modules in the Wasm OCI artifact
//! layout.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use docker_credential::DockerCredential;
use futures::TryStreamExt;
use oarlock_core::{
    api::{Description, OciSource},
    model::Digest,
};
use oarlock_manifests::module;
use oci_client::{
    Client, Reference, RegistryOperation,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    secrets::RegistryAuth,
};
use serde_json::{Value, json};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const ACCEPTED: [&str; 3] = [
    MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
const CONFIG: &str = "application/vnd.wasm.config.v0+json";
pub(super) const LAYER: &str = "application/wasm";

/// The settings for connecting to registries.
#[derive(Clone, Default)]
pub struct Registries {
    /// The registries that are reached over plain HTTP.
    pub insecure: Vec<String>,
    /// PEM certificates that are trusted besides the system's.
    pub authorities: Vec<Vec<u8>>,
    /// Where there is no pull secret, use the Docker credentials of whoever runs the command.
    pub use_docker_config: bool,
}

/// A client for one image reference, with its credentials and the keys that may sign it.
pub struct Repository {
    pub(super) client: Client,
    pub(super) image: Reference,
    auth: RegistryAuth,
    pub(super) public_keys: Vec<String>,
}

impl Registries {
    /// Makes a client for `source` without contacting the registry. `docker_config` is the
    /// `.dockerconfigjson` of its pull secret.
    pub fn open(&self, source: &OciSource, docker_config: Option<Vec<u8>>) -> Result<Repository> {
        let image = source.image.strip_prefix("oci://").unwrap_or(&source.image);
        let image: Reference = image.parse().map_err(|error| {
            anyhow!("it is not an OCI reference such as registry.example/name:tag: {error}")
        })?;

        let server = if image.registry() == "docker.io" {
            "https://index.docker.io/v1/"
        } else {
            image.registry()
        };
        let credential = match docker_config {
            Some(config) => {
                // Only `auths` is passed on. The secret could also name a credential helper, which
                // is a program that the host would then run.
                let config: Value =
                    serde_json::from_slice(&config).context("its pull secret is not JSON")?;
                let found = docker_credential::get_credential_from_reader(
                    json!({"auths": config["auths"]}).to_string().as_bytes(),
                    server,
                );
                Some(
                    found
                        .map_err(|_| anyhow!("its pull secret has no credentials for {server}"))?,
                )
            }
            None if self.use_docker_config => docker_credential::get_credential(server).ok(),
            None => None,
        };
        let auth = match credential {
            Some(DockerCredential::UsernamePassword(user, password)) => {
                RegistryAuth::Basic(user, password)
            }
            Some(DockerCredential::IdentityToken(token)) => {
                RegistryAuth::Basic("<token>".into(), token)
            }
            None => RegistryAuth::Anonymous,
        };

        let certificate = |pem: &Vec<u8>| Certificate {
            encoding: CertificateEncoding::Pem,
            data: pem.clone(),
        };
        let client = Client::try_from(ClientConfig {
            protocol: ClientProtocol::HttpsExcept(self.insecure.clone()),
            extra_root_certificates: self.authorities.iter().map(certificate).collect(),
            connect_timeout: Some(Duration::from_secs(10)),
            read_timeout: Some(Duration::from_secs(60)),
            use_monolithic_push: true,
            user_agent: concat!("oarlock/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        })?;
        Ok(Repository {
            client,
            image,
            auth,
            public_keys: source.public_keys.clone(),
        })
    }
}

impl Repository {
    /// Returns the digest of the manifest that the image's reference points to.
    pub async fn resolve(&self) -> Result<String> {
        self.client
            .fetch_manifest_digest(&self.image, &self.auth)
            .await
            .map_err(explain)
    }

    /// Returns the manifest and its digest, or `None` if the registry does not have it. The digest
    /// is computed here, so the registry need not be trusted.
    pub(super) async fn manifest(&self, image: &Reference) -> Result<Option<(Value, String)>> {
        let bytes = match self
            .client
            .pull_manifest_raw(image, &self.auth, &ACCEPTED)
            .await
        {
            Ok((bytes, _)) => bytes,
            Err(error) if is_missing(&error) => return Ok(None),
            Err(error) => return Err(explain(error)),
        };

        let digest = format!("sha256:{}", Digest::of(&bytes));
        ensure!(
            image.digest().is_none_or(|wanted| wanted == digest),
            "the registry sent another manifest than {image}"
        );
        Ok(Some((
            serde_json::from_slice(&bytes).context("its manifest is not JSON")?,
            digest,
        )))
    }

    /// Downloads a layer of at most `limit` bytes, and checks its size and digest.
    pub(super) async fn blob(&self, layer: &Value, limit: u64) -> Result<Vec<u8>> {
        let digest = sha256_of(layer)?;
        let size = layer["size"]
            .as_u64()
            .context("its manifest gives no size")?;
        module::check_size(size)?;
        ensure!(size <= limit, "a layer is larger than {limit} bytes");

        // The blob is requested by digest alone. Following a layer's `urls` would let anyone who
        // can push make the host send requests to any address.
        let mut stream = self
            .client
            .pull_blob_stream(&self.image, &*format!("sha256:{digest}"))
            .await
            .map_err(explain)?
            .stream;
        let mut bytes = Vec::new();
        while let Some(chunk) = stream.try_next().await.context("its download failed")? {
            bytes.extend_from_slice(&chunk);
            ensure!(
                bytes.len() as u64 <= size,
                "a layer is larger than its manifest says"
            );
        }

        ensure!(
            Digest::of(&bytes).to_string() == digest,
            "a layer does not have the digest that its manifest gives"
        );
        Ok(bytes)
    }

    /// Pushes a module and returns its reference by digest. The artifact holds no real timestamp,
    /// so the same module always gets the same digest.
    pub async fn push(
        &self,
        module: Vec<u8>,
        description: &Description,
        exports: &[String],
    ) -> Result<String> {
        self.client
            .store_auth_if_needed(self.image.resolve_registry(), &self.auth)
            .await;
        self.client
            .auth(&self.image, &self.auth, RegistryOperation::Push)
            .await
            .map_err(explain)?;

        // The seventh byte of the header is 1 in a component and 0 in a core module.
        let is_component = module.get(6) == Some(&1);
        let mut layer = self.push_blob(LAYER, module).await?;
        let mut config = json!({
            "created": "1970-01-01T00:00:00Z",
            "architecture": "wasm",
            "os": if is_component { "wasip2" } else { "wasip1" },
            "layerDigests": [layer["digest"]],
        });
        if is_component {
            config["component"] = json!({"exports": exports, "imports": []});
        }

        let title: String = description
            .name
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || "-_".contains(*c))
            .collect();
        layer["annotations"] = json!({"org.opencontainers.image.title": format!("{title}.wasm")});

        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.push_blob(CONFIG, config.to_string().into()).await?,
            "layers": [layer],
            "annotations": {
                "org.opencontainers.image.version": description.version,
                "org.opencontainers.image.description": description.description,
            },
        });

        let manifest = manifest.to_string();
        let digest = Digest::of(&manifest);
        self.client
            .push_manifest_raw(&self.image, manifest, MANIFEST.try_into()?)
            .await
            .map_err(explain)?;
        Ok(format!(
            "{}/{}@sha256:{digest}",
            self.image.registry(),
            self.image.repository()
        ))
    }

    /// Uploads a blob and returns its OCI descriptor.
    async fn push_blob(&self, media_type: &str, bytes: Vec<u8>) -> Result<Value> {
        let digest = format!("sha256:{}", Digest::of(&bytes));
        let descriptor = json!({"mediaType": media_type, "digest": digest, "size": bytes.len()});
        self.client
            .push_blob(&self.image, bytes, &digest)
            .await
            .map_err(explain)?;
        Ok(descriptor)
    }
}

/// Returns the hex digits of a layer's digest.
pub(super) fn sha256_of(layer: &Value) -> Result<&str> {
    let digest = layer["digest"]
        .as_str()
        .and_then(|digest| digest.strip_prefix("sha256:"));
    digest
        .filter(|digest| is_sha256_hex(digest))
        .context("a layer has no sha256 digest")
}

/// Whether `digest` is 64 hex digits. A digest becomes part of a file name in the disk cache, so
/// it must be checked first.
pub(super) fn is_sha256_hex(digest: &str) -> bool {
    digest.len() == 64 && digest.bytes().all(|digit| digit.is_ascii_hexdigit())
}

fn is_missing(error: &OciDistributionError) -> bool {
    use oci_client::errors::OciErrorCode::{ManifestUnknown, NameUnknown, NotFound};
    match error {
        OciDistributionError::RegistryError { envelope, .. } => envelope
            .errors
            .iter()
            .any(|error| matches!(error.code, ManifestUnknown | NameUnknown | NotFound)),
        other => matches!(
            other,
            OciDistributionError::ImageManifestNotFoundError(_)
                | OciDistributionError::ServerError { code: 404, .. }
        ),
    }
}

/// Rewords a registry error so that it says what to do.
fn explain(error: OciDistributionError) -> anyhow::Error {
    use OciDistributionError::{
        AuthenticationFailure, RequestError, ServerError, UnauthorizedError,
    };
    match error {
        UnauthorizedError { .. }
        | AuthenticationFailure(_)
        | ServerError {
            code: 401 | 403, ..
        } => {
            anyhow!(
                "the registry refuses access; give the host a pullSecretRef, or run `docker login` for a command"
            )
        }
        RequestError(error) => {
            let cause = anyhow::Error::from(error).root_cause().to_string();
            let remedy = if cause.contains("certificate") {
                "; for a private CA, use --registry-ca"
            } else if cause.contains("corrupt message") {
                "; for plain HTTP, use --insecure-registry"
            } else {
                ""
            };
            anyhow!("the registry cannot be reached: {cause}{remedy}")
        }
        other => anyhow!("{other}"),
    }
}
