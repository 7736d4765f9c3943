//! A case's replies.yaml: what the endpoints answer, and which externals the parent owns. Users keep these files, so
//! later releases must still read this format.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::ByteString;
use oarlock_core::{
    api::{API_VERSION, ExternalSpec, Private},
    model::{Grant, Header, HttpRead, HttpReply, HttpRequest, Object, Recorded, record},
};
use oarlock_engine::{Decision, DecisionInput};
use oarlock_manifests::files::Document;
use serde::Deserialize;
use serde_json::{Value, json};

/// The reply to a GET of `path`, or else an `external` of the parent's, with the reply to its last write if there is one.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    endpoint: String,
    path: Option<String>,
    external: Option<String>,
    delete: Option<HttpRequest>,
    status: Option<u16>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    json: Option<Value>,
    text: Option<String>,
    base64: Option<ByteString>,
}

impl Entry {
    /// `None` if the entry has neither a status nor a body.
    fn reply(&self) -> Result<Option<HttpReply>> {
        let bodies = [
            self.json.as_ref().map(|it| it.to_string().into_bytes()),
            self.text.clone().map(String::into_bytes),
            self.base64.clone().map(|it| it.0),
        ];
        let mut bodies = Vec::from_iter(bodies.into_iter().flatten());
        ensure!(bodies.len() <= 1, "give only one of json, text and base64");
        let header = |(name, value): (&String, &String)| Header {
            name: name.to_ascii_lowercase(),
            value: value.clone(),
        };
        Ok(
            (self.status.is_some() || !bodies.is_empty()).then(|| HttpReply {
                status: self.status.unwrap_or(200),
                headers: self.headers.iter().map(header).collect(),
                body: bodies.pop().unwrap_or_default(),
            }),
        )
    }
}

/// The contents of one replies.yaml.
#[derive(Default)]
pub struct Replies {
    pub reads: Recorded,
    /// The records of the externals, which do not name their parent yet.
    pub records: Vec<Object>,
}

impl Replies {
    /// A document is one entry, or a list of them.
    pub fn parse(documents: &[Document], grant: &Grant) -> Result<Self> {
        let mut replies = Self::default();
        for document in documents {
            let list = document.value.as_array();
            for (index, entry) in list
                .map_or(std::slice::from_ref(&document.value), |it| it)
                .iter()
                .enumerate()
            {
                let added = replies.add(entry, grant);
                added.map_err(|error| document.fault(&[&index.to_string()], error.to_string()))?;
            }
        }
        Ok(replies)
    }

    fn add(&mut self, entry: &Value, grant: &Grant) -> Result<()> {
        let entry: Entry = serde_path_to_error::deserialize(entry)?;
        let endpoint = grant
            .endpoint(&entry.endpoint)
            .map_err(|it| anyhow!(it.message))?;
        let reply = entry.reply()?;
        match (entry.path, entry.external) {
            (Some(path), None) => {
                ensure!(path.starts_with('/'), "the path does not begin with /");
                let read = HttpRead::new(&endpoint.name, &path);
                let earlier = self
                    .reads
                    .0
                    .insert(read.clone(), reply.unwrap_or(HttpReply::empty(200)));
                ensure!(earlier.is_none(), "{read} has two replies");
            }
            (None, Some(name)) => {
                let key = grant.key_of_external(endpoint, &name);
                let spec = ExternalSpec {
                    endpoint: entry.endpoint,
                    name,
                    url: endpoint.identity(),
                    delete: entry.delete,
                    reply: reply.map(|it| Private::plain(it.to_json())),
                    ..ExternalSpec::default()
                };
                let metadata = json!({"namespace": *key.namespace, "name": *key.name});
                let record = json!({"apiVersion": API_VERSION, "kind": *key.kind.kind, "metadata": metadata, "spec": spec});
                self.records.push(Object::parse(record)?);
            }
            _ => bail!("give either a path or an external"),
        }
        Ok(())
    }
}

/// The entries that stand for what a live decision has read, and for these records.
pub fn entries_of<'a>(
    decision: &Decision,
    input: &DecisionInput,
    records: impl Iterator<Item = &'a Object>,
) -> Result<Vec<Value>> {
    let mut entries = Vec::new();
    for (read, reply) in decision.http.iter().flat_map(|it| &it.replies) {
        let mut entry = reply.unpack().to_value();
        entry["endpoint"] = read.endpoint().into();
        entry["path"] = read.path().into();
        entries.push(entry);
    }
    for record in records {
        let spec: ExternalSpec = record::spec_of(record)?;
        let reply = spec.reply.map(|it| it.open(&*input.outside)).transpose()?;
        let reply = reply.and_then(|it| HttpReply::from_json(&it));
        let mut entry = reply.map_or(json!({}), |it| it.to_value());
        entry["endpoint"] = spec.endpoint.into();
        entry["external"] = spec.name.into();
        if let Some(delete) = spec.delete {
            entry["delete"] = json!(HttpRequest::new(delete.method, &delete.path));
        }
        entries.push(entry);
    }
    Ok(entries)
}
