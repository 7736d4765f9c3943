//! Parses YAML or JSON text into JSON values, and records the line of each field for errors.

use std::collections::{HashMap, HashSet};

use base64::prelude::*;
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, StrInput};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::scalar;

const MAX_DEPTH: usize = 100;
/// The most bytes that anchors and aliases may add to a file when they are expanded.
const MAX_EXPANSION_BYTES: usize = 16 << 20;
/// The bytes counted for each node, on top of its text.
const NODE_BYTES: usize = 32;
/// Parsed values take many times the memory of their text, so the limit on file size is not enough.
const MAX_COLLECTION_LENGTH: usize = 200_000;
const MAX_VALUES: usize = 4_000_000;

/// A parse error: its line number and its message.
type Fault = (usize, String);
type Node = (Value, Lines);

/// The line on which a value starts, and the same for each of its fields or items.
#[derive(Clone, Default)]
pub struct Lines {
    line: usize,
    fields: Vec<(String, Lines)>,
}

impl Lines {
    /// Returns the line of the field at `path`, or of its nearest ancestor if that field is missing.
    pub fn find(&self, path: &[impl AsRef<str>]) -> usize {
        let field = path.first().and_then(|name| {
            self.fields
                .iter()
                .rfind(|(known, _)| known == name.as_ref())
        });
        field.map_or(self.line, |(_, lines)| lines.find(&path[1..]))
    }

    /// Takes out the lines of the field with this name, or of the item with this index.
    pub fn take(&mut self, name: &str) -> Self {
        let at = name.parse().ok().filter(|index| *index < self.fields.len());
        let at = at.or_else(|| self.fields.iter().rposition(|(known, _)| known == name));
        at.map(|at| std::mem::take(&mut self.fields[at].1))
            .unwrap_or_default()
    }
}

pub fn parse(text: &str) -> Result<Vec<Node>, Fault> {
    let text = text.trim_start_matches('\u{feff}');
    let mut nodes = Vec::new();
    let mut first_line = 0;
    let mut values = 0;
    for piece in json_values(text).unwrap_or_else(|| vec![text]) {
        let parser = Parser::new_from_str(piece);
        let mut reader = NodeReader {
            parser,
            text: piece,
            first_line,
            anchors: HashMap::new(),
            size: 0,
            expanded: 0,
            values,
        };
        loop {
            match reader.next()? {
                (Event::StreamEnd, _) => break,
                (event, line) if event.is_node() => nodes.push(reader.node(event, line, 0)?),
                _ => {}
            }
        }
        values = reader.values;
        first_line += piece.matches('\n').count();
    }
    Ok(nodes)
}

/// Splits a stream of JSON values with no separators, as `jq` prints them. Returns `None` if the
/// text is not such a stream.
fn json_values(text: &str) -> Option<Vec<&str>> {
    if !text.trim_start().starts_with('{') {
        return None;
    }

    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut pieces = Vec::new();
    let mut start = 0;
    while let Some(value) = stream.next() {
        value.ok()?;
        let end = stream.byte_offset();
        pieces.push(&text[start..end]);
        start = end;
    }
    Some(pieces)
}

struct NodeReader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    text: &'a str,
    /// The number of lines in the file before `text`.
    first_line: usize,
    /// Each anchored node by its anchor ID, with its size in bytes and its nesting height.
    anchors: HashMap<usize, (Node, usize, usize)>,
    /// The bytes of all the nodes read so far, with aliases expanded.
    size: usize,
    /// The bytes that anchors and aliases have copied so far.
    expanded: usize,
    /// The number of values read from the file so far.
    values: usize,
}

impl<'a> NodeReader<'a> {
    fn next(&mut self) -> Result<(Event<'a>, usize), Fault> {
        loop {
            return match self.parser.next_event() {
                None => Ok((Event::StreamEnd, 0)),
                Some(Ok((Event::Comment(..), _))) => continue,
                Some(Ok((event, span))) => Ok((event, self.first_line + span.start.line())),
                Some(Err(error)) if matches!(error.kind(), ErrorKind::RecursionLimitExceeded) => {
                    Err(too_deep(self.first_line + error.marker().line()))
                }
                Some(Err(error)) => Err(self.syntax_error(error.marker().line(), error.info())),
            };
        }
    }

