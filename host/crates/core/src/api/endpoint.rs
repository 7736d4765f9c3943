//! The endpoints in a WasmController's spec. The doc comments here are the CRD's field descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Adoption, Period, Prune, SecretRef,
    controller::{LABEL_PATTERN, SUBDOMAIN_PATTERN, is_default},
};

/// An HTTP API, and what the plugin may ask of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("required" = ["name", "url"]))]
pub struct Endpoint {
    /// The name by which the plugin refers to the endpoint.
    #[schemars(length(max = 63), pattern(LABEL_PATTERN))]
    pub name: String,
    /// The URL to which the plugin's paths are appended. It has no user name, query or fragment.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 2048))]
    pub url: String,
    /// The URL under which the host records this system's externals. If the system moves, set this field to the URL
    /// that it had first. The default is url.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048))]
    pub same_as: Option<String>,
    /// How the host logs in. The plugin never sees the login.
    #[serde(default, skip_serializing_if = "is_default")]
    pub auth: Auth,
    /// Certificate authorities to trust besides the system's, as PEM or as PEM in base64.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub ca_bundle: String,
    /// Allows an http:// URL that is not on loopback, over which the login travels unencrypted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub insecure: bool,
    /// Headers that the host adds to every request, such as an API version.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub headers: BTreeMap<String, String>,
    /// Globs for the paths that the plugin may use. {namespace} and {name} are the parent's. A * matches within one
    /// segment, and a final /** matches one or more segments. A query may have only the parameters that the glob lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 128), inner(length(max = 1024)))]
    pub paths: Vec<String>,
    /// The methods that the plugin may use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub methods: Vec<Method>,
    /// The headers that the plugin may set, besides Accept, Content-Type, If-Match, If-None-Match and Idempotency-Key.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub allow_headers: Vec<String>,
    /// A path that answers a GET with success only if the login is valid. Only the host sees the reply.
    /// An endpoint that allows DELETE needs one.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub login_check: Option<String>,
    /// Whether a parent adopts an external that exists already. Uncontrolled adopts an external that is no other
    /// parent's. The default is Never.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adoption: Adoption,
    /// With Confirm, the host deletes an external of a parent that stays only after someone runs `oarlock prune`, or
    /// approves a held rollout that warned of the loss. The default is Confirm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prune: Option<Prune>,
    /// How often the host reads each path again that a parent depends on. The default is 1m.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub poll_interval: Option<Period>,
    /// The most requests that the host sends in a second. The default is 20.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100_000))]
    pub requests_per_second: Option<u32>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "UPPERCASE")]
pub enum Method {
    Get,
    Put,
    Post,
    Patch,
    Delete,
}

impl Method {
    const ALL: [Self; 5] = [Self::Get, Self::Put, Self::Post, Self::Patch, Self::Delete];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Get => "GET",
            Self::Put => "PUT",
            Self::Post => "POST",
            Self::Patch => "PATCH",
            Self::Delete => "DELETE",
        }
    }

    /// Accepts the name in either case.
    pub fn parse(name: &str) -> Option<Self> {
        let mut all = Self::ALL.into_iter();
        all.find(|it| it.as_str().eq_ignore_ascii_case(name))
    }

    /// Whether sending the same request twice has the effect of sending it once.
    pub fn is_idempotent(self) -> bool {
        !matches!(self, Self::Post | Self::Patch)
    }
}

impl std::fmt::Display for Method {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.bearer), has(self.basic), has(self.header), has(self.oauth2)].filter(it, it).size() <= 1",
    "message": "give only one of bearer, basic, header and oauth2",
}]))]
pub struct Auth {
    /// Sends a token in the header Authorization.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bearer: Option<TokenAuth>,
    /// Sends the Secret's keys username and password.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basic: Option<SecretAuth>,
    /// Sends a token in a header of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<HeaderAuth>,
    /// Gets a token with OAuth's client credentials, which are the Secret's keys client-id and client-secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oauth2: Option<OAuth2Auth>,
    /// Presents the client certificate in the Secret's keys tls.crt and tls.key. It can be combined with another login.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tls: Option<SecretAuth>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenAuth {
    /// The token, in a Secret of the host's namespace.
    pub secret_ref: SecretKeyRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretAuth {
    /// A Secret of the host's namespace.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeaderAuth {
    /// The header's name, such as X-Vault-Token.
    #[schemars(length(max = 128))]
    pub name: String,
    /// The header's value, in a Secret of the host's namespace.
    pub secret_ref: SecretKeyRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OAuth2Auth {
    /// The URL at which the host asks for a token.
    #[schemars(length(max = 2048))]
    pub token_url: String,
    /// The scopes to ask for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scopes: Vec<String>,
    /// More parameters for the token request, such as audience.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
    /// A Secret of the host's namespace.
    pub secret_ref: SecretRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern(SUBDOMAIN_PATTERN))]
    pub name: String,
    /// The key in the Secret. The default is token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

impl Endpoint {
    /// The fields that a plugin may ask for. Only an administrator sets the others.
    pub fn as_request(&self) -> Self {
        Self {
            name: self.name.clone(),
            paths: self.paths.clone(),
            methods: self.methods.clone(),
            allow_headers: self.allow_headers.clone(),
            login_check: self.login_check.clone(),
            adoption: self.adoption,
            prune: self.prune,
            ..Self::default()
        }
    }

    pub fn confirms_prunes(&self) -> bool {
        self.prune != Some(Prune::Auto)
    }

    pub fn poll_interval(&self) -> std::time::Duration {
        self.poll_interval.unwrap_or(Period::seconds(60)).0
    }

    pub fn requests_per_second(&self) -> u32 {
        self.requests_per_second.unwrap_or(20)
    }
}
