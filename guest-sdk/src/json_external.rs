//! The usual kind of external: a JSON document at a path.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    child::Child,
    declare::Parented,
    error::{Error, Result},
    http::{HttpRequest, escape},
    request::Request,
    response::Response,
};

/// A JSON document that is read by GET, written by PUT or POST, and removed by DELETE. It is up to
/// date if it has every field of the body, whatever the server has added.
///
/// ```
/// # use k8s_openapi::api::core::v1::Namespace;
/// # use oarlock_sdk::{testing::Scenario, *};
/// plugin!(Vhosts {
///     decorates: Namespace,
///     endpoints: ["broker" { paths: ["/vhosts/{name}"], methods: ["GET", "PUT", "DELETE"], login_check: "/whoami" }],
/// });
///
/// impl Reconcile for Vhosts {
///     fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
///         let path = format!("/vhosts/{}", request.name());
///         JsonExternal::new("broker", path, json!({"tracing": false})).add_to(request, response)?;
///         Ok(())
///     }
/// }
///
/// let shop = Scenario::<Vhosts>::new(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}));
/// assert_eq!(shop.reconcile().unwrap().external("/vhosts/shop").unwrap().write().unwrap().method, "PUT");
///
/// let stored = HttpReply::new(200, json!({"name": "shop", "tracing": false}));
/// let shop = shop.reply("broker", "/vhosts/shop", stored).external("broker", "/vhosts/shop", None);
/// assert_eq!(shop.reconcile().unwrap().external("/vhosts/shop").unwrap().write(), None);
/// ```
#[derive(Clone, Debug)]
pub struct JsonExternal {
    endpoint: String,
    path: String,
    body: Value,
    compared: Option<Value>,
    create_at: Option<String>,
    update_with: String,
    write_at: Option<String>,
    list: Option<List>,
    needs_reply: bool,
}

#[derive(Clone, Debug)]
struct List {
    path: String,
    /// The fields by which the external is known.
    keys: serde_json::Map<String, Value>,
    items: String,
    id: String,
}

fn without_query(path: &str) -> &str {
    path.split('?').next().unwrap_or_default()
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

/// Whether `found` has all that `wanted` has.
fn holds(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(fields)) => fields
            .iter()
            .all(|(name, value)| holds(&found[name], value)),
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len() && found.iter().zip(wanted).all(|it| holds(it.0, it.1))
        }
        (Value::Null, Value::Array(wanted)) => wanted.is_empty(),
        (Value::Number(one), Value::Number(other)) if one.is_f64() || other.is_f64() => {
            one.as_f64() == other.as_f64()
        }
        _ => found == wanted,
    }
}

impl JsonExternal {
    /// A query in `path` is used only for reading.
    pub fn new(endpoint: &str, path: impl Into<String>, body: impl Serialize) -> Self {
        Self {
            endpoint: endpoint.into(),
            path: path.into(),
            body: json!(body),
            compared: None,
            create_at: None,
            update_with: "PUT".into(),
            write_at: None,
            list: None,
            needs_reply: false,
        }
    }

    /// Compares these fields in place of the body. Use this if the server does not show what it
    /// is sent, such as a password.
    pub fn compare(mut self, fields: impl Serialize) -> Self {
        self.compared = Some(json!(fields));
        self
    }

    /// Creates it by a POST to this path, in place of a PUT to its own.
    pub fn create_at(mut self, path: impl Into<String>) -> Self {
        self.create_at = Some(path.into());
        self
    }

    /// Updates it with this method, in place of PUT.
    pub fn update_with(mut self, method: &str) -> Self {
        self.update_with = method.into();
        self
    }

    /// Writes and deletes it at another path than the one at which it is read.
    pub fn write_at(mut self, path: impl Into<String>) -> Self {
        self.write_at = Some(path.into());
        self
    }

    /// For a server that assigns the id. The external is the item of the list at `path` that has
    /// the body's values for `keys`, and is created by a POST there. Its own path has `{id}` in it.
    pub fn listed_at(mut self, path: impl Into<String>, keys: &[&str]) -> Self {
        self.list = Some(List {
            path: path.into(),
            keys: keys
                .iter()
                .map(|key| (key.to_string(), self.body[key].clone()))
                .collect(),
            items: String::new(),
            id: "/id".into(),
        });
        self
    }

    /// After [`listed_at`](Self::listed_at): JSON Pointers to the list in the reply, and to the id
    /// in an item. The defaults are the whole reply and `/id`.
    pub fn pointers(mut self, items: &str, id: &str) -> Self {
        if let Some(list) = &mut self.list {
            (list.items, list.id) = (items.into(), id.into());
        }
        self
    }

