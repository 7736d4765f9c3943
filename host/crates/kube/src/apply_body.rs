//! Encodes the body of a server-side apply.
//!
//! The API server parses the body as YAML, which accepts nearly all JSON with the same meaning.
//! This encoder handles the exceptions: characters that YAML refuses or treats as line breaks, and
//! keys of more than 1,024 characters.

use std::fmt::Write;

use serde_json::Value;

/// The longest key that is written plainly, in bytes with its quotes and escapes. A longer key is
/// written in YAML's explicit form, `? key`.
const LONGEST_SIMPLE_KEY: usize = 1000;

pub(super) fn encode(manifest: &Value) -> String {
    let mut body = String::new();
    write_value(manifest, &mut body);
    body
}

fn write_value(value: &Value, body: &mut String) {
    match value {
        Value::Object(fields) => {
            body.push('{');
            for (index, (key, value)) in fields.iter().enumerate() {
                if index > 0 {
                    body.push(',');
                }
                let start = body.len();
                write_string(key, body);
                if body.len() - start > LONGEST_SIMPLE_KEY {
                    body.insert_str(start, "? ");
                }
                body.push(':');
                write_value(value, body);
            }
            body.push('}');
        }
        Value::Array(items) => {
            body.push('[');
            for (index, item) in items.iter().enumerate() {
                if index > 0 {
                    body.push(',');
                }
                write_value(item, body);
            }
            body.push(']');
        }
        Value::String(text) => write_string(text, body),
        scalar => _ = write!(body, "{scalar}"),
    }
}

fn write_string(text: &str, body: &mut String) {
    body.push('"');
    for character in text.chars() {
        match character {
            '"' => body.push_str("\\\""),
            '\\' => body.push_str("\\\\"),
            '\n' => body.push_str("\\n"),
            '\0'..='\u{1f}'
            | '\u{7f}'..='\u{9f}'
            | '\u{2028}'
            | '\u{2029}'
            | '\u{feff}'
            | '\u{fffe}'
            | '\u{ffff}' => {
                _ = write!(body, "\\u{:04x}", u32::from(character));
            }
            _ => body.push(character),
        }
    }
    body.push('"');
}
