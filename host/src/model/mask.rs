//! Hides the values of Secrets that a call read or wrote. It stops accidents, not a plugin that
//! encodes them.

use std::{cmp::Reverse, collections::BTreeSet};

use base64::prelude::*;
use serde_json::Value;

/// Shorter values, such as `true` or `5432`, turn up in too much innocent text.
const SHORTEST: usize = 6;
const MASKED: &str = "***";

/// The values are ordered longest first, so that none is left in part by masking another.
#[derive(Clone, Default)]
pub struct Mask(BTreeSet<(Reverse<usize>, String)>);

impl Mask {
    /// Learns the values of `object` if it is a Secret.
    pub fn learn(&mut self, object: &Value) {
        if object["kind"] != "Secret" || object["apiVersion"] != "v1" {
            return;
        }
        let values =
            |field: &str| object[field].as_object().into_iter().flatten().filter_map(|(_, v)| v.as_str());
        for encoded in values("data") {
            // A plugin may have forgotten to encode it.
            let plain = BASE64_STANDARD.decode(encoded).unwrap_or_else(|_| encoded.into());
            self.add(&plain);
        }
        values("stringData").for_each(|plain| self.add(plain.as_bytes()));
    }

    pub fn extend(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    fn add(&mut self, plain: &[u8]) {
        if plain.len() < SHORTEST {
            return;
        }
        let mut forms = vec![BASE64_STANDARD.encode(plain)];
        if let Ok(text) = str::from_utf8(plain) {
            let quoted = Value::from(text).to_string();
            forms.extend([text.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
            // Output is logged a line at a time.
            forms.extend(text.lines().map(|line| line.trim().to_owned()));
        }
        self.0.extend(
            forms.into_iter().filter(|form| form.len() >= SHORTEST).map(|form| (Reverse(form.len()), form)),
        );
    }

    pub fn text(&self, text: &mut String) {
        for (_, secret) in &self.0 {
            if text.contains(secret) {
                *text = text.replace(secret, MASKED);
            }
        }
    }

    pub fn value(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.value(item)),
            Value::Object(map) => map.values_mut().for_each(|item| self.value(item)),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn plain_encoded_and_quoted_values_are_masked_and_short_ones_are_not() {
        let mut mask = Mask::default();
        mask.learn(&json!({"apiVersion": "v1", "kind": "Secret",
            "data": {"a": "aHVudGVyMjI="}, "stringData": {"b": "say \"hi\"\n", "port": "5432"}}));
        let mut status =
            json!({"urls": ["db://u:hunter22@h:5432"], "raw": "aHVudGVyMjI=", "json": r#"say \"hi\"\n"#});
        mask.value(&mut status);
        assert_eq!(status, json!({"urls": ["db://u:***@h:5432"], "raw": "***", "json": "***"}));
    }
}
