//! The ways in which templates, serializers and parsers' errors spell a secret value.

use base64::{Engine, prelude::BASE64_STANDARD};

/// A longer value is no password, and is not taken apart.
const LONGEST_PASSWORD: usize = 128;

/// The text as it is, and as the usual encoders write it.
pub fn of(text: &str) -> Vec<String> {
    let quoted = serde_json::Value::from(text).to_string();
    let for_json = &quoted[1..quoted.len() - 1];
    let mut all = vec![
        text.to_owned(),
        for_json.to_owned(),
        // Go's JSON, and so the API server's, escapes these too.
        for_json
            .replace('<', "\\u003c")
            .replace('>', "\\u003e")
            .replace('&', "\\u0026"),
        // Within single quotes: in YAML, and in the errors of a JSON Schema.
        text.replace('\'', "''"),
        for_json.replace("\\\"", "\"").replace('\'', "\\'"),
    ];
    if text.len() <= LONGEST_PASSWORD {
        let for_url: String = form_urlencoded::byte_serialize(text.as_bytes()).collect();
        // Go's `urlquery` differs from the standard in these two characters.
        let for_go = for_url.replace('*', "%2A").replace("%7E", "~");
        all.extend([for_go.replace('+', "%20"), for_go, for_url]);
    }
    // A template prints a large number of a values file with an exponent, as 4.815162342e+10.
    if text.bytes().all(|it| it.is_ascii_digit())
        && let Some((first, rest)) = text.split_at_checked(1)
    {
        all.push(format!("{first}.{}", rest.trim_end_matches('0')));
    }
    all
}

/// How the value appears within a longer text in base64, such as a header for basic authentication. That depends on
/// where it begins in a group of three bytes. The characters at its edges also depend on its neighbours, and are left out.
pub fn within_base64(value: &[u8]) -> [String; 3] {
    [0, 1, 2].map(|offset: usize| {
        let text = BASE64_STANDARD.encode([&[0; 2][..offset], value].concat());
        text[(offset * 8).div_ceil(6)..(offset + value.len()) * 8 / 6].to_owned()
    })
}

/// The words of a password that mix letters and digits. A parser that takes the password's punctuation for syntax
/// quotes such a word by itself. A URL is not taken apart, since its host and its path are no secrets.
pub fn fragments(text: &str) -> impl Iterator<Item = &str> {
    let is_password =
        text.len() <= LONGEST_PASSWORD && !text.contains('\n') && !text.contains("://");
    let is_mixed = |word: &str| {
        word.bytes().any(|it| it.is_ascii_digit())
            && word.bytes().any(|it| it.is_ascii_alphabetic())
    };
    text.split(|it: char| !it.is_ascii_alphanumeric())
        .filter(move |word| is_password && is_mixed(word))
}
