//! Takes the credentials out of the objects and the config of a captured case. Equal values get the same
//! placeholder, so that a copy is still a copy and the case replays.

use std::{collections::BTreeSet, ops::Range};

use base64::prelude::*;
use oarlock_core::model::{Mask, Setting, marks};
use oarlock_manifests::files;
use serde_json::{Map, Value};

/// A setting whose name ends in one of these holds a credential.
const CREDENTIAL_ENDINGS: [&str; 20] = [
    "accesskey",
    "apikey",
    "authheader",
    "authorization",
    "authorizationheader",
    "connectionstring",
    "credential",
    "credentials",
    "dsn",
    "licensekey",
    "pass",
    "passphrase",
    "passwd",
    "password",
    "passwords",
    "privatekey",
    "pwd",
    "secret",
    "secretkey",
    "token",
];
/// A placeholder is as long as its value, up to this, since a schema may ask for a least length.
const LONGEST_PLACEHOLDER: usize = 64;

/// Replaces the credentials of one captured case, and remembers which placeholder each value got.
pub struct Redactor {
    mask: Mask,
    /// The values that have been replaced so far. A placeholder holds the index.
    replaced: Vec<Vec<u8>>,
    /// The names of the case's objects, and the keys of its Secrets. A setting may refer to one.
    names: BTreeSet<String>,
}

/// Whether a setting of this name holds a credential. A name such as `existingSecret` only refers to one.
fn names_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase().replace(['-', '_', '.'], "");
    !name.starts_with("existing")
        && CREDENTIAL_ENDINGS
            .iter()
            .any(|ending| name.ends_with(ending))
}

/// Where the passwords are in a text such as `user:PASSWORD@host`, `?token=TOKEN`, `--password=PASSWORD` or a
/// line of a configuration file.
fn credentials_in(text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    for (start, _) in text.match_indices([':', '=']) {
        let (before, after) = (&text[..start], &text[start + 1..]);
        let name = before.trim_end_matches([' ', '"', '\'']);
        let name = name
            .rsplit(|it: char| !it.is_ascii_alphanumeric() && !"-_.".contains(it))
            .next();
        let word = after.split(char::is_whitespace).next().unwrap_or_default();
        // Find the @ that ends the password in `user:PASSWORD@host`. The colon after a URL's scheme starts no
        // password, and the @ before an image's digest ends none.
        let at_sign = word
            .rfind('@')
            .filter(|at| !word.starts_with("//") && !word[*at..].starts_with("@sha256:"));
        let range = match at_sign {
            // This separator is inside the credential that was found last.
            _ if found
                .last()
                .is_some_and(|last: &Range<usize>| start < last.end) =>
            {
                continue;
            }
            Some(at) if text[start..].starts_with(':') && !word[..at].contains(['?', '&', ';']) => {
                start + 1..start + 1 + at
            }
            // The separator follows a name such as `password`, so the value after it is the credential.
            _ if name.is_some_and(names_credential) => {
                let value = after.trim_start_matches([' ', '"', '\'']);
                let is_quoted = after[..after.len() - value.len()].contains(['"', '\'']);
                let ends = |it: char| {
                    "\"'\n".contains(it)
                        || (!is_quoted && (it.is_whitespace() || "&;".contains(it)))
                };
                let begin = text.len() - value.len();
                begin..begin + value.find(ends).unwrap_or(value.len())
            }
            _ => continue,
        };
        found.push(range);
    }
    found.retain(|range| !range.is_empty());
    found
}

/// Whether a key in a Secret's document looks like the name of a setting. Any other may be a token, or the start of a
/// password that only happens to parse as YAML.
fn is_plain_key(key: &str) -> bool {
    key.chars()
        .all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it))
        && key.chars().filter(char::is_ascii_digit).count() <= 3
}

fn add_texts(value: &Value, texts: &mut BTreeSet<String>) {
    match value {
        Value::Object(fields) => fields.values().for_each(|it| add_texts(it, texts)),
        Value::Array(items) => items.iter().for_each(|it| add_texts(it, texts)),
        Value::String(text) => _ = texts.insert(text.clone()),
        _ => {}
    }
}

fn annotations_of(object: &mut Value) -> Option<&mut Map<String, Value>> {
    object.pointer_mut("/metadata/annotations")?.as_object_mut()
}

