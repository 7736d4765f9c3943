//! Writes YAML that means the same under YAML 1.1, as kubectl has it, and under 1.2.

use oarlock_core::model::text::is_bidi_control;
use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_saphyr::{DoubleQuoted, FlowMap, FlowSeq};

/// The longest list or map, measured as JSON, that compact YAML has on one line.
const LONGEST_ON_ONE_LINE: usize = 160;

pub fn documents_to_yaml(values: &[Value]) -> String {
    values.iter().map(to_yaml).collect::<Vec<_>>().join("---\n")
}

pub fn to_yaml(value: &Value) -> String {
    write(Node(value, Style::Block))
}

/// Like [`to_yaml`], but each short list or map below the top is on one line.
pub fn to_compact_yaml(value: &Value) -> String {
    write(Node(value, Style::CompactBelow))
}

fn write(node: Node<'_>) -> String {
    // A long line is not folded, so that it can be searched for and makes a one-line diff.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    let yaml =
        serde_saphyr::to_string_with_options(&node, options).expect("YAML can hold any JSON value");

    // Bidi controls would reorder the text on a terminal, and the library does not escape them. So
    // `Text` puts a carriage return before each, which makes the library use double quotes and write
    // `\r`. Here that `\r` and the control are replaced by the control's own escape.
    let mut escaped = String::with_capacity(yaml.len());
    for character in yaml.chars() {
        if is_bidi_control(character) {
            escaped.truncate(escaped.len() - r"\r".len());
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[derive(Clone, Copy, PartialEq)]
enum Style {
    Block,
    /// On one line if it fits.
    Compact,
    /// A block whose parts are compact.
    CompactBelow,
}

/// A JSON value whose strings are written as [`Text`].
struct Node<'a>(&'a Value, Style);

impl Serialize for Node<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(value, style) = *self;
        let is_one_line = style == Style::Compact && fits_one_line(value);
        let below = match style {
            Style::Block => Style::Block,
            _ => Style::Compact,
        };
        match value {
            Value::String(text) => Text(text).serialize(serializer),
            Value::Array(_) if is_one_line => FlowSeq(value).serialize(serializer),
            Value::Object(_) if is_one_line => FlowMap(value).serialize(serializer),
            Value::Array(items) => serializer.collect_seq(items.iter().map(|it| Node(it, below))),
            Value::Object(map) => {
                serializer.collect_map(map.iter().map(|(key, it)| (Text(key), Node(it, below))))
            }
            scalar => scalar.serialize(serializer),
        }
    }
}

/// Whether the value is short, and has only such text as every parser of YAML reads alike between brackets.
fn fits_one_line(value: &Value) -> bool {
    fn is_simple(value: &Value) -> bool {
        let is_word = |text: &str| {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "-./:*".contains(c);
            text.chars().all(is_plain)
        };
        match value {
            Value::String(text) => is_word(text),
            Value::Array(items) => items.iter().all(is_simple),
            Value::Object(map) => map.iter().all(|(key, it)| is_word(key) && is_simple(it)),
            _ => true,
        }
    }
    is_simple(value) && value.to_string().len() <= LONGEST_ON_ONE_LINE
}

/// A string that is double-quoted where the library's own choice of style would be unsafe.
struct Text<'a>(&'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // kubectl refuses a block scalar whose first line starts with a tab.
        let starts_with_tab = self.0.trim_start_matches(['\n', ' ']).starts_with('\t');
        if !starts_with_tab && !self.0.contains(is_bidi_control) {
            return serializer.serialize_str(self.0);
        }

        // The library ignores `DoubleQuoted` on a key, but quotes one that has a carriage return.
        let mut marked = String::new();
        for character in self.0.chars() {
            if is_bidi_control(character) {
                marked.push('\r');
            }
            marked.push(character);
        }
        DoubleQuoted(marked).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{
        prelude::*,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn values() -> impl Strategy<Value = Value> {
        let text = || {
            prop_oneof![
                "[-a0-9 :#\n.e_'\"\\\\\t\r\u{85}\u{202e}é<|]{0,8}",
                "[-a0./:*]{0,4}",
                "yes|on|0644|1e3|null|~|<<|---|a\n b\n|a\n\nb"
            ]
        };
        let leaf = prop_oneof![
            text().prop_map(Value::from),
            any::<i64>().prop_map(Value::from),
            Just(Value::Null),
            Just(0.25.into())
        ];
        leaf.prop_recursive(4, 32, 4, move |inner| {
            let map = prop::collection::btree_map(text(), inner.clone(), 0..4)
                .prop_map(|map| map.into_iter().collect());
            prop_oneof![
                prop::collection::vec(inner, 0..4).prop_map(Value::from),
                map
            ]
        })
    }

    proptest! {
        #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn what_is_written_reads_back_unchanged(value in values()) {
            let value = serde_json::json!({"a": value, "k".repeat(1100): [1]});
            for yaml in [to_yaml(&value), to_compact_yaml(&value)] {
                prop_assert!(!yaml.contains(is_bidi_control));
                prop_assert_eq!(&super::super::parse::parse(&yaml).unwrap()[0].0, &value, "{}", yaml);
            }
        }
    }
}
