//! Each Queue gets a queue in RabbitMQ. Each of its users gets a login there, which is kept in a Secret.
//!
//! Every name in the broker begins with the namespace and a dot. A namespace's name has no dot, so the paths below
//! keep each namespace to its own queues and users.

use std::collections::BTreeMap;

use base64::prelude::*;
use k8s_openapi::api::core::v1::Secret;
use oarlock_sdk::{
    ChildId, HttpRequest, JsonExternal, Reconcile, Request, Response, Result, Value, escape, json,
    plugin,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const BROKER: &str = "broker";

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "Queue",
    namespaced
)]
#[serde(rename_all = "camelCase")]
pub struct QueueSpec {
    /// The most messages that the queue holds. The default is no limit.
    max_length: Option<u32>,
    /// What each user may do. The login of the user USER is in the Secret QUEUE-USER.
    #[serde(default)]
    users: BTreeMap<String, Access>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
enum Access {
    Read,
    Write,
}

plugin!(Queues {
    parent: Queue,
    children: [Secret],
    endpoints: ["broker" {
        paths: [
            "/queues/%2F/{namespace}.*?disable_stats=*",
            "/policies/%2F/{namespace}.*",
            "/exchanges/%2F/{namespace}.*?disable_stats=*",
            "/bindings/%2F/e/{namespace}.*/q/{namespace}.*",
            "/users/{namespace}.*",
            "/permissions/%2F/{namespace}.*",
        ],
        methods: ["GET", "PUT", "POST", "DELETE"],
        login_check: "/whoami",
    }],
});

impl Reconcile for Queues {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let spec = &request.parent_without_status().spec;
        let name = format!("{}.{}", request.namespace(), request.name());
        let only_this = format!("^{}$", name.replace('.', r"\."));

        // Without the statistics, the reply stays the same while messages pass through.
        let path = format!("/queues/%2F/{name}?disable_stats=true");
        let queue = JsonExternal::new(BROKER, path, json!({"durable": true}));
        let queue = queue.add_to(request, response)?.id();

        // A queue's own arguments cannot change, so its limit is a policy. It is always there, since removing an
        // external waits for a person.
        let definition =
            json!({"max-length": spec.max_length.map_or(i64::from(u32::MAX), i64::from)});
        let policy = json!({"pattern": only_this, "apply-to": "queues", "definition": definition});
        let policy = JsonExternal::new(BROKER, format!("/policies/%2F/{name}"), policy);
        policy.add_to(request, response)?.after(queue);

        add_exchange(request, response, &name, queue)?;
        for (user, access) in &spec.users {
            let allowed = |to: Access| if *access == to { &only_this } else { "" };
            let rights = json!({"configure": "", "read": allowed(Access::Read), "write": allowed(Access::Write)});
            let login = format!("{name}.{user}");
            let account = add_user(request, response, user, &login, queue)?;
            let rights = JsonExternal::new(
                BROKER,
                format!("/permissions/%2F/{}", escape(&login)),
                rights,
            );
            rights.add_to(request, response)?.after(account);
        }
        response.set_status(json!({"queue": name, "exchange": name}));
        Ok(())
    }
}

/// Writers publish to an exchange of the queue's name. The default exchange would let them reach every queue.
fn add_exchange(
    request: &Request<Queues>,
    response: &mut Response<Queues>,
    name: &str,
    queue: ChildId,
) -> Result<()> {
    let path = format!("/exchanges/%2F/{name}?disable_stats=true");
    let exchange = JsonExternal::new(BROKER, path, json!({"type": "fanout", "durable": true}));
    let exchange = exchange.add_to(request, response)?.after(queue).id();

    // The binding goes with the exchange, so it needs no delete.
    let path = format!("/bindings/%2F/e/{name}/q/{name}");
    let reply = request.http_get(BROKER, &path)?;
    let is_bound = reply.is_success() && !reply.json::<Vec<Value>>()?.is_empty();
    let bind = (!is_bound).then(|| HttpRequest::new("POST", &path).json(json!({})));
    response
        .add_external(BROKER, &path, bind, None)
        .after(exchange);
    Ok(())
}

/// The Secret comes first, so that the broker never has a password that is stored nowhere else.
fn add_user(
    request: &Request<Queues>,
    response: &mut Response<Queues>,
    user: &str,
    login: &str,
    queue: ChildId,
) -> Result<ChildId> {
    let name = format!("{}-{user}", request.name());
    let password = request.password(&name, "password");
    let data = json!({"username": login, "password": password});
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
    let secret = response.add(secret).create_only().after(queue).id();

    // The broker shows only a salted hash. Sending that in place of the password lets the two be compared.
    let salt = &Sha256::digest(login)[..4];
    let hash = Sha256::digest([salt, password.as_bytes()].concat());
    let hash = BASE64_STANDARD.encode([salt, &hash[..]].concat());
    let account = json!({"password_hash": hash, "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": []});
    let account = JsonExternal::new(BROKER, format!("/users/{}", escape(login)), account);
    Ok(account.add_to(request, response)?.after(secret).id())
}
