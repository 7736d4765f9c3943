//! An outside system for puppets, and the parts of a script that are about externals and patches.

use super::*;

pub const LOGIN: &str = "the-hosts-own-login-4711";

/// The value of `--endpoint` for an API from [`World::outside_api`].
pub fn endpoint_flag(api: &OutsideApi) -> String {
    format!("api={},bearer=api,poll=1s,rate=1000", api.url)
}

/// What a puppet asks of its endpoint.
pub fn endpoint_request() -> Value {
    let paths = ["/things/{namespace}/*", "/lists/{namespace}/**"];
    json!({"name": "api", "paths": paths, "methods": ["GET", "PUT", "POST", "DELETE"], "loginCheck": "/whoami"})
}

/// The entry of `spec.endpoints` for an API from [`World::outside_api`], with `more`.
pub fn endpoint(api: &OutsideApi, more: Value) -> Value {
    let auth = json!({"bearer": {"secretRef": {"name": "api"}}});
    let settings =
        json!({"url": api.url, "auth": auth, "pollInterval": "1s", "requestsPerSecond": 1000});
    merged(merged(endpoint_request(), settings), more)
}

/// An external of a puppet in `shop`.
pub fn thing(name: &str, size: u32) -> Value {
    json!({"external": {"path": format!("/things/shop/{name}"), "body": {"size": size}}})
}

/// An external whose id the server assigns.
pub fn item(name: &str, size: u32) -> Value {
    json!({"external": {"list": "/lists/shop/all", "body": {"name": name, "size": size}}})
}

/// A patch in a puppet's script.
pub fn patch_of(kind: &str, name: &str, fields: Value) -> Value {
    json!({"patch": merged(rule(kind), json!({"name": name})), "fields": fields})
}

impl World {
    /// Stores a Secret in the host's namespace.
    pub fn set_login(&self, name: &str, values: Value) {
        self.apply(object(
            "Secret",
            &format!("oarlock-system/{name}"),
            json!({"stringData": values}),
        ));
    }

    /// Starts an API that demands [`LOGIN`], and stores that in the Secret `api`.
    pub fn outside_api(&self) -> OutsideApi {
        let api = OutsideApi::start(None);
        api.require("authorization", &format!("Bearer {LOGIN}"));
        self.set_login("api", json!({"token": LOGIN}));
        api
    }
}
