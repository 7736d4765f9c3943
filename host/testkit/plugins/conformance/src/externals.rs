//! Turns the arguments of the steps about endpoints into the SDK's types, and back.

use oarlock_sdk::{HttpReply, HttpRequest, JsonExternal, Value, json};

pub const ENDPOINT: &str = "api";

pub fn request_of(given: &Value) -> Option<HttpRequest> {
    let request = HttpRequest::new(given["method"].as_str()?, given["path"].as_str()?);
    Some(match given.get("json") {
        Some(body) => request.json(body),
        None => request,
    })
}

pub fn summary_of(reply: HttpReply) -> Value {
    json!([
        reply.status,
        reply.headers,
        String::from_utf8_lossy(&reply.body)
    ])
}

pub fn json_external(given: &Value) -> JsonExternal {
    let text = |name: &str| given[name].as_str();
    let mut external =
        JsonExternal::new(ENDPOINT, text("path").unwrap_or_default(), &given["body"]);
    if let Some(fields) = given.get("compare") {
        external = external.compare(fields);
    }
    if let Some(path) = text("createAt") {
        external = external.create_at(path);
    }
    if let Some(method) = text("updateWith") {
        external = external.update_with(method);
    }
    if let Some(path) = text("writeAt") {
        external = external.write_at(path);
    }
    if let Some(path) = text("listedAt") {
        let keys = given["keys"].as_array().into_iter().flatten();
        external = external
            .listed_at(path, &Vec::from_iter(keys.filter_map(Value::as_str)))
            .pointers(text("items").unwrap_or(""), text("id").unwrap_or("/id"));
    }
    match given["needsReply"] == true {
        true => external.needs_reply(),
        false => external,
    }
}
