//! Hides the values of the Secrets that a plugin call read or wrote. This prevents accidental
//! leaks. It does not stop a plugin that encodes a value on purpose.
//!
//! A Secret often holds a user name or a host name beside its password. Those are not hidden,
//! because a plugin may store such a name in its status and read it back.

mod document;
mod setting;
mod spellings;

use std::{cmp::Reverse, collections::BTreeSet};

use base64::prelude::*;
use serde_json::Value;
pub use setting::Setting;

/// Shorter values, such as `true` or `5432`, are not hidden, because they occur in unrelated text.
const SHORTEST_SECRET: usize = 6;
const MASKED: &str = "***";

/// A set of secret values, and the means to replace them with `***`.
#[derive(Clone, Default)]
pub struct Mask {
    /// Sorted longest first. If one secret contains another, masking the shorter one first would
    /// leave part of the longer one visible.
    secrets: BTreeSet<(Reverse<usize>, String)>,
    /// Object names that contain a secret. They are not hidden, because anyone who can list the
    /// objects can see them.
    public_names: BTreeSet<String>,
}

impl Mask {
    /// Learns the values of `object` if it is a Secret.
    pub fn learn(&mut self, object: &Value) {
        if object["kind"] != "Secret" || object["apiVersion"] != "v1" {
            return;
        }
        for (field, is_encoded) in [("data", true), ("stringData", false)] {
            match &object[field] {
                Value::Object(entries) => entries
                    .iter()
                    .for_each(|(key, value)| self.add_leaves(key, value, is_encoded)),
                other => self.add_leaves(field, other, is_encoded),
            }
        }
    }

    /// Like [`Self::learn`], for a Secret that a plugin has read and so may have taken apart. It also learns the leaves
    /// of each value that is a YAML or JSON document, and what a quoted value has within its quotes.
    pub fn learn_with_leaves(&mut self, object: &Value) {
        if object["kind"] != "Secret" || object["apiVersion"] != "v1" {
            return;
        }
        for (field, is_encoded) in [("data", true), ("stringData", false)] {
            for (key, value) in object[field].as_object().into_iter().flatten() {
                let text = value.as_str().and_then(|text| match is_encoded {
                    true => String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok(),
                    false => Some(text.to_owned()),
                });
                match text {
                    Some(text) => self.add_with_leaves(key, &text),
                    None => self.add_leaves(key, value, is_encoded),
                }
            }
        }
    }

    fn add_with_leaves(&mut self, key: &str, text: &str) {
        let whole = Setting::of_key(key);
        let is_multi_line = text.trim().contains('\n');
        self.add_unless(text.as_bytes(), |part| {
            whole.is_ordinary(part) || (is_multi_line && is_bare_key(part))
        });
        self.add_fragments(text);
        for (setting, leaf) in document::leaves(Setting::of_document(key), text) {
            self.add_unless(leaf.as_bytes(), |part| setting.is_harmless(part));
            self.add_fragments(&leaf);
        }
    }

    /// Adds the parts of a learned value that a parser's error may quote by themselves.
    fn add_fragments(&mut self, value: &str) {
        if self
            .secrets
            .contains(&(Reverse(value.len()), value.to_owned()))
        {
            for fragment in spellings::fragments(value) {
                self.add_unless(fragment.as_bytes(), |_| false);
            }
        }
    }

    /// Adds the value under a Secret's key. It should be a string, but a plugin may have put anything there.
    fn add_leaves(&mut self, key: &str, value: &Value, is_encoded: bool) {
        match value {
            Value::String(text) if is_encoded => {
                // The API server allows line breaks in base64.
                let decoded = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
                if let Ok(plain) = &decoded {
                    self.add(key, plain);
                }
                // If it is not base64, the plugin may have forgotten to encode it.
                if decoded.is_err() || text.contains('\n') {
                    self.add(key, text.as_bytes());
                }
            }
            Value::String(text) => self.add(key, text.as_bytes()),
            Value::Number(number) => self.add(key, number.to_string().as_bytes()),
            Value::Array(items) => items
                .iter()
                .for_each(|item| self.add_leaves(key, item, false)),
            Value::Object(fields) => fields
                .iter()
                .for_each(|(name, value)| self.add_leaves(&format!("{key}.{name}"), value, false)),
            Value::Null | Value::Bool(_) => {}
        }
    }

    /// Learns a value that is known to be a credential, though it is in no Secret.
    pub fn learn_credential(&mut self, plain: &str) {
        self.add("password", plain.as_bytes());
    }

