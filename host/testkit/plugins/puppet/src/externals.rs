//! The parts of a script that are about endpoints. The default endpoint is `api`.

use serde_json::{Value, json};

use super::{list, text};
use crate::oarlock::plugin::{
    http::{self, HttpReply, HttpRequest},
    reconciliation::{Child, Request, Response},
    types::Failure,
};

fn endpoint_of(given: &Value) -> &str {
    given["endpoint"].as_str().unwrap_or("api")
}

fn body_of(reply: &HttpReply) -> Value {
    serde_json::from_slice(&reply.body).unwrap_or_default()
}

fn http_request(method: &str, path: &str, given: &Value) -> HttpRequest {
    let header = |pair: &Value| (text(&pair[0]).into(), text(&pair[1]).into());
    HttpRequest {
        method: method.into(),
        path: path.into(),
        headers: list(&given["headers"]).map(header).collect(),
        body: given
            .get("body")
            .map(Value::to_string)
            .unwrap_or_default()
            .into(),
    }
}

/// Adds the document at `path`, or else the item of `list` that has the body's name. A failed read counts as an absent
/// document, as it would in a careless plugin. With `blind`, nothing is read. With `needsReply`, it starts over if the
/// reply to its creation is lost.
pub fn add(given: &Value, request: &Request, response: &Response) -> Child {
    let (endpoint, body, list_path) = (endpoint_of(given), &given["body"], given["list"].as_str());
    let read = list_path.unwrap_or(text(&given["path"]));
    let (name, path) = match list_path {
        Some(path) => (
            format!("{path}/{}", text(&body["name"])),
            format!("{path}/{{id}}"),
        ),
        None => (given["name"].as_str().unwrap_or(read).into(), read.into()),
    };

    let reply = (given["blind"] != true)
        .then(|| http::get(endpoint, read).ok())
        .flatten();
    let mut found = reply.filter(|it| it.status == 200).map(|it| body_of(&it));
    if list_path.is_some() {
        found = found.and_then(|all| list(&all).find(|it| it["name"] == body["name"]).cloned());
    }
    let write = match found {
        None => Some(http_request(
            if list_path.is_some() { "POST" } else { "PUT" },
            read,
            given,
        )),
        Some(_) if !request.owns_external(endpoint, &name) => None,
        Some(found) => {
            let path = path.replace("{id}", &found["id"].to_string());
            let mut fields = body.as_object().into_iter().flatten();
            if given["needsReply"] == true && request.last_reply(endpoint, &name).is_none() {
                Some(http_request("DELETE", &path, &Value::Null))
            } else {
                (fields.any(|(name, value)| found[name] != *value))
                    .then(|| http_request("PUT", &path, given))
            }
        }
    };

    let delete = http_request("DELETE", &path, &given["delete"]);
    let child = response.add_external(endpoint, &name, write.as_ref(), Some(&delete));
    if list_path.is_some() {
        child.look_up_id(read, "", &json!({"name": body["name"]}).to_string(), "/id");
    }
    child
}

/// Takes the steps `gets`, `manyExternals`, `deleteExternals`, `keepToken` and `findReversed`. Returns their results.
pub fn play(script: &Value, request: &Request, response: &Response) -> Result<Vec<Value>, Failure> {
    let endpoint = endpoint_of(script);
    let mut found = Vec::new();
    for path in list(&script["gets"]) {
        let reply = http::get(endpoint, text(path))?;
        found.push(json!([
            reply.status,
            reply.headers,
            String::from_utf8_lossy(&reply.body)
        ]));
    }
    let many = &script["manyExternals"];
    for index in 0..many["count"].as_u64().unwrap_or(0) {
        add(
            &json!({"path": format!("{}{index}", text(&many["prefix"])), "body": {"size": 1}}),
            request,
            response,
        );
    }
    for name in list(&script["deleteExternals"]) {
        response.delete_external(endpoint, text(name));
    }
    // The token in an external's last reply goes into a Secret.
    if let Some([external, secret]) = script["keepToken"].as_array().map(Vec::as_slice) {
        match request
            .last_reply(endpoint, text(external))
            .and_then(|it| body_of(&it).get("token").cloned())
        {
            Some(token) => {
                let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret}, "stringData": {"token": token}});
                response.add_child(&secret.to_string());
            }
            None => response.incomplete("it has no token"),
        }
    }
    found.extend(list(&script["findReversed"]).map(|it| is_in_memory(text(it)).into()));
    Ok(found)
}

/// Whether the plugin's memory holds the reverse of this text. It is given reversed, so that the script is not found.
#[cfg(target_family = "wasm")]
#[allow(unsafe_code)]
fn is_in_memory(reversed: &str) -> bool {
    let end = std::arch::wasm32::memory_size::<0>() << 16;
    // SAFETY: every address below `end` can be read.
    let byte = |address: usize| unsafe { std::ptr::read_volatile(address as *const u8) };
    (1..end - reversed.len()).any(|start| {
        reversed
            .bytes()
            .rev()
            .zip(start..)
            .all(|(it, at)| byte(at) == it)
    })
}

#[cfg(not(target_family = "wasm"))]
fn is_in_memory(_: &str) -> bool {
    false
}