    /// The reply to its creation holds something that is told only once, such as a token. If that
    /// reply is lost, it is deleted and created again. An update would replace the reply, so a change
    /// to the body recreates it too, once that is confirmed. See [`Request::last_reply`].
    pub fn needs_reply(mut self) -> Self {
        self.needs_reply = true;
        self
    }

    /// The external's name. It is the path, or that of the list with the keys as a query.
    pub fn name(&self) -> String {
        let Some(list) = &self.list else {
            return without_query(&self.path).into();
        };
        let mut keys = Vec::from_iter(list.keys.iter());
        keys.sort_by_key(|it| it.0);
        let keys = keys
            .iter()
            .map(|(key, value)| format!("{key}={}", escape(&text_of(value))));
        format!(
            "{}?{}",
            without_query(&list.path),
            Vec::from_iter(keys).join("&")
        )
    }

    fn unexpected(&self, fault: &str) -> Error {
        let path = self.list.as_ref().map_or(&self.path, |it| &it.path);
        Error::stalled(
            "UnexpectedReply",
            format!("GET {path} at the endpoint {} {fault}", self.endpoint),
        )
    }

    /// The document as the server has it, or `None` if it does not exist.
    pub fn read<P: Parented>(&self, request: &Request<P>) -> Result<Option<Value>> {
        let path = self.list.as_ref().map_or(&self.path, |it| &it.path);
        let reply = request.http_get(&self.endpoint, path)?;
        if reply.is_not_found() {
            return Ok(None);
        } else if !reply.is_success() {
            return Err(self.unexpected(&format!("answers {}", reply.status)));
        }
        let found: Value = reply
            .json()
            .map_err(|_| self.unexpected("answers with no JSON"))?;
        let Some(list) = &self.list else {
            return Ok(Some(found));
        };

        let items = found.pointer(&list.items).and_then(Value::as_array);
        let items = items.ok_or_else(|| self.unexpected("answers with no list"))?;
        let is_it = |item: &&Value| list.keys.iter().all(|(key, value)| item[key] == *value);
        let is_next = |(name, value): &(String, String)| {
            name == "link" && value.replace('"', "").contains("rel=next")
        };
        match Vec::from_iter(items.iter().filter(is_it))[..] {
            [] if reply.headers.iter().any(is_next) => {
                Err(self.unexpected("answers with one of several pages"))
            }
            [] => Ok(None),
            [item] => Ok(Some(item.clone())),
            _ => Err(self.unexpected("lists it more than once")),
        }
    }

    /// Reads it, and adds it to the response with the request that brings it up to date, if it needs one.
    pub fn add_to<'a, P: Parented>(
        &self,
        request: &Request<P>,
        response: &'a mut Response<P>,
    ) -> Result<&'a mut Child> {
        let path = self
            .write_at
            .as_deref()
            .unwrap_or(without_query(&self.path));
        let write = match self.read(request)? {
            Some(found) => self.update(request, &found, path)?,
            None => {
                let list = self.list.as_ref().map(|it| without_query(&it.path));
                let post = self.create_at.as_deref().or(list);
                let create = post.map_or(HttpRequest::new("PUT", path), |it| {
                    HttpRequest::new("POST", it)
                });
                Some(create.json(&self.body))
            }
        };
        let delete = HttpRequest::new("DELETE", path);
        let child = response.add_external(&self.endpoint, &self.name(), write, Some(delete));
        if let Some(list) = &self.list {
            child.look_up_id(&list.path, &list.items, &list.keys, &list.id);
        }
        Ok(child)
    }

    fn update<P: Parented>(
        &self,
        request: &Request<P>,
        found: &Value,
        path: &str,
    ) -> Result<Option<HttpRequest>> {
        let name = self.name();
        // The host adopts it or reports that its name is taken. Until then it is someone else's.
        if !request.owns_external(&self.endpoint, &name) {
            return Ok(None);
        }
        let mut path = path.to_owned();
        if let Some(list) = &self.list {
            let id = found.pointer(&list.id).filter(|it| !it.is_null());
            let id = id.ok_or_else(|| self.unexpected("lists it with no id"))?;
            path = path.replace("{id}", &escape(&text_of(id)));
        }
        let is_current = holds(found, self.compared.as_ref().unwrap_or(&self.body));
        if self.needs_reply && !(is_current && request.last_reply(&self.endpoint, &name).is_some())
        {
            return Ok(Some(HttpRequest::new("DELETE", path)));
        }
        Ok((!is_current).then(|| HttpRequest::new(&self.update_with, path).json(&self.body)))
    }
}
