//! Paged lists and watch streams.

use std::time::Duration;

use futures::TryStreamExt;
use http::Method;
use http_body_util::BodyExt;
use oarlock_core::{
    model::{Object, ObjectKey, pods},
    timers::timers,
};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};
use tokio::time::{Instant, timeout};

use crate::{Api, ApiError, Resource, api, list_reader::ListReader, resource::encode};

const PAGE: usize = 500;
/// How long a watch may take to open. Priority and Fairness keeps a request in its queue for up to 15 s.
const OPENS_WITHIN: Duration = Duration::from_secs(20);

/// The objects that one list or watch request covers.
#[derive(Clone, Copy, Default)]
pub struct Partition<'a> {
    /// Empty means all namespaces.
    pub namespace: &'a str,
    pub name: Option<&'a str>,
    pub labels: &'a str,
    pub metadata_only: bool,
}

impl Partition<'_> {
    pub(super) fn holds(&self, key: &ObjectKey) -> bool {
        (self.namespace.is_empty() || *self.namespace == *key.namespace)
            && self.name.is_none_or(|name| *name == *key.name)
    }

    fn path(&self, resource: &Resource) -> String {
        let fields = self.name.map(|name| {
            format!(
                "metadata.name={}",
                name.replace('\\', "\\\\")
                    .replace(',', "\\,")
                    .replace('=', "\\=")
            )
        });
        let fields = fields.unwrap_or_default();
        let labels = encode(self.labels);
        format!(
            "{}?labelSelector={labels}&fieldSelector={}",
            resource.collection(self.namespace),
            encode(&fields)
        )
    }

    /// Returns the Accept header. `suffix` is "List" for a list, and empty for a watch.
    fn accept(&self, suffix: &str) -> String {
        match self.metadata_only {
            true => {
                format!("application/json;as=PartialObjectMetadata{suffix};g=meta.k8s.io;v=v1")
            }
            false => api::JSON.into(),
        }
    }
}

/// A watch event of which only the object's identity has been parsed. Most events only repeat the
/// host's own writes, so the rest is parsed on demand.
pub(super) struct WatchEvent<'a> {
    pub key: ObjectKey,
    pub uid: String,
    pub version: u64,
    pub deleted: bool,
    line: &'a [u8],
}

/// One line of a watch stream.
#[derive(Deserialize)]
struct Line<'a, T> {
    r#type: &'a str,
    object: T,
}

impl WatchEvent<'_> {
    pub fn parse(&self, resource: &Resource) -> Option<Object> {
        let line: Line<'_, &RawValue> = serde_json::from_slice(self.line).ok()?;
        parse(resource, line.object.get().as_bytes())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    r#continue: String,
}

/// An object or a list, of which only the metadata is parsed.
#[derive(Deserialize)]
struct Head {
    metadata: Metadata,
}

/// Logs and skips an object that cannot be parsed, so that it does not hide all the others.
fn parse(resource: &Resource, json: &[u8]) -> Option<Object> {
    let parsed = str::from_utf8(json)
        .map_err(anyhow::Error::from)
        .and_then(|json| Object::from_item(json, &resource.api_version, &resource.kind.kind));
    if let Err(error) = &parsed {
        tracing::warn!("skipping a {} that cannot be read: {error}", resource.kind);
    }
    parsed.ok()
}

impl Api {
    /// Lists the objects that match a label selector. An empty namespace means all namespaces.
    pub async fn list(
        &self,
        resource: &Resource,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<Object>, ApiError> {
        let mut all = Vec::new();
        let partition = Partition {
            namespace,
            labels,
            ..Partition::default()
        };
        self.list_partition(resource, partition, |object| all.push(object))
            .await?;
        Ok(all)
    }

    /// Lists a partition page by page, and calls `each` with every object as it arrives. Returns
    /// the resourceVersion of the list.
    pub(super) async fn list_partition(
        &self,
        resource: &Resource,
        partition: Partition<'_>,
        mut each: impl FnMut(Object),
    ) -> Result<String, ApiError> {
        let mut token = String::new();
        loop {
            let page = self
                .read_page(resource, partition, PAGE, &token, &mut each)
                .await?;
            if page.r#continue.is_empty() {
                return Ok(page.resource_version);
            }
            token = page.r#continue;
        }
    }

    /// Like [`Self::list`], but calls `each` with only the metadata of every object.
    pub async fn list_metadata(
        &self,
        resource: &Resource,
        namespace: &str,
        labels: &str,
        each: impl FnMut(Object),
    ) -> Result<(), ApiError> {
        let partition = Partition {
            namespace,
            labels,
            metadata_only: true,
            ..Partition::default()
        };
        self.list_partition(resource, partition, each)
            .await
            .map(drop)
    }

    /// Returns up to one page of the Pods that a workload selects. A Pod is returned as its own only Pod. No
    /// request is made for an object that runs no Pods or has no selector.
    pub async fn pods_of(&self, workload: &Object) -> Result<Vec<Object>, ApiError> {
        if workload.key.kind.is_pod() {
            return Ok(vec![workload.clone()]);
        }
        let mut found = Vec::new();
        let selector = pods::selector_of(workload);
        if pods::has_pods(workload) && !selector.is_empty() {
            let partition = Partition {
                namespace: &workload.key.namespace,
                labels: &selector.to_string(),
                ..Partition::default()
            };
            let resource = Resource::known("v1", "Pod", true);
            self.read_page(&resource, partition, PAGE, "", &mut |pod| found.push(pod))
                .await?;
        }
        Ok(found)
    }

