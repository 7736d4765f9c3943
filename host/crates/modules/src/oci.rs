//! The registry client: reads manifests and blobs, and pushes modules in the Wasm OCI artifact
//! layout.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{
    Method,
    header::{ACCEPT, CONTENT_LENGTH, CONTENT_TYPE, LOCATION},
};
use oarlock_core::{
    api::{Description, OciSource},
    model::{Digest, fields::items},
};
use oarlock_manifests::module;
use oci_spec::distribution::Reference;
use parking_lot::Mutex;
use reqwest::{Client, ClientBuilder, Response, StatusCode};
use serde_json::{Value, json};

use super::{
    credentials,
    origin::{Artifact, Origin},
    transport,
    transport::{Pauses, Transport},
    versions::{Range, Version},
};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const ACCEPTED: [&str; 3] = [
    MANIFEST,
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
/// The size that the distribution specification asks clients to accept.
const LARGEST_MANIFEST: u64 = 4 << 20;
const MOST_REFERRERS: usize = 50_000;
const MOST_REFERRER_PAGES: usize = 1000;
const MOST_TAGS: usize = 200_000;
const MOST_TAG_PAGES: usize = 4000;
/// Some registries send all of their tags in one page.
const LARGEST_TAG_PAGE: u64 = 32 << 20;
pub(crate) const NOT_THERE: &str = "the registry has no such repository, tag or digest";
const CONFIG: &str = "application/vnd.wasm.config.v0+json";
pub(crate) const LAYER: &str = "application/wasm";

/// The settings for connecting to registries.
#[derive(Clone, Default)]
pub struct Registries {
    /// The registries that are reached over plain HTTP.
    pub insecure: Vec<String>,
    /// PEM certificates that are trusted besides the system's.
    pub authorities: Vec<Vec<u8>>,
    /// Where there is no pull secret, use the Docker credentials of whoever runs the command.
    pub use_docker_config: bool,
    pub pauses: Pauses,
    /// The sources, as JSON, whose module did not match `spec.plugin.sha256`. Each value is what was pulled,
    /// and then the digest of the module.
    pub refused: Arc<Mutex<HashMap<String, (Origin, String)>>>,
}

/// A client for one image reference, with its credentials and the keys that may sign it.
pub struct Repository {
    transport: Transport,
    pub(crate) image: Reference,
    /// If it is set, the tag is chosen by it.
    range: Option<Range>,
    pub(crate) public_keys: Vec<String>,
}

impl Registries {
    /// Makes a client for `source` without contacting the registry. `docker_config` is the
    /// `.dockerconfigjson` of its pull secret.
    pub fn open(&self, source: &OciSource, docker_config: Option<Vec<u8>>) -> Result<Repository> {
        let image = source.image.strip_prefix("oci://").unwrap_or(&source.image);
        let image: Reference = image.parse().map_err(|error| {
            anyhow!("it is not an OCI reference such as registry.example/name:tag: {error}")
        })?;
        ensure!(
            source.semver.is_none() || !source.names_a_version(),
            "it has a range of versions, so its reference must have no tag and no digest"
        );
        let range = source.semver.as_deref().map(Range::parse).transpose()?;

        let credential = match docker_config {
            Some(config) => Some(credentials::in_pull_secret(&image, &config)?),
            None if self.use_docker_config => credentials::of_user(&image),
            None => None,
        };

        let client = self.client()?.build()?;
        let is_insecure = self.insecure.iter().any(|it| it == image.registry());
        let pauses = self.pauses.clone();
        Ok(Repository {
            transport: Transport::new(client, &image, is_insecure, credential, pauses)?,
            image,
            range,
            public_keys: source.public_keys.clone(),
        })
    }

    pub(crate) fn client(&self) -> Result<ClientBuilder> {
        Ok(Client::builder()
            .tls_backend_preconfigured(
                super::trust::tls_config(&self.authorities, None).context("--registry-ca")?,
            )
            .connect_timeout(Duration::from_secs(10))
            .user_agent(concat!("oarlock/", env!("CARGO_PKG_VERSION"))))
    }
}

/// The path of an image's manifest within its repository. A digest can come from the registry, so it
/// is checked.
fn manifest_path(image: &Reference) -> Result<String> {
    let name = image.digest().or(image.tag()).unwrap_or("latest");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_.:-".contains(c);
    ensure!(name.chars().all(is_plain), "a tag or a digest is malformed");
    Ok(format!("manifests/{name}"))
}

impl Repository {
    async fn ask(&self, method: Method, path: &str) -> Result<Option<Response>> {
        let request = self.transport.request(method, path)?;
        let request = request.header(ACCEPT, ACCEPTED.join(", "));
        self.transport.send(request).await
    }

    /// Returns what the image's reference, or its range, points to now. See [`Self::choose`] for `floor`.
    pub async fn resolve(&self, floor: Option<&str>) -> Result<Artifact> {
        let (image, tag) = self.choose(floor).await?;
        // Registries that count pulls do not count a HEAD.
        let reply = self.ask(Method::HEAD, &manifest_path(&image)?).await?;
        let reply = reply.context(NOT_THERE)?;
        let manifest = match reply.headers().get("docker-content-digest") {
            Some(digest) => digest.to_str()?.into(),
            None => self.manifest(&image).await?.context(NOT_THERE)?.1,
        };
        Ok(Artifact { manifest, tag })
    }

    /// Returns the reference to pull, and its tag if a range has chosen that. Fails if the range would choose a lower
    /// version than that of the tag `floor`.
    pub(crate) async fn choose(&self, floor: Option<&str>) -> Result<(Reference, Option<String>)> {
        let Some(range) = &self.range else {
            return Ok((self.image.clone(), None));
        };
        let tags = self.tags().await?;
        let versions = tags
            .iter()
            .filter_map(|tag| Some((Version::of_tag(tag)?, tag)));
        let (version, tag) = range.choose(versions)?;
        if let Some(floor) = floor {
            ensure!(
                Version::of_tag(floor).is_none_or(|floor| !version.is_below(&floor)),
                "the tag {floor} is gone, and the host does not go down to {tag} by itself; push a higher version, or change semver"
            );
        }
        let (registry, repository) = (self.image.registry(), self.image.repository());
        let image = Reference::with_tag(registry.into(), repository.into(), tag.clone());
        Ok((image, Some(tag.clone())))
    }

    /// The repository's tags, from every page.
    async fn tags(&self) -> Result<Vec<String>> {
        let mut tags = Vec::new();
        let mut path = String::from("tags/list");
        for _ in 0..MOST_TAG_PAGES {
            let request = self.transport.request(Method::GET, &path)?;
            let reply = self.transport.send(request).await?.context(NOT_THERE)?;
            let next = self.transport.next_page(&reply)?;
            let page = transport::read(reply, LARGEST_TAG_PAGE).await?;
            let page: Value =
                serde_json::from_slice(&page).context("its list of tags is not JSON")?;
            // The distribution specification allows no longer tag.
            let listed = items(&page["tags"]).filter_map(Value::as_str);
            tags.extend(listed.filter(|tag| tag.len() <= 128).map(str::to_owned));
            ensure!(tags.len() <= MOST_TAGS, "it has more than {MOST_TAGS} tags");
            match next {
                Some(next) => path = next.into(),
                None => return Ok(tags),
            }
        }
        bail!("its tags take more than {MOST_TAG_PAGES} pages")
    }

    /// The entries of the manifests that refer to this digest, from every page. There are none if the registry
    /// has no such API.
    pub(crate) async fn referrers(&self, digest: &str) -> Result<Vec<Value>> {
        let mut entries = Vec::new();
        let mut path = format!("referrers/{digest}");
        for page in 0..MOST_REFERRER_PAGES {
            let request = self
                .transport
                .request(Method::GET, &path)?
                .header(ACCEPT, ACCEPTED.join(", "));
            let reply = self.transport.exchange(request).await?;
            let status = reply.status();
            // Registries without the API answer with all sorts of client errors.
            let is_unsupported = status.is_client_error()
                && status != StatusCode::TOO_MANY_REQUESTS
                || status == StatusCode::NOT_IMPLEMENTED;
            if page == 0 && is_unsupported {
                return Ok(entries);
            }
            if !status.is_success() {
                return Err(transport::failure(reply)
                    .await
                    .context("its referrers cannot be listed"));
            }
            let next = self.transport.next_page(&reply)?;
            let index: Value =
                serde_json::from_slice(&transport::read(reply, LARGEST_MANIFEST).await?)
                    .unwrap_or_default();
            entries.extend(items(&index["manifests"]).cloned());
            ensure!(
                entries.len() <= MOST_REFERRERS,
                "it has more than {MOST_REFERRERS} referrers"
            );
            match next {
                Some(next) => path = next.into(),
                None => return Ok(entries),
            }
        }
        bail!("its referrers take more than {MOST_REFERRER_PAGES} pages")
    }

    /// Returns the manifest and its digest, or `None` if the registry does not have it. The digest
    /// is computed here, so the registry need not be trusted.
    pub(crate) async fn manifest(&self, image: &Reference) -> Result<Option<(Value, String)>> {
        let Some(reply) = self.ask(Method::GET, &manifest_path(image)?).await? else {
            return Ok(None);
        };
        let bytes = transport::read(reply, LARGEST_MANIFEST).await?;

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
    pub(crate) async fn blob(&self, layer: &Value, limit: u64) -> Result<Vec<u8>> {
        let digest = sha256_of(layer)?;
        let size = layer["size"]
            .as_u64()
            .context("its manifest gives no size")?;
        module::check_size(size)?;
        ensure!(size <= limit, "a layer is larger than {limit} bytes");

        // The blob is requested by digest alone. Following a layer's `urls` would let anyone who
        // can push make the host send requests to any address.
        let path = format!("blobs/sha256:{digest}");
        let reply = self
            .transport
            .send(self.transport.request(Method::GET, &path)?)
            .await?;
        let reply = reply.context("the registry lacks a layer of its manifest")?;
        let bytes = transport::read(reply, size).await?;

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
        let request = self
            .transport
            .request(Method::PUT, &manifest_path(&self.image)?)?;
        let request = request.header(CONTENT_TYPE, MANIFEST).body(manifest);
        self.transport.send(request).await?.context(NOT_THERE)?;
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

        let request = self.transport.request(Method::POST, "blobs/uploads/")?;
        let started = self
            .transport
            .send(request.header(CONTENT_LENGTH, 0))
            .await?;
        let started = started.context(NOT_THERE)?;
        let location = started.headers().get(LOCATION);
        let location = location.context("the registry does not say where to upload to")?;
        let location = started.url().join(location.to_str()?)?;

        let request = self.transport.request(Method::PUT, location.as_str())?;
        let request = request
            .query(&[("digest", digest)])
            .header(CONTENT_TYPE, "application/octet-stream")
            .body(bytes);
        self.transport.send(request).await?.context(NOT_THERE)?;
        Ok(descriptor)
    }
}

/// Returns the hex digits of a layer's digest.
pub(crate) fn sha256_of(layer: &Value) -> Result<&str> {
    let digest = layer["digest"]
        .as_str()
        .and_then(|digest| digest.strip_prefix("sha256:"));
    digest
        .filter(|digest| is_sha256_hex(digest))
        .context("a layer has no sha256 digest")
}

/// Whether `digest` is 64 hex digits. A digest becomes part of a file name in the disk cache, so
/// it must be checked first.
pub(crate) fn is_sha256_hex(digest: &str) -> bool {
    digest.len() == 64 && digest.bytes().all(|digit| digit.is_ascii_hexdigit())
}
