//! Finds one chart's versions in the `index.yaml` of a Helm repository. An index can take tens of MiB, so it is read as
//! a stream, and only that chart's entries are kept.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, bail, ensure};
use granit_parser::{Event, Parser, ScalarStyle, StrInput};
use oarlock_core::model::{fields::items, text};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

const NO_INDEX: &str = "the repository's index.yaml is not an index of charts";
/// The most bytes that aliases may add to the chart's entries.
const MOST_ALIASED_BYTES: usize = 16 << 20;

/// One version of a chart. A field that the index lacks is empty.
#[derive(Debug, Default, PartialEq)]
pub struct Entry {
    pub version: String,
    /// The SHA-256 of its archive.
    pub digest: String,
    pub urls: Vec<String>,
}

/// What an index says about one chart.
#[derive(Default)]
struct Found {
    entries: Option<Vec<Entry>>,
    /// The names of the other charts.
    others: Vec<String>,
}

/// Returns the entries of the chart `name`. Fails if the index has no such chart.
pub fn entries(index: &[u8], name: &str) -> Result<Vec<Entry>> {
    let index = std::str::from_utf8(index).context(NO_INDEX)?;
    let index = index.trim_start_matches('\u{feff}');
    let found = match in_json(index, name) {
        Some(found) => found,
        None => in_yaml(index, name).context(NO_INDEX)?,
    };
    let Found {
        entries,
        mut others,
    } = found;
    entries.with_context(|| {
        if others.is_empty() {
            return "the repository has no charts".into();
        }
        others.sort_by_key(|other| !other.contains(name) && !name.contains(other.as_str()));
        let others = text::some_of(others.iter().map(|it| text::clipped(it, 128)));
        format!("the repository has no such chart; it has {others}")
    })
}

/// Reads what `helm repo index --json` writes. A YAML parser would hold all of that in memory at once.
fn in_json(index: &str, name: &str) -> Option<Found> {
    #[derive(Deserialize)]
    struct Index<'a> {
        #[serde(borrow)]
        entries: BTreeMap<String, &'a RawValue>,
    }
    let mut charts = serde_json::from_str::<Index<'_>>(index).ok()?.entries;
    let text_of = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let entry = |entry: &Value| Entry {
        version: text_of(&entry["version"]),
        digest: text_of(&entry["digest"]),
        urls: items(&entry["urls"]).map(text_of).collect(),
    };
    let entries = charts.remove(name).map(|raw| {
        let list: Value = serde_json::from_str(raw.get()).unwrap_or_default();
        items(&list).map(entry).collect()
    });
    let others = charts.into_keys().collect();
    Some(Found { entries, others })
}

fn in_yaml(index: &str, name: &str) -> Result<Found> {
    let mut reader = Reader {
        parser: Parser::new_from_str(index),
        anchors: HashMap::new(),
        aliased_bytes: 0,
    };
    let mut found = None;
    let root = reader.next()?;
    reader.fields(root, |reader, key, value| {
        if key != "entries" {
            return reader.skip(value);
        }
        let found: &mut Found = found.get_or_insert_default();
        reader.fields(value, |reader, chart, versions| {
            if chart != name {
                found.others.push(chart);
                return reader.skip(versions);
            }
            let entries = found.entries.get_or_insert_default();
            reader.items(versions, |reader, entry| {
                entries.push(reader.entry(entry)?);
                Ok(())
            })
        })
    })?;
    found.context("it has no `entries`")
}

