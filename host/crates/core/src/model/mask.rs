//! Hides the values of Secrets that a call read or wrote. It stops accidents, not a plugin that
//! encodes them.
//!
//! A Secret often holds a user's or a host's name beside its password. Those are left alone, since a
//! plugin may keep such a name in its status and read it back.

use std::{cmp::Reverse, collections::BTreeSet};

use base64::prelude::*;
use serde_json::Value;

/// Shorter values, such as `true` or `5432`, turn up in too much innocent text.
const SHORTEST: usize = 6;
/// A longer run of letters is more likely a passphrase than a word.
const LONGEST_WORD: usize = 12;
const MASKED: &str = "***";
/// A key that has one of these in it holds a credential, unless it ends like a key for a name.
const CREDENTIAL_PARTS: [&str; 11] = [
    "auth", "cert", "cred", "key", "pass", "pin", "private", "pw", "secret", "token", "value",
];
const NAME_ENDINGS: [&str; 20] = [
    "bucket",
    "cluster",
    "database",
    "domain",
    "driver",
    "environment",
    "host",
    "mode",
    "name",
    "namespace",
    "provider",
    "region",
    "role",
    "schema",
    "scheme",
    "server",
    "service",
    "type",
    "user",
    "zone",
];

#[derive(Clone, Default)]
pub struct Mask {
    /// Longest first, so that none is left in part by masking another.
    secrets: BTreeSet<(Reverse<usize>, String)>,
    /// The names of objects, which anyone who can list those can see.
    public_names: BTreeSet<String>,
}

impl Mask {
    /// Learns the values of `object` if it is a Secret.
    pub fn learn(&mut self, object: &Value) {
        if object["kind"] != "Secret" || object["apiVersion"] != "v1" {
            return;
        }
        let entries = |field: &str| {
            object[field]
                .as_object()
                .into_iter()
                .flatten()
                .filter_map(|(key, value)| Some((key, value.as_str()?)))
        };
        for (key, encoded) in entries("data") {
            // A plugin may have forgotten to encode it.
            let plain = BASE64_STANDARD
                .decode(encoded)
                .unwrap_or_else(|_| encoded.into());
            self.add(key, &plain);
        }
        for (key, plain) in entries("stringData") {
            self.add(key, plain.as_bytes());
        }
    }