impl Redactor {
    pub fn new<'a>(mask: Mask, objects: impl Iterator<Item = &'a Value>) -> Self {
        let mut names = BTreeSet::new();
        for object in objects {
            let metadata = ["name", "namespace"].map(|field| object["metadata"][field].as_str());
            names.extend(metadata.into_iter().flatten().map(String::from));
            names.extend(
                object["data"]
                    .as_object()
                    .into_iter()
                    .flat_map(Map::keys)
                    .cloned(),
            );
        }
        Self {
            mask,
            replaced: Vec::new(),
            names,
        }
    }

    /// Returns the placeholder for a value. A new value is recorded, so that it gets the same placeholder next time.
    fn placeholder(&mut self, plain: &[u8]) -> String {
        let index = self
            .replaced
            .iter()
            .position(|it| it == plain)
            .unwrap_or_else(|| {
                self.replaced.push(plain.to_vec());
                self.replaced.len() - 1
            });
        let width = plain.len().min(LONGEST_PLACEHOLDER);
        format!("{:x<width$}", format!("replaced-{index}"))
    }

    /// Replaces the credentials among settings, such as a config or a spec, and learns them. Call it before
    /// [`Self::object`], so that their copies are found. `is_credential` says that `value` stands under a name such
    /// as `password`; pass false for a whole config or spec.
    pub fn settings(&mut self, value: &mut Value, is_credential: bool) {
        match value {
            Value::Object(fields) => {
                // An environment variable has its name beside its value.
                let is_variable = fields
                    .get("name")
                    .and_then(Value::as_str)
                    .is_some_and(names_credential);
                for (name, value) in fields {
                    let inherits = is_credential
                        && !["name", "key", "namespace", "type"].contains(&&**name)
                        && !value.is_number();
                    self.settings(
                        value,
                        inherits || names_credential(name) || (is_variable && name == "value"),
                    );
                }
            }
            Value::Array(items) => {
                let mut follows_flag = false;
                for item in items {
                    let is_flag = item.as_str().is_some_and(|it| {
                        it.starts_with('-') && !it.contains('=') && names_credential(it)
                    });
                    self.settings(item, is_credential || follows_flag);
                    follows_flag = is_flag;
                }
            }
            Value::String(text)
                if is_credential && !text.is_empty() && !self.names.contains(text) =>
            {
                *text = self.learn_and_replace(text)
            }
            Value::String(text) => {
                for range in credentials_in(text).into_iter().rev() {
                    if !self.names.contains(&text[range.clone()]) {
                        let placeholder = self.learn_and_replace(&text[range.clone()]);
                        text.replace_range(range, &placeholder);
                    }
                }
            }
            Value::Number(number) if is_credential => {
                self.learn_and_replace(&number.to_string());
                *value = 0.into();
            }
            _ => {}
        }
    }

    /// Replaces the credentials in the entries of a replies.yaml. If the plugin `stores_secrets`, any text in a body may
    /// be bound for a Secret, so only that is kept which is `public` too.
    pub fn replies(&mut self, entries: &mut [Value], public: [&Value; 2], stores_secrets: bool) {
        let names = self.names.clone();
        public
            .into_iter()
            .for_each(|it| add_texts(it, &mut self.names));
        for entry in entries.iter_mut().filter_map(Value::as_object_mut) {
            for (name, value) in entry.iter_mut() {
                match name.as_str() {
                    "json" | "text" => self.settings(value, stores_secrets),
                    "headers" => self.settings(value, false),
                    "base64" => *value = "".into(),
                    _ => {}
                }
            }
        }
        self.names = names;
        entries.iter_mut().for_each(|it| self.replace_copies(it));
    }

    /// Adds the credential to the mask, so that its copies are found later, and returns its placeholder.
    fn learn_and_replace(&mut self, credential: &str) -> String {
        self.mask.learn_credential(credential);
        self.names.iter().for_each(|name| self.mask.spare(name));
        self.placeholder(credential.as_bytes())
    }

    /// Replaces a Secret's values, and the copies of any credential in any object or config.
    pub fn object(&mut self, object: &mut Value) {
        self.replace_in(object, |this, _, plain| this.placeholder(plain));
    }

    /// Like [`Self::object`], for an object that the plugin has read. Each value of a Secret keeps its form, so that
    /// the plugin can still parse it.
    pub fn read_object(&mut self, object: &mut Value) {
        self.replace_in(object, |this, key, plain| {
            let text = str::from_utf8(plain).ok();
            text.and_then(|text| this.in_same_form(key, text))
                .unwrap_or_else(|| this.placeholder(plain))
        });
    }

    /// A stand-in for the value under a Secret's `key`, if that is a document, a quoted text, a number or a boolean.
    fn in_same_form(&mut self, key: &str, text: &str) -> Option<String> {
        let trimmed = text.trim();
        for quote in ['"', '\''] {
            let inner = trimmed
                .strip_prefix(quote)
                .and_then(|it| it.strip_suffix(quote));
            if let Some(inner) = inner.filter(|it| !it.contains('\n')) {
                return Some(format!(
                    "{quote}{}{quote}",
                    self.placeholder(inner.as_bytes())
                ));
            }
        }
        match trimmed {
            _ if names_credential(key) => None,
            "true" | "false" => Some(trimmed.into()),
            _ if trimmed.parse::<u16>().is_ok() => Some("1".into()),
            _ => self.document(Setting::of_document(key), text),
        }
    }

    /// The text as JSON, which has no comments, with its credentials replaced. `None` if it is not a YAML or JSON map.
    fn document(&mut self, setting: Setting, text: &str) -> Option<String> {
        let documents = files::documents_in("", text).ok()?;
        let mut printed = Vec::new();
        for mut value in documents.into_iter().map(|it| it.value) {
            value.as_object()?;
            self.leaves(setting, &mut value);
            printed.push(value.to_string());
        }
        (!printed.is_empty()).then(|| printed.join("\n---\n"))
    }

    /// Replaces each leaf that is masked elsewhere, and each that is too short for that and may be a credential.
    fn leaves(&mut self, setting: Setting, value: &mut Value) {
        let is_hidden = |mask: &Mask, text: &str| {
            mask.text(&mut text.to_owned())
                || (setting.may_be_credential() && !setting.is_harmless(text))
        };
        match value {
            Value::Object(fields) => {
                for (mut name, mut value) in std::mem::take(fields) {
                    self.leaves(setting.within(&name), &mut value);
                    if !is_plain_key(&name) {
                        name = self.placeholder(name.as_bytes());
                    }
                    fields.insert(name, value);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|it| self.leaves(setting, it)),
            Value::String(text)
                if !text.is_empty()
                    && !self.names.contains(text)
                    && is_hidden(&self.mask, text) =>
            {
                *text = self.placeholder(text.as_bytes());
            }
            Value::Number(number) if is_hidden(&self.mask, &number.to_string()) => {
                *value = 1.into()
            }
            _ => {}
        }
    }

    /// `stand_in` gives the text that replaces the value under a Secret's key.
    fn replace_in(
        &mut self,
        object: &mut Value,
        stand_in: impl Fn(&mut Self, &str, &[u8]) -> String,
    ) {
        let is_secret = object["apiVersion"] == "v1" && object["kind"] == "Secret";
        if let Some(annotations) = annotations_of(object) {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
            // A digest would let a weak password be guessed, and would not fit the replaced values.
            annotations
                .retain(|key, _| !is_secret || (key != marks::DIGEST && key != marks::SOURCE));
        }
        let data = object
            .get_mut("data")
            .filter(|_| is_secret)
            .map(Value::take);
        self.replace_copies(object);
        let Some(mut data) = data else { return };
        for (key, value) in data.as_object_mut().into_iter().flatten() {
            let plain = BASE64_STANDARD
                .decode(value.as_str().unwrap_or_default())
                .unwrap_or_default();
            *value = BASE64_STANDARD.encode(stand_in(self, key, &plain)).into();
        }
        object["data"] = data;
    }

    fn replace_copies(&mut self, value: &mut Value) {
        match value {
            Value::Object(fields) => fields
                .values_mut()
                .for_each(|value| self.replace_copies(value)),
            Value::Array(items) => items.iter_mut().for_each(|item| self.replace_copies(item)),
            Value::String(text) if self.mask.is_secret(text) => {
                *text = self.placeholder(text.as_bytes())
            }
            Value::String(text) => _ = self.mask.text(text),
            Value::Number(number) if self.mask.is_secret(&number.to_string()) => *value = 0.into(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn credentials_are_replaced_wherever_they_stand_and_references_stay() {
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "data": {"pw": BASE64_STANDARD.encode("hunter2!")}});
        let mut config = json!({
            "auth": {"password": "hunter2!", "existingSecret": "other", "secretKey": "pw", "secret": "db", "passwordLength": 16},
            "env": [{"name": "API_TOKEN", "value": "abc"}, {"name": "MODE", "value": "fast"}],
            "url": "postgres://app:s3cr3t-in-url@db:5432/app",
            "pass": 12345678,
        });
        let mut copy = json!({"data": {"conf": "token s3cr3t-in-url, pin 12345678"}});

        let mut redactor = Redactor::new(Mask::default(), [&secret].into_iter());
        redactor.settings(&mut config, false);
        for object in [&mut secret, &mut config, &mut copy] {
            redactor.object(object);
        }

        let expected = json!({
            "auth": {"password": "replaced-0", "existingSecret": "other", "secretKey": "pw", "secret": "db", "passwordLength": 16},
            "env": [{"name": "API_TOKEN", "value": "replaced-1"}, {"name": "MODE", "value": "fast"}],
            "url": "postgres://app:replaced-3xxx@db:5432/app",
            "pass": 0,
        });
        assert_eq!(config, expected);
        assert_eq!(secret["data"]["pw"], BASE64_STANDARD.encode("replaced-0"));
        assert_eq!(copy["data"]["conf"], "token ***, pin ***");
    }

    #[test]
    fn a_secret_that_was_read_keeps_its_form_and_loses_its_credentials() {
        let values = "# was hunter1\ndb: {password: hunter22, pin: abc, port: 5432, tls: true}\n\
                      image: {tag: 1.27.3}\nroles: {sk-81f3a9c27: admin}\n";
        let entries = [
            ("values.yaml", values),
            ("quoted", "'hunter22'"),
            ("replicas", "3"),
            ("password", "hun: ter"),
        ];
        let data: Value = entries
            .into_iter()
            .map(|(key, text)| (key, BASE64_STANDARD.encode(text)))
            .collect();
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "data": data});
        let mut copy = json!({"env": "hunter22"});
        let mut mask = Mask::default();
        mask.learn_with_leaves(&secret);

        let mut redactor = Redactor::new(mask, [].into_iter());
        redactor.object(&mut copy);
        redactor.read_object(&mut secret);
        let text = |key: &str| {
            let plain = BASE64_STANDARD.decode(secret["data"][key].as_str().unwrap());
            String::from_utf8(plain.unwrap()).unwrap()
        };
        assert_eq!(copy["env"], "replaced-0");
        assert_eq!(
            ["password", "quoted", "replicas"].map(text),
            ["replaced-1", "'replaced-0'", "1"]
        );
        let expected = json!({
            "db": {"password": "replaced-0", "pin": "replaced-2", "port": 5432, "tls": true},
            "image": {"tag": "1.27.3"},
            "roles": {"replaced-3xx": "admin"},
        });
        assert_eq!(text("values.yaml"), expected.to_string());
    }

    #[test]
    fn a_password_is_found_within_a_text() {
        for text in [
            "postgres://app:hunter2@db:5432/app",
            "postgres://app:hun/ter@2@db/app",
            "app:hunter2@tcp(db:3306)/app",
            "jdbc:postgresql://db:5432/app?user=a@b&password=hunter2&ssl=true",
            "Server=db;Password=hunter2;Pooling=true",
            "--db-password=hunter2",
            "user: app\npassword: \"hunter 2\"\n",
            r#"{"apiKey": "hunter2"}"#,
            r#"{"authorization_header": "Bearer hunter2"}"#,
        ] {
            let mut settings = json!({"value": text, "args": ["--token", "hunter2"]});
            Redactor::new(Mask::default(), [].into_iter()).settings(&mut settings, false);
            assert!(!settings.to_string().contains("hun"), "{settings}");
        }
        for text in [
            "nginx:1.27@sha256:abc",
            "https://example.com:8443/a?b=c",
            "mode=fast",
        ] {
            assert!(credentials_in(text).is_empty(), "{text}");
        }
    }
}