    /// Learns the credentials in the body of a request or a reply: the values of the settings whose names say that they
    /// are a password, a secret or a token.
    pub fn learn_credentials_in(&mut self, body: &[u8]) {
        let text = String::from_utf8_lossy(body);
        // Most bodies have none, and a search is much quicker than a parse.
        if Setting::of_key(&text).is_surely_credential() {
            for (setting, leaf) in document::leaves(Setting::default(), &text) {
                if setting.is_surely_credential() {
                    self.add_unless(leaf.as_bytes(), |part| setting.is_harmless(part));
                }
            }
        }
    }

    /// Exempts an object's name from masking even if it contains a secret, as `postgres-0` contains
    /// the password `postgres`. Call it after the secrets have been learned.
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
        let setting = Setting::of_key(key);
        self.add_unless(plain, |part| setting.is_ordinary(part));
    }

    /// Adds a value in each form in which it may appear: base64, each of its [`spellings`], and
    /// line by line. The value, or a line of it, is left out if it `is_spared`.
    fn add_unless(&mut self, plain: &[u8], is_spared: impl Fn(&str) -> bool) {
        let text = str::from_utf8(plain).ok();
        if plain.len() < SHORTEST_SECRET || text.is_some_and(|text| is_spared(text.trim())) {
            return;
        }

        let mut forms = vec![BASE64_STANDARD.encode(plain)];
        forms.extend(spellings::within_base64(plain));
        if let Some(text) = text {
            forms.extend(spellings::of(text));
            // A plugin's output is logged one line at a time, so each line must match by itself.
            for line in text.lines().map(str::trim) {
                if !is_spared(line) {
                    forms.push(line.to_owned());
                }
            }
        }

        let long_enough = forms
            .into_iter()
            .filter(|form| form.len() >= SHORTEST_SECRET);
        self.secrets
            .extend(long_enough.map(|form| (Reverse(form.len()), form)));
    }

    /// Whether all of `text` is one secret.
    pub fn is_secret(&self, text: &str) -> bool {
        let mut masked = text.to_owned();
        self.text(&mut masked) && masked == MASKED
    }

    /// Masks the secrets in `text`. Returns whether it changed anything.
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

    /// Masks a secret that is also part of an object's name, only where it stands as a word by
    /// itself. A secret that is a whole name is not masked at all.
    fn mask_outside_names(&self, text: &str, secret: &str) -> String {
        if self.public_names.contains(secret) {
            return text.to_owned();
        }
        let continues_name =
            |character: char| character.is_ascii_alphanumeric() || character == '-';
        let mut masked = String::new();
        let mut copied_up_to = 0;
        for (start, _) in text.match_indices(secret) {
            let end = start + secret.len();
            if !text[..start].ends_with(continues_name) && !text[end..].starts_with(continues_name)
            {
                masked.push_str(&text[copied_up_to..start]);
                masked.push_str(MASKED);
                copied_up_to = end;
            }
        }
        masked + &text[copied_up_to..]
    }

    /// Masks the secrets in every string value of a JSON document. Returns whether it changed
    /// anything.
    pub fn value(&self, value: &mut Value) -> bool {
        let mut has_hidden = false;
        match value {
            Value::String(text) => has_hidden = self.text(text),
            Value::Array(items) => {
                for item in items {
                    has_hidden |= self.value(item);
                }
            }
            Value::Object(map) => {
                for item in map.values_mut() {
                    has_hidden |= self.value(item);
                }
            }
            _ => {}
        }
        has_hidden
    }
}

