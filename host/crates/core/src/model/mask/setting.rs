//! Judges by a setting's name whether its value may be shown.

/// A longer run of letters is more likely a passphrase than a word.
const LONGEST_WORD: usize = 12;
/// If a Secret's key contains one of these, its value is hidden even if it is a plain word.
/// [`NAME_ENDINGS`] takes precedence.
const CREDENTIAL_PARTS: [&str; 11] = [
    "auth", "cert", "cred", "key", "pass", "pin", "private", "pw", "secret", "token", "value",
];
/// If a Secret's key ends in one of these and its value looks like a name, the value is not hidden.
/// See [`Setting::is_ordinary`] for the exceptions.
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
/// In a map of credentials, a key such as `database` says what its value is for. Only these say that it is a name.
const NAME_ENDINGS_AMONG_CREDENTIALS: [&str; 3] = ["host", "name", "user"];
/// A setting whose name contains one of these holds a credential, even if the name ends like that of a name.
const SURE_CREDENTIAL_PARTS: [&str; 4] = ["authorization", "pass", "secret", "token"];
/// In a document, a setting whose name ends in one of these says what to run, or how.
const DESCRIPTIVE_ENDINGS: [&str; 19] = [
    "class",
    "cpu",
    "digest",
    "effect",
    "image",
    "interval",
    "kind",
    "level",
    "memory",
    "mode",
    "policy",
    "registry",
    "repository",
    "size",
    "strategy",
    "tag",
    "timeout",
    "type",
    "version",
];

/// What the name of a setting says about its value. A setting is a key of a Secret, or a key in a document that a
/// Secret holds. The items of a list share the list's setting.
#[derive(Clone, Copy, Default)]
pub struct Setting {
    /// Its name, or that of any setting around it, has one of the [`SURE_CREDENTIAL_PARTS`].
    is_surely_credential: bool,
    /// Its name has one of the [`CREDENTIAL_PARTS`].
    suggests_credential: bool,
    /// The name of the setting right around it has one.
    is_among_credentials: bool,
    holds_name: bool,
    holds_names: bool,
    /// It names another object or a variable, as `existingSecret` does.
    is_reference: bool,
    is_descriptive: bool,
}

impl Setting {
    pub(super) fn of_key(key: &str) -> Self {
        Self::default().within(key)
    }

    /// The setting around the whole document under this key of a Secret. A key such as `secret-values.yaml` says
    /// nothing about the settings in it.
    pub fn of_document(key: &str) -> Self {
        match key.to_ascii_lowercase().contains("values") {
            true => Self::default(),
            false => Self::of_key(key),
        }
    }

    /// The setting that has this name within this one.
    pub fn within(self, name: &str) -> Self {
        let name = name.to_ascii_lowercase();
        let singular = name.strip_suffix('s').unwrap_or(&name);
        let has_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let ends_in = |name: &str, endings: &[&str]| endings.iter().any(|it| name.ends_with(it));
        Self {
            is_surely_credential: self.is_surely_credential || has_any(&SURE_CREDENTIAL_PARTS),
            suggests_credential: has_any(&CREDENTIAL_PARTS),
            is_among_credentials: self.suggests_credential,
            holds_name: match self.suggests_credential {
                true => ends_in(&name, &NAME_ENDINGS_AMONG_CREDENTIALS),
                false => ends_in(&name, &NAME_ENDINGS),
            },
            holds_names: ends_in(singular, &NAME_ENDINGS),
            is_reference: name == "name" || ends_in(&name, &["existingsecret", "secretname"]),
            is_descriptive: ends_in(&name, &DESCRIPTIVE_ENDINGS)
                || ends_in(singular, &DESCRIPTIVE_ENDINGS),
        }
    }

    pub(super) fn is_surely_credential(self) -> bool {
        self.is_surely_credential
    }

    /// Whether the names give any reason to take the value for a credential.
    pub fn may_be_credential(self) -> bool {
        self.is_surely_credential || self.suggests_credential || self.is_among_credentials
    }

    /// Whether the value is a name or an ordinary word, and so need not be hidden.
    pub(super) fn is_ordinary(self, value: &str) -> bool {
        (self.holds_name && !self.is_surely_credential && is_name(value))
            || (is_word(value) && !self.may_be_credential())
    }

    /// Whether a leaf of a document need not be hidden. Beside its credentials a document holds a whole configuration,
    /// of which a status may well repeat an image or a version.
    pub fn is_harmless(self, value: &str) -> bool {
        let is_variable = value.chars().all(|it| it.is_ascii_uppercase() || it == '_');
        let is_descriptive = self.is_descriptive && !self.may_be_credential();
        self.is_ordinary(value)
            || (self.holds_names && !self.may_be_credential() && is_name(value))
            || (self.is_reference && (is_name(value) || is_variable))
            || (is_descriptive && is_identifier(value))
            || (is_version(value) && !self.is_surely_credential && !self.suggests_credential)
    }
}

fn is_name(value: &str) -> bool {
    value
        .chars()
        .all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || "-_.".contains(it))
}

fn is_word(value: &str) -> bool {
    let mut letters = value.chars();
    letters
        .next()
        .is_some_and(|first| first.is_ascii_alphabetic())
        && letters.all(|letter| letter.is_ascii_lowercase())
        && value.len() <= LONGEST_WORD
}

/// Whether the value could be an image, a quantity or a constant. A URL could not, nor could `user:password@host`.
fn is_identifier(value: &str) -> bool {
    let is_allowed = |it: char| it.is_ascii_alphanumeric() || "-_./:+".contains(it);
    !value.contains("//") && value.replace("@sha256:", "").chars().all(is_allowed)
}

/// Whether the value is like `1.27.3` or `v2.0.0-rc.1`.
fn is_version(value: &str) -> bool {
    let numbers = value.split(['-', '+']).next().unwrap_or_default();
    let numbers = numbers.strip_prefix('v').unwrap_or(numbers);
    let is_number = |part: &str| part.parse::<u16>().is_ok();
    numbers.contains('.') && numbers.split('.').all(is_number) && is_name(&value.replace('+', ""))
}