    /// Keeps an object's name whole even if a secret is part of it, as with the password `postgres`.
    pub fn spare(&mut self, name: &str) {
        if self.secrets.iter().any(|(_, secret)| name.contains(secret)) {
            self.public_names.insert(name.to_owned());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    pub fn extend(&mut self, other: Self) {
        self.secrets.extend(other.secrets);
        self.public_names.extend(other.public_names);
    }

    fn add(&mut self, key: &str, plain: &[u8]) {
        let text = str::from_utf8(plain).ok();
        if plain.len() < SHORTEST || text.is_some_and(|text| is_ordinary(key, text.trim())) {
            return;
        }
        let mut forms = vec![BASE64_STANDARD.encode(plain)];
        if let Some(text) = text {
            let quoted = Value::from(text).to_string();
            forms.extend([text.to_owned(), quoted[1..quoted.len() - 1].to_owned()]);
            // Output is logged a line at a time.
            forms.extend(
                text.lines()
                    .map(str::trim)
                    .filter(|line| !is_ordinary(key, line))
                    .map(str::to_owned),
            );
        }
        let long_enough = forms.into_iter().filter(|form| form.len() >= SHORTEST);
        self.secrets
            .extend(long_enough.map(|form| (Reverse(form.len()), form)));
    }

    /// Returns whether it hid anything.
    pub fn text(&self, text: &mut String) -> bool {
        let mut has_hidden = false;
        for (_, secret) in &self.secrets {
            if !text.contains(secret) {
                continue;
            }
            let masked = if self.public_names.iter().any(|name| name.contains(secret)) {
                self.mask_outside_names(text, secret)
            } else {
                text.replace(secret, MASKED)
            };
            has_hidden |= masked != *text;
            *text = masked;
        }
        has_hidden
    }

    /// For a secret that is part of an object's name: hides it only where it is a word by itself.
    fn mask_outside_names(&self, text: &str, secret: &str) -> String {
        if self.public_names.contains(secret) {
            return text.to_owned();
        }
        let continues_name =
            |character: char| character.is_ascii_alphanumeric() || character == '-';
        let mut masked = String::new();
        let mut copied = 0;
        for (start, _) in text.match_indices(secret) {
            let end = start + secret.len();
            if !text[..start].ends_with(continues_name) && !text[end..].starts_with(continues_name)
            {
                masked.push_str(&text[copied..start]);
                masked.push_str(MASKED);
                copied = end;
            }
        }
        masked + &text[copied..]
    }

    /// Returns whether it hid anything.
    pub fn value(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items
                .iter_mut()
                .fold(false, |has_hidden, item| self.value(item) | has_hidden),
            Value::Object(map) => map
                .values_mut()
                .fold(false, |has_hidden, item| self.value(item) | has_hidden),
            _ => false,
        }
    }
}

/// Whether this value of a Secret's key is a name or an ordinary word.
fn is_ordinary(key: &str, value: &str) -> bool {
    let key = key.to_ascii_lowercase();
    let is_surely_credential = ["pass", "secret", "token"]
        .iter()
        .any(|part| key.contains(part));
    let is_in_name = |character: char| {
        character.is_ascii_lowercase() || character.is_ascii_digit() || "-_.".contains(character)
    };
    if !is_surely_credential
        && NAME_ENDINGS.iter().any(|ending| key.ends_with(ending))
        && value.chars().all(is_in_name)
    {
        return true;
    }
    let mut letters = value.chars();
    let is_word = letters
        .next()
        .is_some_and(|first| first.is_ascii_alphabetic())
        && letters.all(|letter| letter.is_ascii_lowercase())
        && value.len() <= LONGEST_WORD;
    is_word && !CREDENTIAL_PARTS.iter().any(|part| key.contains(part))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn mask_of(entries: Value) -> Mask {
        let mut mask = Mask::default();
        mask.learn(&json!({"apiVersion": "v1", "kind": "Secret", "stringData": entries}));
        mask
    }

    #[test]
    fn plain_encoded_and_quoted_values_are_masked_and_short_ones_are_not() {
        let mut mask = Mask::default();
        mask.learn(&json!({"apiVersion": "v1", "kind": "Secret",
            "data": {"a": "aHVudGVyMjI="}, "stringData": {"b": "say \"hi\"\n", "port": "5432"}}));
        let mut status = json!({"urls": ["db://u:hunter22@h:5432"], "raw": "aHVudGVyMjI=", "json": r#"say \"hi\"\n"#});
        mask.value(&mut status);
        assert_eq!(
            status,
            json!({"urls": ["db://u:***@h:5432"], "raw": "***", "json": "***"})
        );
    }

    #[test]
    fn names_and_words_survive_unless_their_key_makes_them_a_credential() {
        let mask = mask_of(json!({
            "username": "postgres", "DB_HOST": "db-1.shop.svc", "stage": "Running", "notes": "enabled\nx9!kLm2#",
            "password": "letmein", "server": "user:hunter22@db",
        }));
        let mut status = json!([
            "postgres-1",
            "db-1.shop.svc",
            "Running",
            "enabled",
            "x9!kLm2#",
            "letmein",
            "user:hunter22@db"
        ]);
        assert!(mask.value(&mut status));
        assert_eq!(
            status,
            json!([
                "postgres-1",
                "db-1.shop.svc",
                "Running",
                "enabled",
                "***",
                "***",
                "***"
            ])
        );
    }

    #[test]
    fn a_key_that_ends_like_a_name_does_not_make_a_password_one() {
        let mask = mask_of(json!({"superuser": "Xk29fQ7pLm", "password-of-user": "hunter22"}));
        let mut status = json!(["Xk29fQ7pLm", "hunter22"]);
        mask.value(&mut status);
        assert_eq!(status, json!(["***", "***"]));
    }

    #[test]
    fn a_password_that_is_part_of_a_name_is_masked_only_where_it_stands_alone() {
        let mut mask = mask_of(json!({"password": "postgres"}));
        mask.spare("postgres-0");
        let mut status = json!(["postgres-1", "db://u:postgres@postgres-0"]);
        mask.value(&mut status);
        assert_eq!(status, json!(["postgres-1", "db://u:***@postgres-0"]));
    }
}