/// Whether a line of a YAML document is only a key, such as `image:`, which occurs in unrelated text too.
fn is_bare_key(line: &str) -> bool {
    let key = line.strip_suffix(':');
    key.is_some_and(|key| key.chars().all(|it| it.is_ascii_alphabetic()))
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

    fn mask_of_read(key: &str, text: &str) -> Mask {
        let mut mask = Mask::default();
        let data = json!({key: BASE64_STANDARD.encode(text)});
        mask.learn_with_leaves(&json!({"apiVersion": "v1", "kind": "Secret", "data": data}));
        mask
    }

    #[test]
    fn a_leaf_is_masked_however_its_document_spells_it() {
        for (document, leaf) in [
            ("db:\n  password: sesame # old\n", "sesame"),
            ("{db: {passwords: [first-one, sesame]}}", "sesame"),
            (r#"{"db":{"dsn":"a\u0026b \"c\" d"}}"#, r#"a&b "c" d"#),
            ("a: 'it''s mine'", "it's mine"),
            ("a: >\n  folded 1\n  line 2\nb: 1", "folded 1 line 2"),
            ("a: \"broken 1\n  line 2\"", "broken 1 line 2"),
            ("a: |\n  {\"token\": \"sesame\"}\n", "sesame"),
            ("a: 1\n---\npin: 918273645", "918273645"),
            ("greeting: &a sesame\npassword: *a", "sesame"),
            ("env: [{name: A, value: sesame}]", "sesame"),
            ("apiKeys: {ann: sesame}", "sesame"),
            ("passwords: {registry: hunter22}", "hunter22"),
            ("credentials: {database: hunter22}", "hunter22"),
            ("apiKeys: {payment-service: 9f86d081}", "9f86d081"),
            ("passwords: {prod: {registry: Xk29fQ7pLm}}", "Xk29fQ7pLm"),
            ("password: 1.2.3.4", "1.2.3.4"),
            ("repository: ann:hunter22@db", "ann:hunter22@db"),
            ("a: [\nb: }\npassword: sesame", "sesame"),
            ("\u{feff}password: sesame\r\nb: 1\r\n", "sesame"),
            ("\"hunter22\"\n", "hunter22"),
            ("'it's mine'", "it's mine"),
            ("{hunter22,hunter23}", "hunter23"),
            (r"hunter\,2\\2", r"hunter,2\2"),
        ] {
            let mask = mask_of_read("values.yaml", document);
            assert!(mask.is_secret(leaf), "{leaf} of {document}");
        }
        assert!(mask_of_read("passwords.json", r#"{"ann": "sesame"}"#).is_secret("sesame"));
        assert!(mask_of_read("password", "'sesame'").is_secret("sesame"));
    }

    #[test]
    fn a_password_is_masked_as_a_template_a_url_or_a_parsers_error_spells_it() {
        for (password, shown, masked) in [
            (r#"Zq9"Xw<7&Kp\Lm4"#, r#"'Zq9"Xw<7&Kp\\Lm4'"#, "'***'"),
            ("#it'is'mine", r"'#it\'is\'mine'", "'***'"),
            ("S3/p@s *w~\"", "u:S3%2Fp%40s+%2Aw~%22@db", "u:***@db"),
            ("48151623420", "4.815162342e%2B10", "***e%2B10"),
            ("*Zq9Anchor77", "anchor 'Zq9Anchor77'", "anchor '***'"),
            ("ab{{Zq9Tail88}}", "function Zq9Tail88", "function ***"),
            ("{Zq9Brace55: x}", r#"{"Zq9Brace55":"x"}"#, r#"{"***":"x"}"#),
            ("pg://u:pw@db01prod/shop", "db01prod", "db01prod"),
        ] {
            let mut text = shown.to_owned();
            mask_of_read("a", password).text(&mut text);
            assert_eq!(text, masked, "{password}");
        }
    }

    #[test]
    fn the_harmless_leaves_of_a_document_survive() {
        let document = "
            image:
              repository: registry.example/team/shop
              tag: 7f3a9c1-Alpine
              pullPolicy: IfNotPresent
            keycloak: {release: v24.0.1-rc.1, log: {format: console}}
            auth: {username: shop_user, existingSecret: shop-login}
            imagePullSecrets: [{name: pull-shop}]
            env: [{name: DB_PASSWORD}]
            hosts: [shop.example.com]
            resources: {memory: 1024Mi}
        ";
        let mut status = json!([
            "cannot pull the image: registry.example/team/shop:7f3a9c1-Alpine, IfNotPresent",
            "v24.0.1-rc.1 console shop_user shop-login pull-shop DB_PASSWORD shop.example.com 1024Mi",
        ]);
        let mask = mask_of_read("secret-values.yaml", document);
        assert!(!mask.value(&mut status), "{status}");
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

    #[test]
    fn a_value_within_a_longer_text_in_base64_is_hidden_wherever_it_begins() {
        let mut mask = Mask::default();
        mask.learn_credential("Tr0ub4dor&3");
        for user in ["a", "ab", "abc"] {
            let mut header = BASE64_STANDARD.encode(format!("{user}:Tr0ub4dor&3@host"));
            assert!(mask.text(&mut header) && header.len() < 18, "{header}");
        }
    }
}
