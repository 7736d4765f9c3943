//! Downloads a chart from a classic Helm repository: a web server with an `index.yaml`.

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{StatusCode, header::LOCATION};
use oarlock_core::{
    api::OciSource,
    model::{Digest, text},
};
use oarlock_manifests::{pack, pack::chart_index};
use reqwest::{Client, Response, Url, redirect};

use super::{
    oci::Registries,
    origin::Pick,
    transport,
    versions::{Range, Version},
};

const LARGEST_INDEX: u64 = 256 << 20;
const MOST_REDIRECTS: usize = 10;

/// A client for one repository. Its credentials go only to the scheme, host and port of the repository's URL.
pub struct ChartRepository {
    registries: Registries,
    client: Client,
    /// Its path ends in a slash.
    url: Url,
}

/// A chart's archive.
pub struct DownloadedChart {
    pub archive: Vec<u8>,
    /// False if the index gives no digest to check the archive against.
    pub is_checked: bool,
}

/// Whether a request may leave HTTPS for plain HTTP, where anyone on the way could change the reply.
#[derive(Clone, Copy, PartialEq)]
enum Downgrade {
    /// The reply will be checked against a digest.
    Allowed,
    Refused,
}

impl ChartRepository {
    /// `login` is a user and a password, which take the place of any in the URL.
    pub fn new(registries: Registries, url: &str, login: Option<(&str, &str)>) -> Result<Self> {
        let url = Url::parse(url).ok().filter(is_web);
        let mut url = url.context(
            "it must start with https:// or http://; name a chart in a registry as oci://REFERENCE",
        )?;
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        if let Some((user, password)) = login {
            // reqwest decodes these again for the Authorization header.
            let [user, password] = [user, password].map(|it| oarlock_kube::encode(it).to_string());
            url.set_username(&user)
                .and_then(|()| url.set_password(Some(&password)))
                .map_err(|()| anyhow!("it has no host"))?;
        }
        // Redirects are followed by hand, so that each request gets the credentials only if it is due them.
        let client = registries.client()?.redirect(redirect::Policy::none());
        Ok(Self {
            client: client.build()?,
            registries,
            url,
        })
    }

    /// Downloads the highest version of a chart that is in the range.
    pub async fn download(&self, name: &str, range: &str) -> Result<DownloadedChart> {
        let range = Range::parse(range)?;
        let index = self.locate("index.yaml")?;
        let index = self.get(index, LARGEST_INDEX, Downgrade::Refused).await;
        let index = index.context("the repository's index.yaml")?;
        let name = name.to_owned();
        let entries = tokio::task::spawn_blocking(move || chart_index::entries(&index, &name));
        let entries = entries.await??.into_iter();
        let (_, entry) =
            range.choose(entries.filter_map(|it| Some((Version::parse(&it.version)?, it))))?;

        let about = format!("its version {}", text::clipped(&entry.version, 128));
        self.archive_of(&entry).await.context(about)
    }

    async fn archive_of(&self, entry: &chart_index::Entry) -> Result<DownloadedChart> {
        let url = self.locate(
            entry
                .urls
                .first()
                .context("the index gives no URL for it")?,
        )?;
        let wanted = entry.digest.trim_start_matches("sha256:").to_lowercase();
        let is_checked = !wanted.is_empty();

        // The index of a chart in a registry may give the digest of its manifest.
        let mut manifest = None;
        let archive = if url.scheme() == "oci" {
            let source = OciSource {
                image: url.as_str().replace('+', "_"),
                ..OciSource::default()
            };
            let repository = self.registries.open(&source, None)?;
            let pulled = repository.pull_files(&Pick::default()).await?;
            manifest = Some(pulled.artifact.manifest);
            pulled.bytes
        } else {
            let downgrade = match is_checked {
                true => Downgrade::Allowed,
                false => Downgrade::Refused,
            };
            self.get(url, pack::MOST_BYTES as u64, downgrade).await?
        };

        let digest = Digest::of(&archive).to_string();
        ensure!(
            !is_checked || digest == wanted || manifest == Some(format!("sha256:{wanted}")),
            "its sha256 is {digest}, and the index gives {}",
            text::clipped(&wanted, 128)
        );
        Ok(DownloadedChart {
            archive,
            is_checked,
        })
    }

    /// Resolves a URL of the index. As in Helm, a relative one gets the query of the repository's URL, which may be
    /// a token.
    fn locate(&self, reference: &str) -> Result<Url> {
        if let Ok(absolute) = Url::parse(reference) {
            return Ok(absolute);
        }
        let mut url = self.url.join(reference).context("its URL is malformed")?;
        if url.origin() == self.url.origin() && self.url.query().is_some() {
            url.set_query(self.url.query());
        }
        Ok(url)
    }

    /// Downloads at most `limit` bytes, and follows redirects.
    async fn get(&self, mut url: Url, limit: u64, downgrade: Downgrade) -> Result<Vec<u8>> {
        let mut was_secure = self.url.scheme() == "https";
        for _ in 0..=MOST_REDIRECTS {
            ensure!(is_web(&url), "its URL is neither HTTPS nor HTTP");
            let is_secure = url.scheme() == "https";
            ensure!(
                is_secure || !was_secure || downgrade == Downgrade::Allowed,
                "it leads from HTTPS to plain HTTP, and there is no digest to check it against"
            );
            was_secure |= is_secure;

            // Errors name only the origin, since the rest of a URL may hold a secret.
            let server = url.origin().ascii_serialization();
            let reply = self.send(url.clone()).await.context(server.clone())?;
            let status = reply.status();
            match reply.headers().get(LOCATION) {
                Some(next) if status.is_redirection() => {
                    let next = next.to_str().ok().and_then(|it| url.join(it).ok());
                    url = next.with_context(|| format!("{server} redirects to a malformed URL"))?;
                }
                _ if status == StatusCode::OK => {
                    ensure!(
                        reply.content_length().is_none_or(|size| size <= limit),
                        "it is larger than {} MiB, the limit",
                        limit >> 20
                    );
                    return transport::read(reply, limit).await;
                }
                _ if !matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                    bail!("{server} answers {status}")
                }
                _ if url.origin() == self.url.origin() => {
                    bail!("{server} answers {status}; check --username and --password")
                }
                _ => bail!(
                    "{server} answers {status}; it is not the repository's server, so it gets no credentials"
                ),
            }
        }
        bail!("it redirects more than {MOST_REDIRECTS} times")
    }

    async fn send(&self, mut url: Url) -> Result<Response> {
        if url.origin() == self.url.origin() && url.username().is_empty() {
            // These fail only for a URL with no host.
            url.set_username(self.url.username()).ok();
            url.set_password(self.url.password()).ok();
        }
        let reply = tokio::time::timeout(transport::LONGEST_SILENCE, self.client.get(url).send());
        let reply = reply.await.ok().context("it does not answer")?;
        reply.map_err(|error| {
            let cause = anyhow::Error::from(error.without_url());
            let cause = cause.root_cause().to_string();
            match cause.contains("certificate") {
                true => {
                    anyhow!("it cannot be reached: {cause}; for a private CA, use --registry-ca")
                }
                false => anyhow!("it cannot be reached: {cause}"),
            }
        })
    }
}

fn is_web(url: &Url) -> bool {
    matches!(url.scheme(), "https" | "http")
}