    /// Turns an error from the parser into a fault, with a clearer message for a tab indent.
    fn syntax_error(&self, line: usize, cause: String) -> Fault {
        // The parser reports an error inside a scalar at the scalar's first line, so a tab that it
        // complains of may be on a later line.
        let lines_to_search = if cause.contains("tab") { usize::MAX } else { 1 };
        let tab_indented = self
            .text
            .lines()
            .zip(1..)
            .skip(line.saturating_sub(1))
            .take(lines_to_search)
            .find(|(text, _)| text.trim_start_matches(' ').starts_with('\t'));
        match tab_indented {
            Some((_, line)) => (
                self.first_line + line,
                "this line is indented with a tab; YAML needs spaces".into(),
            ),
            None => (self.first_line + line, cause),
        }
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, Fault> {
        if depth > MAX_DEPTH {
            return Err(too_deep(line));
        }
        self.values += 1;
        if self.values > MAX_VALUES {
            return Err((
                line,
                "it has more than 4,000,000 values, the limit for a file".into(),
            ));
        }

        let anchor = event.anchor_id();
        let before = self.size;
        let mut lines = Lines {
            line,
            fields: Vec::new(),
        };
        self.size += NODE_BYTES;
        let value = match event {
            Event::Alias(id) => {
                let (_, size, height) = *self
                    .anchors
                    .get(&id)
                    .ok_or((line, "this alias is inside its own anchor".into()))?;
                self.size += size;
                self.count_expansion(size, line)?;
                return if depth + height > MAX_DEPTH {
                    Err(too_deep(line))
                } else {
                    Ok(self.anchors[&id].0.clone())
                };
            }
            Event::Scalar(text, style, _, tag) => {
                self.size += text.len();
                let tag = tag
                    .as_ref()
                    .and_then(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
                scalar_value(&text, style, tag.as_deref()).map_err(|cause| (line, cause))?
            }
            Event::SequenceStart(..) => {
                let mut items = Vec::new();
                while let Some(((item, below), _)) = self.child(depth)? {
                    lines.fields.push((items.len().to_string(), below));
                    items.push(item);
                    check_length(items.len(), line)?;
                }
                items.into()
            }
            _ => self.mapping(&mut lines, depth)?.into(),
        };
        if let Some(id) = anchor {
            // Storing an anchor copies its value, and nested anchors copy it again, so this counts
            // towards the limit too.
            let size = self.size - before;
            self.count_expansion(size, line)?;
            let node = (value.clone(), lines.clone());
            self.anchors.insert(id, (node, size, height(&value)));
        }
        Ok((value, lines))
    }

    /// Adds `size` to the bytes that anchors and aliases have copied, and fails if that exceeds the limit.
    fn count_expansion(&mut self, size: usize, line: usize) -> Result<(), Fault> {
        self.expanded += size;
        if self.expanded > MAX_EXPANSION_BYTES {
            Err((
                line,
                "its anchors and aliases expand to more than 16 MiB".into(),
            ))
        } else {
            Ok(())
        }
    }

    /// Returns the next node of a collection and whether it is the merge key `<<`, or `None` at the
    /// end of the collection.
    fn child(&mut self, depth: usize) -> Result<Option<(Node, bool)>, Fault> {
        let (event, line) = self.next()?;
        let is_merge_key = event.scalar() == Some(("<<", ScalarStyle::Plain));
        if !event.is_node() {
            return Ok(None);
        }
        Ok(Some((self.node(event, line, depth + 1)?, is_merge_key)))
    }

    fn mapping(&mut self, lines: &mut Lines, depth: usize) -> Result<Map<String, Value>, Fault> {
        let mut map = Map::new();
        let mut written = HashSet::new();
        while let Some(((key, Lines { line, .. }), is_merge_key)) = self.child(depth)? {
            let ((value, below), _) = self.child(depth)?.unwrap_or_default();
            if is_merge_key {
                let sources = if let Value::Array(sources) = value {
                    sources
                } else {
                    vec![value]
                };
                // As in kubectl, merged keys override the keys written above the `<<`. The sources are applied
                // in reverse, so that the first one wins.
                for source in sources.into_iter().rev() {
                    let Value::Object(source) = source else {
                        return Err((line, "<< takes a map or a list of maps".into()));
                    };
                    map.extend(source);
                }
                continue;
            }
            let key = match key {
                Value::String(key) => key,
                Value::Bool(_) | Value::Number(_) => key.to_string(),
                _ => {
                    return Err((
                        line,
                        "a key must be a string; if this is a template, render it first".into(),
                    ));
                }
            };
            let is_duplicate = !written.insert(key.clone());
            if is_duplicate {
                return Err((
                    line,
                    format!(
                        "duplicate key {key:?}; it is also on line {}",
                        lines.find(&[&key])
                    ),
                ));
            }
            lines.fields.push((key.clone(), Lines { line, ..below }));
            map.insert(key, value);
            check_length(map.len(), lines.line)?;
        }
        Ok(map)
    }
}

fn too_deep(line: usize) -> Fault {
    (
        line,
        format!("it is nested more than {MAX_DEPTH} levels deep"),
    )
}

fn check_length(length: usize, line: usize) -> Result<(), Fault> {
    if length > MAX_COLLECTION_LENGTH {
        return Err((
            line,
            "this has more than 200,000 entries, the limit for a list or a map".into(),
        ));
    }
    Ok(())
}

fn scalar_value(text: &str, style: ScalarStyle, tag: Option<&str>) -> Result<Value, String> {
    match tag {
        Some("binary") => {
            let bytes = BASE64_STANDARD
                .decode(text.split_whitespace().collect::<String>())
                .map_err(|_| "this !!binary is not base64")?;
            Ok(String::from_utf8_lossy(&bytes).into())
        }
        Some("int" | "float" | "bool" | "null") => scalar::resolve(text),
        None if style == ScalarStyle::Plain => scalar::resolve(text),
        _ => Ok(text.into()),
    }
}

fn height(value: &Value) -> usize {
    let below = value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Map::values));
    below.map(|value| height(value) + 1).max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn values(text: &str) -> Value {
        parse(text)
            .unwrap()
            .into_iter()
            .map(|(value, _)| value)
            .collect()
    }

