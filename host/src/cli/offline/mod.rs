//! Decisions without a cluster: files stand in for the caches, and the plugin's request for the grant.

mod judge;
mod misspelling;
mod scenario;
mod settle;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result};
pub use judge::verdicts;
pub use scenario::{Rendered, Scenario, unmarked};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::files::{self, Document};
use crate::{
    api::{ChildRule, Description, Limits, ParentSpec, ReadRule},
    engine::Revision,
    model::{GroupKind, Object, Snapshot, View},
    sandbox::Plugin,
};

/// A case's options.yaml. Every later release reads it as it is.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Options {
    pub now: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// The WasmController's name, which is in marks and finalizers.
    pub controller: Option<String>,
    pub limits: Limits,
    /// In place of what the plugin asks for.
    pub grant: Option<Granted>,
    /// Custom kinds that have no namespace, as Kind.group.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cluster_scoped: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Granted {
    pub parent: Option<ParentSpec>,
    pub children: Vec<ChildRule>,
    pub reads: Vec<ReadRule>,
}

/// What `render` and `check` have in common.
#[derive(clap::Args)]
pub struct Flags {
    /// YAML or JSON: a file, a folder, or - for standard input; may be repeated
    #[arg(short, long, required = true, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Also read the folders within each folder
    #[arg(short = 'R', long)]
    recursive: bool,
    /// Objects that the plugin can read; may be repeated
    #[arg(long, value_name = "FILE")]
    reads: Vec<PathBuf>,
    /// The plugin's config
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The time, such as 2026-01-01T00:00:00Z [default: the present]
    #[arg(long, value_name = "TIME")]
    now: Option<String>,
    /// The namespace of objects that name none
    #[arg(short, long, default_value = "default", value_name = "NAME")]
    namespace: String,
}

/// All that one offline run is given.
pub struct Inputs {
    pub subjects: Vec<Document>,
    pub children: Vec<Document>,
    pub reads: Vec<Document>,
    pub config: Map<String, Value>,
    pub options: Options,
    pub namespace: String,
}

impl Flags {
    pub fn read(self, children: &[PathBuf]) -> Result<Inputs> {
        let all = self.filename.iter().chain(children).chain(&self.reads).chain(&self.config);
        anyhow::ensure!(
            all.filter(|path| path.as_os_str() == "-").count() < 2,
            "standard input can stand for only one file"
        );
        let subjects = files::objects(&self.filename, self.recursive)?;
        anyhow::ensure!(!subjects.is_empty(), "{} holds no object", self.filename[0].display());
        Ok(Inputs {
            subjects,
            children: files::objects(children, self.recursive)?,
            reads: files::objects(&self.reads, self.recursive)?,
            config: self.config.as_deref().map(files::settings).transpose()?.unwrap_or_default(),
            options: Options { now: self.now, ..Options::default() },
            namespace: self.namespace,
        })
    }
}

impl Inputs {
    fn revision(&self, plugin: &Arc<Plugin>) -> Result<Revision> {
        Revision::new(plugin.clone(), &self.config)
    }

    fn now(&self) -> Result<jiff::Timestamp> {
        let Some(now) = &self.options.now else { return Ok(jiff::Timestamp::now()) };
        now.parse().ok().with_context(|| format!("{now:?} is not a time such as 2026-01-01T00:00:00Z"))
    }

    fn granted(&self, description: &Description) -> Granted {
        let Description { parent, children, reads, .. } = description.clone();
        let granted = self.options.grant.clone().unwrap_or(Granted { parent: None, children, reads });
        Granted { parent: granted.parent.or(parent), ..granted }
    }

    /// The scopes of kinds, and the readable objects.
    fn snapshot(&mut self, description: &Description) -> Result<Snapshot> {
        let mut snapshot = Snapshot::knowing(description);
        for name in &self.options.cluster_scoped {
            let (kind, group) = name.split_once('.').unwrap_or((name, ""));
            snapshot.scopes.insert(GroupKind { group: group.into(), kind: kind.into() }, false);
        }
        for mut document in std::mem::take(&mut self.reads) {
            let object = place(&mut document, &snapshot, &self.namespace)?;
            Arc::make_mut(&mut snapshot.reads).insert(object.key.clone(), object);
        }
        Ok(snapshot)
    }
}

/// The object as the API server would store it: in a namespace if its kind has one.
fn place(document: &mut Document, view: &dyn View, namespace: &str) -> Result<Object> {
    let key = document.object()?.key.clone();
    if view.is_namespaced(&key.kind) == Some(false) {
        document.value["metadata"].as_object_mut().map(|metadata| metadata.remove("namespace"));
    } else if key.namespace.is_empty() {
        document.value["metadata"]["namespace"] = namespace.into();
    }
    if key.kind.is_secret() {
        let folded = document.value.as_object_mut().map_or(Ok(()), crate::plan::fold_string_data);
        folded.map_err(|fault| document.fault(&["stringData"], format!("{key} {fault}")))?;
    }
    document.object()
}
