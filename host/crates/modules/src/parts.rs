//! Stores gzipped bytes in the host's namespace, cut into parts that each fit a ConfigMap. They are named by the
//! digest of what they unzip to.

use anyhow::{Context, Result};
use base64::prelude::*;
use jiff::Timestamp;
use oarlock_core::model::Object;
use oarlock_kube::{Api, ApiError, Resource};
use serde_json::{Value, json};

pub(crate) const KEY: &str = "part";
const PART_SIZE: usize = 1 << 20;
/// What needs more parts than this is not stored.
pub const MOST_PARTS: usize = 32;
pub(crate) const LARGEST: usize = MOST_PARTS * PART_SIZE;

pub(crate) fn config_maps() -> Resource {
    Resource::known("v1", "ConfigMap", true)
}

/// One sort of content that is stored in parts.
pub(crate) struct Parts {
    /// What the ConfigMaps' names begin with.
    pub prefix: &'static str,
    /// The label on each of them. Its value is the number of parts.
    pub label: &'static str,
    /// What follows the message that a part is missing.
    pub remedy: &'static str,
}

impl Parts {
    pub fn name(&self, sha256: &str, index: usize) -> String {
        format!("{}{sha256}-{index}", self.prefix)
    }

    /// The digest of the content that this ConfigMap is a part of, if it is one of these parts.
    pub fn digest_of<'a>(&self, config_map: &'a Object) -> Option<&'a str> {
        config_map.label(self.label)?;
        let (sha256, _index) = config_map
            .key
            .name
            .strip_prefix(self.prefix)?
            .split_once('-')?;
        Some(sha256)
    }

    /// Checks that all parts of the content with this digest are among the ConfigMaps. If so, returns one of
    /// them, whose annotations the caller can read.
    pub fn complete<'a>(&self, sha256: &str, config_maps: &'a [Object]) -> Option<&'a Object> {
        let is_part = |it: &&Object| self.digest_of(it) == Some(sha256);
        let parts: Vec<_> = config_maps.iter().filter(is_part).collect();
        let part = *parts.first()?;
        (part.label(self.label)? == parts.len().to_string()).then_some(part)
    }

    /// Returns the ConfigMaps. The first part comes last, so that it appears only when all the others are there.
    pub fn split(&self, namespace: &str, sha256: &str, zipped: &[u8]) -> Vec<Value> {
        let count = zipped.len().div_ceil(PART_SIZE);
        let config_map = |(index, part): (usize, &[u8])| {
            json!({
                "apiVersion": "v1",
                "kind": "ConfigMap",
                "metadata": {
                    "namespace": namespace,
                    "name": self.name(sha256, index),
                    "labels": {self.label: count.to_string()},
                },
                "immutable": true,
                "binaryData": {KEY: BASE64_STANDARD.encode(part)},
            })
        };
        let parts = zipped.chunks(PART_SIZE).enumerate();
        parts.rev().map(config_map).collect()
    }

    /// Returns the joined parts, and their annotations.
    pub async fn read(&self, api: &Api, namespace: &str, sha256: &str) -> Result<(Vec<u8>, Value)> {
        let resource = config_maps();
        let mut zipped = Vec::new();
        let mut annotations = Value::Null;
        for index in 0..MOST_PARTS {
            let key = resource.key(namespace, &self.name(sha256, index));
            let part = api.get(&resource, &key).await?;
            let mut part = part.with_context(|| format!("{key} is missing{}", self.remedy))?;
            let encoded = part["binaryData"][KEY].as_str().unwrap_or_default();
            BASE64_STANDARD.decode_vec(encoded, &mut zipped)?;

            annotations = part["metadata"]["annotations"].take();
            let parts_read = (index + 1).to_string();
            // The label holds the total number of parts.
            if part["metadata"]["labels"][self.label] == parts_read {
                break;
            }
        }
        Ok((zipped, annotations))
    }
}

/// Creates those of the parts that are missing.
pub async fn store(api: &Api, parts: &[Value]) -> Result<(), ApiError> {
    for part in parts {
        match api.upload(&config_maps(), part).await {
            Err(error) if error.code != 409 => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

/// Whether the timestamp `stored` is less than ten minutes old. Such content is not pruned, since the resource
/// or entry that refers to it may not have been written yet.
pub(crate) fn is_recent(stored: &Value, now: Timestamp) -> bool {
    let stored = stored.as_str().and_then(|time| time.parse().ok());
    stored.is_some_and(|time| now.duration_since(time).as_mins() < 10)
}
