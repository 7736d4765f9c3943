//! Requests to endpoints and their replies, as plain data. The crate `oarlock_endpoints` sends them.

mod endpoint;
mod failure;
mod paths;
mod reads;

use std::{fmt, sync::Arc};

use base64::prelude::*;
use k8s_openapi::ByteString;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::{
    endpoint::carries_login,
    failure::HttpFailure,
    reads::{HttpReads, Outside, Recorded},
};
use super::{Category, CompressedJson, Digest, GroupKind, strong_hash, text};
use crate::api::{API_VERSION, Method};

/// Stands in the path of a delete for the id that an [`IdLookup`] finds.
pub const ID_PLACEHOLDER: &str = "{id}";

/// A request, without the endpoint's URL and login.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HttpRequest {
    /// The request's method.
    pub method: Method,
    /// The path and the query, which follow the endpoint's URL.
    pub path: String,
    /// The headers that the plugin has set.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub headers: Vec<Header>,
    /// The body, in base64.
    #[serde(default, skip_serializing_if = "is_empty")]
    #[schemars(with = "String")]
    pub body: ByteString,
}

fn is_empty(body: &ByteString) -> bool {
    body.0.is_empty()
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Header {
    /// The header's name, in lower case.
    pub name: String,
    /// The header's value.
    pub value: String,
}

impl HttpRequest {
    pub fn new(method: Method, path: &str) -> Self {
        Self {
            method,
            path: path.into(),
            headers: Vec::new(),
            body: ByteString::default(),
        }
    }

    /// It is the same in every release. The body may hold a weak password, so the digest is too short to confirm a guess.
    pub fn digest(&self) -> String {
        let bytes = [self.to_string().as_bytes(), b"\n", &self.body.0].concat();
        Digest::of(bytes).short()[..4].into()
    }

    /// The request as people read it, in `render` and `diff`.
    pub fn to_value(&self) -> Value {
        let mut value = json!({"method": self.method, "path": self.path});
        show_content(&mut value, &self.headers, &self.body.0);
        value
    }
}

impl fmt::Display for HttpRequest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, text::clipped(&self.path, 256))
    }
}

/// Adds the headers and the body to `value`. The body is under `json`, `text` or `base64`, whichever fits it.
fn show_content(value: &mut Value, headers: &[Header], body: &[u8]) {
    for Header { name, value: text } in headers {
        let joined = match value["headers"][name].as_str() {
            Some(earlier) => format!("{earlier}, {text}"),
            None => text.clone(),
        };
        value["headers"][name] = joined.into();
    }
    match (serde_json::from_slice::<Value>(body), str::from_utf8(body)) {
        _ if body.is_empty() => {}
        (Ok(parsed), _) if !parsed.is_null() => value["json"] = parsed,
        (_, Ok(text)) => value["text"] = text.into(),
        _ => value["base64"] = BASE64_STANDARD.encode(body).into(),
    }
}

/// How the host finds the id that a server has given an external, when the plugin has had no chance to learn it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct IdLookup {
    /// The path that answers a GET with a JSON list.
    pub path: String,
    /// A JSON Pointer to the list in that reply.
    #[serde(default)]
    pub items: String,
    /// The fields by which the external is known in the list, as JSON.
    pub fields: String,
    /// A JSON Pointer to the id in an item.
    pub id: String,
}

impl IdLookup {
    /// The id of the one item that matches, escaped for a path, or `None` if no item does. The error is the end of a
    /// sentence about the reply.
    pub fn find_in(&self, reply: &HttpReply) -> Result<Option<String>, String> {
        let body: Value = serde_json::from_slice(&reply.body).map_err(|_| "is not JSON")?;
        let items = body.pointer(&self.items).and_then(Value::as_array);
        let items = items.ok_or_else(|| format!("has no list at {:?}", self.items))?;
        let wanted: Value = serde_json::from_str(&self.fields).unwrap_or_default();
        let mut fields = wanted.as_object().into_iter().flatten().peekable();
        fields.peek().ok_or("is searched for no field")?;
        let matches = |item: &&Value| fields.clone().all(|(name, value)| item[name] == *value);
        let matching = Vec::from_iter(items.iter().filter(matches));
        let id = match matching[..] {
            [] if reply.has_next_page() => return Err("is one of several pages".into()),
            [] => return Ok(None),
            [item] => item.pointer(&self.id),
            _ => return Err(format!("has {} items with {wanted}", matching.len())),
        };
        match id {
            Some(Value::String(id)) if !id.is_empty() => Ok(Some(paths::escape(id))),
            Some(Value::Number(id)) => Ok(Some(id.to_string())),
            _ => Err(format!("has no id at {:?}", self.id)),
        }
    }
}

/// A reply, without any header or text that carries a login.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HttpReply {
    pub status: u16,
    pub headers: Vec<Header>,
    pub body: Vec<u8>,
}

/// The JSON in which a reply is stored. Unlike [`HttpReply::to_value`], it keeps every byte.
#[derive(Serialize, Deserialize)]
struct StoredReply {
    status: u16,
    headers: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    text: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    base64: Option<ByteString>,
}