/// Walks through YAML. Each method is given the first event of a node, and reads to the end of that node. A node of
/// another type than the method expects counts as empty, as does an alias of a list or a map.
struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    /// The scalars that have anchors.
    anchors: HashMap<usize, String>,
    aliased_bytes: usize,
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>> {
        loop {
            match self.parser.next().transpose()? {
                None | Some((Event::StreamEnd, _)) => bail!("it is empty"),
                Some((Event::StreamStart | Event::DocumentStart(..) | Event::Comment(..), _)) => {}
                Some((event, _)) => {
                    if let (Event::Scalar(text, ..), Some(anchor)) = (&event, event.anchor_id()) {
                        self.anchors.insert(anchor, text.to_string());
                    }
                    return Ok(event);
                }
            }
        }
    }

    fn skip(&mut self, mut event: Event<'a>) -> Result<()> {
        let mut depth = 0_usize;
        loop {
            match event {
                Event::MappingStart(..) | Event::SequenceStart(..) => depth += 1,
                Event::MappingEnd | Event::SequenceEnd => depth = depth.saturating_sub(1),
                _ => {}
            }
            if depth == 0 {
                return Ok(());
            }
            event = self.next()?;
        }
    }

    /// A scalar as it is written, so that the version 1.10 does not become the number 1.1.
    fn text(&mut self, event: Event<'a>) -> Result<String> {
        match event {
            Event::Scalar(text, ScalarStyle::Plain, ..) if matches!(&*text, "null" | "~") => {
                Ok(String::new())
            }
            Event::Scalar(text, ..) => Ok(text.into_owned()),
            Event::Alias(anchor) => {
                let text = self.anchors.get(&anchor).cloned().unwrap_or_default();
                self.aliased_bytes += text.len();
                ensure!(
                    self.aliased_bytes <= MOST_ALIASED_BYTES,
                    "its aliases expand to more than 16 MiB"
                );
                Ok(text)
            }
            other => self.skip(other).map(|()| String::new()),
        }
    }

    fn fields(
        &mut self,
        event: Event<'a>,
        mut each: impl FnMut(&mut Self, String, Event<'a>) -> Result<()>,
    ) -> Result<()> {
        if !matches!(event, Event::MappingStart(..)) {
            return self.skip(event);
        }
        loop {
            let key = match self.next()? {
                Event::MappingEnd => return Ok(()),
                key => self.text(key)?,
            };
            let value = self.next()?;
            each(self, key, value)?;
        }
    }

    fn items(
        &mut self,
        event: Event<'a>,
        mut each: impl FnMut(&mut Self, Event<'a>) -> Result<()>,
    ) -> Result<()> {
        if !matches!(event, Event::SequenceStart(..)) {
            return self.skip(event);
        }
        loop {
            match self.next()? {
                Event::SequenceEnd => return Ok(()),
                item => each(self, item)?,
            }
        }
    }

    fn entry(&mut self, event: Event<'a>) -> Result<Entry> {
        let mut entry = Entry::default();
        self.fields(event, |reader, key, value| match key.as_str() {
            "version" => reader.text(value).map(|text| entry.version = text),
            "digest" => reader.text(value).map(|text| entry.digest = text),
            "urls" => reader.items(value, |reader, url| {
                reader.text(url).map(|url| entry.urls.push(url))
            }),
            _ => reader.skip(value),
        })?;
        Ok(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_charts_own_fields_are_read_in_yaml_and_in_json() {
        let yaml = "# An index.
apiVersion: v1
entries:
  other:
  - {version: 9.0.0, digest: &shared ab}
  web:
  - dependencies: [{name: web, version: 8.0.0}]
    version: 1.10
    digest: *shared
    urls: [web.tgz]
  - null
";
        let json = r#"{"entries": {"other": [], "web": [{"version": "1.10", "digest": "ab", "urls": ["web.tgz"]}, null]}}"#;
        for index in [yaml, json] {
            let entry = Entry {
                version: "1.10".into(),
                digest: "ab".into(),
                urls: vec!["web.tgz".into()],
            };
            let found = entries(index.as_bytes(), "web").unwrap();
            assert_eq!(found, [entry, Entry::default()]);
            let error = entries(index.as_bytes(), "we").unwrap_err().to_string();
            assert!(error.ends_with("it has web, other"), "{error}");
        }
    }

    #[test]
    fn what_is_no_index_is_refused() {
        for index in [
            &b""[..],
            b"<html>Sign in</html>",
            b"entries: {web: [",
            b"\xff",
        ] {
            assert_eq!(entries(index, "web").unwrap_err().to_string(), NO_INDEX);
        }
    }
}
