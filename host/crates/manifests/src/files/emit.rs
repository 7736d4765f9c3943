//! Writes YAML that means the same under YAML 1.1, as kubectl has it, and under 1.2.

use std::fmt::Write;

use serde_json::Value;

use super::scalar;

/// YAML limits the length of a `key:`, so longer keys are written in the explicit `? key` form.
const LONGEST_SIMPLE_KEY: usize = 1000;

pub fn documents_to_yaml(values: &[Value]) -> String {
    values.iter().map(to_yaml).collect::<Vec<_>>().join("---\n")
}

pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    node(value, 0, &mut out);
    out
}

/// Appends `value`, continuing the current line of `out`, and ends with a newline.
fn node(value: &Value, indent: usize, out: &mut String) {
    let margin = |index: usize, out: &mut String| {
        out.push_str(&" ".repeat(if index == 0 { 0 } else { indent }))
    };
    match value {
        Value::Object(map) if !map.is_empty() => {
            for (index, (key, value)) in map.iter().enumerate() {
                margin(index, out);
                match string(key) {
                    key if key.len() > LONGEST_SIMPLE_KEY => {
                        _ = write!(out, "? {key}\n{:indent$}:", "")
                    }
                    key => _ = write!(out, "{key}:"),
                }
                let below = if value.is_array() { indent } else { indent + 2 };
                let has_entries = match value {
                    Value::Array(items) => !items.is_empty(),
                    Value::Object(map) => !map.is_empty(),
                    _ => false,
                };
                if has_entries {
                    _ = write!(out, "\n{:below$}", "");
                } else {
                    out.push(' ');
                }
                node(value, below, out);
            }
        }
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                margin(index, out);
                out.push_str("- ");
                node(item, indent + 2, out);
            }
        }
        Value::String(text) if indent > 0 && fits_a_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                let width = if line.is_empty() { 0 } else { indent };
                _ = writeln!(out, "{:width$}{line}", "");
            }
        }
        Value::String(text) => _ = writeln!(out, "{}", string(text)),
        other => _ = writeln!(out, "{other}"),
    }
}

fn is_unprintable(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_a_block(text: &str) -> bool {
    text.trim_end().contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text
            .split('\n')
            .all(|line| !line.ends_with(' ') && !line.contains(is_unprintable))
}

fn string(text: &str) -> String {
    // kubectl reads dates and base-60 numbers such as `12:30` as strings, but other YAML readers do
    // not, so they are quoted.
    let looks_numeric = text.starts_with(|c: char| c.is_ascii_digit())
        && (text.contains(':') || text.split('-').count() > 2);
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric() || "/_".contains(c))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(is_unprintable)
        && !looks_numeric
        && scalar::resolve(text).is_ok_and(|value| value.is_string());
    if is_plain {
        return text.into();
    }
    let escape = |c: char| {
        if is_unprintable(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.into()
        }
    };
    Value::from(text).to_string().chars().map(escape).collect()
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
                "[-a0-9 :#\n.e_'\"\\\\\t\r\u{85}é<|]{0,8}",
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
            prop_assert_eq!(&super::super::parse::parse(&to_yaml(&value)).unwrap()[0].0, &value);
        }
    }
}
