//! Reads YAML and JSON files as kubectl does, and writes YAML that kubectl reads back unchanged.

mod emit;
mod folder;
mod parse;
mod scalar;

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
pub use emit::{documents_to_yaml, to_compact_yaml, to_yaml};
use oarlock_core::model::Object;
use parse::Lines;
use serde_json::{Map, Value};

const MAX_FILE_BYTES: u64 = 64 << 20;

/// One document of a file, or one item of a List.
pub struct Document {
    pub value: Value,
    file: String,
    lines: Lines,
}

impl Document {
    /// Builds an error that names the file and the line of the field at `path`. If that field is
    /// missing, the line is that of its nearest ancestor.
    pub fn fault(&self, path: &[impl AsRef<str>], cause: impl std::fmt::Display) -> anyhow::Error {
        anyhow!("{}:{}: {cause}", self.file, self.lines.find(path))
    }

    /// The file, and the line of the field at `path` or else of its nearest ancestor.
    pub fn place(&self, path: &[impl AsRef<str>]) -> (&str, usize) {
        (&self.file, self.lines.find(path))
    }

    pub fn is_admission_review(&self) -> bool {
        let api_version = self.value["apiVersion"].as_str().unwrap_or_default();
        self.value["kind"] == "AdmissionReview" && api_version.starts_with("admission.k8s.io/")
    }

    /// Replaces the document with one of its parts, which must exist.
    pub fn descend(&mut self, field: &str) {
        self.value = self.value[field].take();
        self.lines = self.lines.take(field);
    }

    pub fn object(&self) -> Result<Object> {
        let metadata = &self.value["metadata"];
        if let Some(field) = ["name", "namespace"]
            .into_iter()
            .find(|field| !metadata[field].is_null() && !metadata[field].is_string())
        {
            return Err(self.fault(
                &["metadata", field],
                format!(
                    "metadata.{field} is {}, which is not a string; put it in quotes",
                    metadata[field]
                ),
            ));
        }
        for part in ["labels", "annotations"] {
            if !metadata[part].is_null() && !metadata[part].is_object() {
                return Err(
                    self.fault(&["metadata", part], format!("metadata.{part} is not a map"))
                );
            }
            if let Some((key, value)) = metadata[part]
                .as_object()
                .into_iter()
                .flatten()
                .find(|(_, it)| !it.is_string() && !it.is_null())
            {
                return Err(self.fault(
                    &["metadata", part, key],
                    format!(
                        "metadata.{part}.{key} is {value}, which is not a string; put it in quotes"
                    ),
                ));
            }
        }
        Object::parse(self.value.clone())
            .map_err(|error| self.fault(&[""], format!("this is not a Kubernetes object: {error}")))
    }

    /// A kustomization may omit its apiVersion and kind, so the file name is checked too.
    fn is_kustomization(&self) -> bool {
        match self.value["apiVersion"].as_str() {
            Some(api_version) => api_version.starts_with("kustomize.config.k8s.io/"),
            None => Path::new(&self.file)
                .file_stem()
                .is_some_and(|stem| stem.eq_ignore_ascii_case("kustomization")),
        }
    }

    /// Adds this document to `into`. If it is a List, adds its items instead, and unwraps nested Lists too.
    fn unwrap_list(mut self, into: &mut Vec<Self>) {
        let is_list = self.value["kind"]
            .as_str()
            .is_some_and(|kind| kind.ends_with("List"))
            && self.value.get("items").is_some();
        if !is_list {
            return into.push(self);
        }

        let mut lines = self.lines.take("items");
        let items = self.value["items"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        for (index, value) in items.into_iter().enumerate() {
            let item = Self {
                value,
                file: self.file.clone(),
                lines: lines.take(&index.to_string()),
            };
            item.unwrap_list(into);
        }
    }
}

/// Reads the non-empty documents at `path`, which is a file, a folder, or `-` for standard input.
pub fn documents(path: &Path) -> Result<Vec<Document>> {
    documents_of(folder::expand(path, false, &mut Vec::new())?)
}

fn documents_of(files: Vec<PathBuf>) -> Result<Vec<Document>> {
    let mut all = Vec::new();
    for path in files {
        let file = if path == Path::new("-") {
            "standard input".into()
        } else {
            path.display().to_string()
        };
        let text = read(&path).and_then(decode).with_context(|| file.clone())?;
        all.extend(documents_in(&file, &text)?);
    }
    Ok(all)
}

/// Parses the non-empty documents in a text. Errors call it `file`.
pub fn documents_in(file: &str, text: &str) -> Result<Vec<Document>> {
    let parsed = parse::parse(text).map_err(|(line, cause)| anyhow!("{file}:{line}: {cause}"))?;
    let parsed = parsed.into_iter().filter(|(value, _)| !value.is_null());
    let documents = parsed.map(|(value, lines)| Document {
        value,
        file: file.to_owned(),
        lines,
    });
    Ok(documents.collect())
}

/// Like [`documents`], but replaces each List with its items and requires every document but an
/// AdmissionReview to have a `metadata` map. With `recursive`, subfolders are read too. Skipped files
/// and folders are reported in `remarks`.
pub fn objects(
    paths: &[PathBuf],
    recursive: bool,
    remarks: &mut Vec<String>,
) -> Result<Vec<Document>> {
    let mut all = Vec::new();
    for path in paths {
        for document in documents_of(folder::expand(path, recursive, remarks)?)? {
            if document.is_kustomization() {
                let remedy = "to see its result, pipe `kubectl kustomize` into -f -";
                remarks.push(format!(
                    "{} is passed over, since it is a kustomization; {remedy}",
                    document.file
                ));
            } else {
                document.unwrap_list(&mut all);
            }
        }
    }
    match all
        .iter()
        .find(|document| !document.value["metadata"].is_object() && !document.is_admission_review())
    {
        Some(document) => Err(document.fault(
            &["metadata"],
            "this is not a Kubernetes object: it has no metadata",
        )),
        None => Ok(all),
    }
}

/// Reads the file of `--config`. An empty file is refused, since it more often comes from a command that has
/// failed than from a wish for the defaults.
pub fn config(path: &Path) -> Result<Map<String, Value>> {
    let documents = documents(path)?;
    let name = if path == Path::new("-") {
        "standard input".into()
    } else {
        path.display().to_string()
    };
    ensure!(
        !documents.is_empty(),
        "--config: {name} is empty; to have no config, write {{}} in it"
    );
    only_map(&documents)
}

/// Reads a settings file, which must be empty or hold a single map.
pub fn settings(path: &Path) -> Result<Map<String, Value>> {
    only_map(&documents(path)?)
}

fn only_map(documents: &[Document]) -> Result<Map<String, Value>> {
    match documents {
        [] => Ok(Map::new()),
        [only] => only
            .value
            .as_object()
            .cloned()
            .ok_or_else(|| only.fault(&[""], "settings must be a map of names to values")),
        [_, second, ..] => {
            Err(second.fault(&[""], "settings must be one document, and this is a second"))
        }
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it is larger than 64 MiB, the limit for a file"
    );
    Ok(bytes)
}

/// Reads UTF-8, or UTF-16 that starts with a byte order mark, as kubectl does.
fn decode(bytes: Vec<u8>) -> Result<String> {
    ensure!(
        !bytes.starts_with(b"\0asm"),
        "it is a Wasm module, not YAML or JSON"
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    let is_fault = |c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER);
    if let Some(index) = text.lines().position(|line| line.contains(is_fault)) {
        let line = index + 1;
        bail!(
            "line {line} is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8"
        );
    }
    Ok(text.into_owned())
}