    /// Lists one page of up to `limit` objects, from all namespaces. Start with an empty token. Returns
    /// the objects and the next token, which is empty after the last page.
    ///
    /// A token expires after some minutes. The list then goes on from the same place, but its pages
    /// are no longer one consistent snapshot.
    pub async fn list_page(
        &self,
        resource: &Resource,
        limit: usize,
        token: &str,
    ) -> Result<(Vec<Object>, String), ApiError> {
        let all = Partition::default();
        let mut objects = Vec::new();
        let mut keep = |object| objects.push(object);
        let mut page = self.read_page(resource, all, limit, token, &mut keep).await;
        if let Err(error) = &mut page
            && let Some(token) = error.continue_token.take()
        {
            page = self
                .read_page(resource, all, limit, &token, &mut keep)
                .await;
        }
        Ok((objects, page?.r#continue))
    }

    async fn read_page(
        &self,
        resource: &Resource,
        partition: Partition<'_>,
        limit: usize,
        token: &str,
        each: &mut impl FnMut(Object),
    ) -> Result<Metadata, ApiError> {
        let path = format!(
            "{}&limit={limit}&continue={}",
            partition.path(resource),
            encode(token)
        );
        let reply = self
            .open(Method::GET, &path, &partition.accept("List"), None)
            .await?;

        let mut chunks = reply.into_body().into_data_stream();
        let mut reader = ListReader::default();
        while let Some(chunk) = api::within_time(chunks.try_next()).await? {
            reader.read(&chunk, |item| {
                if let Some(object) = parse(resource, item) {
                    each(object);
                }
            });
            tokio::task::yield_now().await;
        }
        let page: Head = serde_json::from_slice(&reader.finish()).map_err(ApiError::no_reply)?;
        Ok(page.metadata)
    }

    /// Watches for changes after `version`, which it keeps up to date, until the server ends the
    /// stream. `opened` is called once the server has accepted the watch. Returns whether the watch
    /// ran its full time.
    pub(super) async fn watch(
        &self,
        resource: &Resource,
        partition: Partition<'_>,
        version: &mut String,
        opened: impl FnOnce(),
        mut each: impl FnMut(WatchEvent<'_>),
    ) -> Result<bool, ApiError> {
        // The timeout is shortened by a random part of `slack`, so that watches do not all end together. A
        // watch that is still open `slack` seconds after its timeout is taken to have a dead connection.
        let longest = timers().watch.as_secs();
        let slack = (longest * 4 / 15).max(1);
        let seconds = longest.saturating_sub(fastrand::u64(1..=slack)).max(1);
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            encode(version)
        );
        let path = format!("{}&{query}", partition.path(resource));

        let pool = self.connections.pool();
        let started = Instant::now();
        let on_silence = |_| {
            tracing::warn!(
                "the watch of {} has gone silent, so the connections are replaced",
                resource.kind
            );
            self.observer.watch_timed_out();
            self.connections.replace(&pool);
            ApiError::no_reply(anyhow::anyhow!("the watch has gone silent"))
        };

        let reply = timeout(
            OPENS_WITHIN,
            self.open(Method::GET, &path, &partition.accept(""), None),
        )
        .await
        .map_err(on_silence)??;
        opened();

        let follow = async {
            let mut chunks = reply.into_body().into_data_stream();
            let mut buffer = Vec::new();
            while let Some(chunk) = chunks.try_next().await.map_err(ApiError::no_reply)? {
                for piece in chunk.split_inclusive(|byte| *byte == b'\n') {
                    buffer.extend_from_slice(piece);
                    if piece.ends_with(b"\n") {
                        read_event(resource, &std::mem::take(&mut buffer), version, &mut each)?;
                    }
                }
            }
            // The watch has run its full time if it ended no more than a second early.
            Ok(started.elapsed().as_secs() + 1 >= seconds)
        };

        let ended = timeout(Duration::from_secs(seconds + slack), follow)
            .await
            .map_err(on_silence);
        if ended.is_err() {
            // Cancelling this token declares the pool dead, which ends the requests that wait on it.
            pool.dead.cancel();
        }
        ended?
    }
}

/// Handles one line of a watch stream, and advances `version`.
fn read_event(
    resource: &Resource,
    line: &[u8],
    version: &mut String,
    each: &mut impl FnMut(WatchEvent<'_>),
) -> Result<(), ApiError> {
    let Line { r#type, object } = serde_json::from_slice(line).map_err(ApiError::no_reply)?;
    let Head { metadata } = object;
    if r#type == "ERROR" {
        let Line { object: status, .. }: Line<'_, Value> =
            serde_json::from_slice(line).map_err(ApiError::no_reply)?;
        return Err(ApiError::from_status(
            status["code"].as_u64().unwrap_or(500) as u16,
            &status,
            "",
        ));
    }

    if r#type != "BOOKMARK" {
        each(WatchEvent {
            key: resource.key(&metadata.namespace, &metadata.name),
            uid: metadata.uid,
            version: metadata.resource_version.parse().unwrap_or(0),
            deleted: r#type == "DELETED",
            line,
        });
    }
    *version = metadata.resource_version;
    Ok(())
}