impl HttpReply {
    pub fn empty(status: u16) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self.status, 404 | 410)
    }

    /// `name` must be in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let header = self.headers.iter().find(|it| it.name == name)?;
        Some(&header.value)
    }

    fn has_next_page(&self) -> bool {
        let mut links = self.headers.iter().filter(|it| it.name == "link");
        links.any(|it| it.value.replace('"', "").contains("rel=next"))
    }

    /// The status and the start of the body, for a message.
    pub fn summary(&self) -> String {
        match text::clipped(String::from_utf8_lossy(&self.body).trim(), 256) {
            body if body.is_empty() => self.status.to_string(),
            body => format!("{}: {body}", self.status),
        }
    }

    pub fn to_json(&self) -> String {
        let text = String::from_utf8(self.body.clone());
        let headers = self.headers.iter().cloned();
        let stored = StoredReply {
            status: self.status,
            headers: headers.map(|it| (it.name, it.value)).collect(),
            base64: text.is_err().then(|| ByteString(self.body.clone())),
            text: text.ok(),
        };
        json!(stored).to_string()
    }

    /// Parses the result of [`Self::to_json`].
    pub fn from_json(json: &str) -> Option<Self> {
        let stored: StoredReply = serde_json::from_str(json).ok()?;
        let body = stored.text.map(String::into_bytes);
        let headers = stored.headers.into_iter();
        Some(Self {
            status: stored.status,
            headers: headers
                .map(|(name, value)| Header { name, value })
                .collect(),
            body: body.or(stored.base64.map(|it| it.0))?,
        })
    }

    /// The reply as people read and write it, in a case's replies.yaml.
    pub fn to_value(&self) -> Value {
        let mut value = json!({"status": self.status});
        show_content(&mut value, &self.headers, &self.body);
        value
    }
}

/// A reply as a cache keeps it. It is cheap to clone.
#[derive(Clone)]
pub struct PackedReply(Arc<(u128, CompressedJson)>);

/// The headers that count as part of a reply's content. Many others differ in every reply.
const TELLING_HEADERS: [&str; 5] = ["content-type", "etag", "last-modified", "link", "location"];

impl PackedReply {
    /// The replies of one endpoint are alike, so they share a dictionary.
    pub fn new(endpoint: &str, reply: &HttpReply) -> Self {
        let headers = reply.headers.iter();
        let telling = headers.filter(|it| TELLING_HEADERS.contains(&&*it.name));
        let hash = strong_hash((reply.status, Vec::from_iter(telling), &reply.body));
        let kind = GroupKind::new(API_VERSION, endpoint);
        let json = CompressedJson::new(&kind, Category::Reply, &reply.to_json());
        Self(Arc::new((hash, json)))
    }

    /// Equal for two replies with the same status, body and [`TELLING_HEADERS`].
    pub fn content_hash(&self) -> u128 {
        self.0.0
    }

    pub fn packed_length(&self) -> usize {
        self.0.1.packed_length()
    }

    pub fn unpack(&self) -> HttpReply {
        HttpReply::from_json(&self.0.1.unpack()).unwrap_or_default()
    }
}

/// A GET of one path. It is a single pointer, since the cache of replies has it in several indexes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct HttpRead(Arc<(Arc<str>, Box<str>)>);

impl HttpRead {
    pub fn new(endpoint: &str, path: &str) -> Self {
        Self(Arc::new((super::compact::shared(endpoint), path.into())))
    }

    pub fn endpoint(&self) -> &str {
        &self.0.0
    }

    pub fn path(&self) -> &str {
        &self.0.1
    }
}

impl fmt::Display for HttpRead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = text::clipped(self.path(), 256);
        write!(f, "GET {path} at the endpoint {}", self.endpoint())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listing(body: Value) -> HttpReply {
        HttpReply {
            body: body.to_string().into(),
            ..HttpReply::empty(200)
        }
    }

    #[test]
    fn a_lookup_finds_one_id_or_says_why_it_cannot() {
        let lookup = IdLookup {
            path: "/records".into(),
            items: "/result".into(),
            fields: r#"{"name":"a"}"#.into(),
            id: "/id".into(),
        };
        let find = |items: Value| lookup.find_in(&listing(json!({"result": items})));
        let [a, b] = [json!({"name": "a", "id": 7}), json!({"name": "b", "id": 8})];
        assert_eq!(find(json!([b, a])), Ok(Some("7".into())));
        assert_eq!(find(json!([b])), Ok(None));
        let odd = json!([{"name": "a", "id": "../x y"}]);
        assert_eq!(find(odd), Ok(Some("..%2Fx%20y".into())));
        assert!(find(json!([a, a])).unwrap_err().contains("2 items"));
        assert!(find(json!({})).unwrap_err().contains("no list"));

        let mut first_page = listing(json!({"result": [b]}));
        first_page.headers.push(Header {
            name: "link".into(),
            value: r#"</records?page=2>; rel="next""#.into(),
        });
        assert!(lookup.find_in(&first_page).unwrap_err().contains("pages"));
    }

    #[test]
    fn a_packed_reply_keeps_every_byte_and_ignores_headers_that_always_differ() {
        let with = |name: &str, value: &str| HttpReply {
            status: 200,
            headers: vec![Header {
                name: name.into(),
                value: value.into(),
            }],
            body: vec![0, 159, 146, 150],
        };
        let packed = |reply: &HttpReply| PackedReply::new("broker", reply);
        assert_eq!(packed(&with("etag", "1")).unpack(), with("etag", "1"));
        let hash = |name, value| packed(&with(name, value)).content_hash();
        assert_eq!(hash("x-request-id", "1"), hash("x-request-id", "2"));
        assert_ne!(hash("etag", "1"), hash("etag", "2"));
    }
}
