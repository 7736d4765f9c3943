//! Takes the login out of a reply that repeats it, as an error page or a path that describes the caller's token may.

use base64::prelude::*;
use oarlock_core::model::HttpReply;

const HIDDEN: &[u8] = b"***";
/// A shorter text is hidden only where it stands by itself, since it may be part of an unrelated word, and not where it
/// is the name of a JSON field.
const LONG: usize = 12;

/// The spellings of one login, the longest first.
pub struct Scrubber(Vec<String>);

impl Scrubber {
    pub fn new(secrets: &[String], user: &str) -> Self {
        let mut spellings = Vec::new();
        for secret in secrets.iter().filter(|it| it.len() >= 4) {
            let encoded = BASE64_STANDARD.encode(secret);
            let json = serde_json::json!(secret).to_string();
            let json = &json[1..json.len() - 1];
            spellings.extend([encoded.replace('/', "\\/"), encoded]);
            // Replies name the user, so a password that equals the user's name cannot be kept from anyone.
            if secret != user {
                let escaped = oarlock_kube::encode(secret).to_string();
                spellings.extend([
                    secret.clone(),
                    json.into(),
                    json.replace('/', "\\/"),
                    escaped,
                ]);
            }
        }
        spellings.sort_by(|one, other| (other.len(), other).cmp(&(one.len(), one)));
        spellings.dedup();
        Self(spellings)
    }

    pub fn scrub(&self, reply: &mut HttpReply) {
        for spelling in &self.0 {
            reply.body = without(&reply.body, spelling);
            for header in &mut reply.headers {
                header.value =
                    String::from_utf8_lossy(&without(header.value.as_bytes(), spelling)).into();
            }
        }
    }
}

fn without(text: &[u8], secret: &str) -> Vec<u8> {
    let continues_word =
        |byte: Option<&u8>| byte.is_some_and(|it| it.is_ascii_alphanumeric() || b"-_".contains(it));
    let mut scrubbed = Vec::with_capacity(text.len());
    let mut copied_up_to = 0;
    for start in memchr::memmem::find_iter(text, secret) {
        let end = start + secret.len();
        let stands_alone = !continues_word(text[..start].last()) && !continues_word(text.get(end));
        let is_field_name = text[end..].starts_with(b"\":");
        if secret.len() >= LONG || (stands_alone && !is_field_name) {
            scrubbed.extend([&text[copied_up_to..start], HIDDEN].concat());
            copied_up_to = end;
        }
    }
    scrubbed.extend(&text[copied_up_to..]);
    scrubbed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scrubbed(secret: &str, body: &str) -> String {
        let mut reply = HttpReply {
            body: body.into(),
            ..HttpReply::empty(200)
        };
        Scrubber::new(&[secret.into()], "guest").scrub(&mut reply);
        String::from_utf8(reply.body).unwrap()
    }

    #[test]
    fn a_login_is_hidden_in_each_spelling() {
        let secret = "hvs.a/b\"c+0123456789";
        let encoded = BASE64_STANDARD.encode(secret);
        for spelling in [
            secret,
            r#"hvs.a\/b\"c+0123456789"#,
            "hvs.a%2Fb%22c%2B0123456789",
            &encoded,
        ] {
            assert_eq!(scrubbed(secret, &format!("x{spelling}y")), "x***y");
        }
        assert_eq!(scrubbed("admin1", "admin1, admin12"), "***, admin12");
    }

    #[test]
    fn a_password_that_is_a_word_is_hidden_but_not_as_the_name_of_the_user_or_of_a_field() {
        assert_eq!(
            scrubbed("hunter", r#"{"got":"hunter"}"#),
            r#"{"got":"***"}"#
        );
        let body = r#"{"name":"guest","password":"x","password_hash":"x"}"#;
        assert_eq!(scrubbed("guest", body), body);
        assert_eq!(scrubbed("password", body), body);
    }
}
