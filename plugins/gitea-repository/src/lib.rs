//! Each Repository gets a repository in the Gitea organization that has its namespace's name, and a Secret with a token
//! for it. Gitea's tokens reach all that their user can, so each repository gets a user of its own.

use k8s_openapi::api::core::v1::Secret;
use oarlock_sdk::{JsonExternal, Reconcile, Request, Response, Result, Value, json, plugin};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const GITEA: &str = "gitea";

#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "examples.oarlock.dev",
    version = "v1",
    kind = "Repository",
    namespaced
)]
pub struct RepositorySpec {
    /// The text that Gitea shows beside the repository's name.
    #[serde(default)]
    description: String,
    /// Whether everyone may read the repository.
    #[serde(default)]
    public: bool,
    /// Whether the repository stays in Gitea when this Repository is deleted.
    #[serde(default)]
    retain: bool,
}

plugin!(Repositories {
    parent: Repository,
    children: [Secret],
    endpoints: ["gitea" {
        paths: [
            "/orgs/{namespace}/repos",
            "/repos/{namespace}/{name}",
            "/repos/{namespace}/{name}/collaborators/{namespace}.{name}",
            "/admin/users",
            "/admin/users/{namespace}.{name}",
            "/users/{namespace}.{name}",
            "/users/{namespace}.{name}/tokens",
            "/users/{namespace}.{name}/tokens/*",
        ],
        methods: ["GET", "PUT", "POST", "PATCH", "DELETE"],
        login_check: "/user",
    }],
});

impl Reconcile for Repositories {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let spec = &request.parent_without_status().spec;
        let (organization, name) = (request.namespace(), request.name());
        let (path, user) = (
            format!("/repos/{organization}/{name}"),
            format!("{organization}.{name}"),
        );

        let body = json!({"name": name, "description": spec.description, "private": !spec.public});
        let repository = JsonExternal::new(GITEA, &path, body)
            .create_at(format!("/orgs/{organization}/repos"))
            .update_with("PATCH");
        let url = repository.read(request)?.map(|it| it["clone_url"].clone());
        let repository = repository.add_to(request, response)?;
        if spec.retain {
            repository.retain();
        }
        let repository = repository.id();

        // Nobody needs the user's password, so it is stored nowhere. It is made only while the user is missing, since
        // the host cannot reuse an answer that has random bytes in it.
        let account = |password: String| {
            let body = json!({"username": user, "email": format!("{user}@noreply.example"), "password": password, "must_change_password": false});
            JsonExternal::new(GITEA, format!("/users/{user}"), body)
                .compare(json!({}))
                .create_at("/admin/users")
                .write_at(format!("/admin/users/{user}"))
        };
        let is_missing = account(String::new()).read(request)?.is_none();
        let password = if is_missing {
            request.password("", "")
        } else {
            String::new()
        };
        let account = account(password)
            .add_to(request, response)?
            .after(repository)
            .id();

        // Gitea answers this read with no body, and with 422 while the user is missing.
        if is_missing {
            response.incomplete("waiting for the repository's user");
            return Ok(());
        }
        let access = JsonExternal::new(
            GITEA,
            format!("{path}/collaborators/{user}"),
            json!({"permission": "write"}),
        );
        let access = access
            .compare(json!({}))
            .add_to(request, response)?
            .after(account)
            .id();

        // Gitea tells a token only in the reply to its creation. The host keeps that reply.
        let tokens = format!("/users/{user}/tokens");
        let body = json!({"name": "oarlock", "scopes": ["write:repository"]});
        let token = JsonExternal::new(GITEA, format!("{tokens}/{{id}}"), body)
            .listed_at(tokens, &["name"])
            .needs_reply();
        let created = token.add_to(request, response)?.after(access).id();
        let reply = request.last_reply(GITEA, &token.name());
        let reply: Value = reply.map_or(Ok(Value::Null), |it| it.json())?;
        if reply["sha1"].is_null() {
            response.incomplete("waiting for the repository's token");
            return Ok(());
        }

        let data = json!({"username": user, "password": reply["sha1"]});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data});
        response.add(secret).after(created);
        response.set_status(json!({"url": url}));
        Ok(())
    }
}