    #[test]
    fn documents_anchors_and_json_streams_are_read() {
        let text = "# note\r\n---\r\n---\r\na: &a {x: 1, z: 1}\r\nb:\r\n  <<: *a\r\n  z: '2'\r\non: !!str 1\r\n";
        assert_eq!(
            values(text),
            json!([null, {"a": {"x": 1, "z": 1}, "b": {"x": 1, "z": "2"}, "true": "1"}])
        );
        assert_eq!(
            values("\u{feff}{\n\t\"a\": \"\\ud83d\\ude00\\/\"\n}\n{\"b\":1.0}"),
            json!([{"a": "😀/"}, {"b": 1}])
        );
    }

    #[test]
    fn a_fault_has_its_line_and_its_cause() {
        let bomb = (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| {
            text + &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1)
        });
        for (text, line, cause) in [
            (
                "a: 1\nb: 2\na: 3\n",
                3,
                "duplicate key \"a\"; it is also on line 1",
            ),
            ("{\"a\": 1}\n{\"b\": 1,\n\"b\": 2}", 3, "duplicate key"),
            ("a:\n\tb: 1\n", 2, "tab"),
            ("a: &a [*a]\n", 1, "its own anchor"),
            (&("[".repeat(200) + &"]".repeat(200)), 1, "levels deep"),
            (&bomb, 16, "expand to more"),
            (&"[".repeat(100_000), 1, "levels deep"),
            (
                &format!("a: [{}]", "0,".repeat(200_001)),
                1,
                "200,000 entries",
            ),
        ] {
            let fault = parse(text).err().unwrap();
            assert!(fault.0 == line && fault.1.contains(cause), "{fault:?}");
        }
    }
}
