//! Checks an endpoint's settings, and checks a plugin's requests against them.

use url::{Host, Url};

use super::{HttpRequest, paths::Path};
use crate::{
    api::{Endpoint, Method},
    model::{Grant, ObjectKey, Problem, reason, text},
};

/// The headers that every plugin may set.
const HARMLESS_HEADERS: [&str; 5] = [
    "accept",
    "content-type",
    "idempotency-key",
    "if-match",
    "if-none-match",
];
/// The headers that decide where a request goes, or where it ends. Only the client sets them.
const FRAMING_HEADERS: [&str; 7] = [
    "accept-encoding",
    "connection",
    "content-length",
    "host",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// Whether a header with this name, in lower case, carries a login at this endpoint.
pub fn carries_login(endpoint: &Endpoint, name: &str) -> bool {
    let own = endpoint.auth.header.as_ref();
    name.contains("authorization")
        || name.contains("cookie")
        || name.contains("authentication-info")
        || own.is_some_and(|it| it.name.eq_ignore_ascii_case(name))
}

/// The error is the end of a sentence about the URL. It never quotes the URL, which may hold a password.
fn parse_url(text: &str, allows_plain_http: bool) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("is not a URL: {error}"))?;
    let is_loopback = match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    };
    if !["http", "https"].contains(&url.scheme()) {
        Err("begins with neither https:// nor http://".into())
    } else if !url.username().is_empty() || url.password().is_some() {
        Err("has a login in it; put that in a Secret".into())
    } else if url.query().is_some() || url.fragment().is_some() {
        Err("has a query or a fragment".into())
    } else if url.scheme() == "http" && !is_loopback && !allows_plain_http {
        Err("is not encrypted; use https://, or set insecure to allow that".into())
    } else {
        Ok(url)
    }
}

impl Endpoint {
    /// Fails if the fields that a plugin may ask for are invalid.
    pub fn check_request(&self) -> Result<(), Problem> {
        if !text::is_label(&self.name) {
            return Err(self.invalid("its name is not a DNS label, such as broker"));
        }
        for glob in &self.paths {
            Path::parse_glob(glob)
                .map_err(|it| self.invalid(&format!("the path {glob:?} {it}")))?;
        }
        if let Some(path) = &self.login_check {
            Path::parse(path).map_err(|it| self.invalid(&format!("its loginCheck {it}")))?;
        }
        let mut headers = self.allow_headers.iter();
        match headers.find(|it| self.is_the_hosts(&it.to_ascii_lowercase())) {
            Some(name) => Err(self.invalid(&format!("only the host can set the header {name}"))),
            None => Ok(()),
        }
    }

    /// Fails if any setting is invalid. Returns the URL.
    pub fn check(&self) -> Result<Url, Problem> {
        self.check_request()?;
        if self.login_check.is_none() && self.methods.contains(&Method::Delete) {
            return Err(self.invalid(
                "it allows DELETE, and so needs a loginCheck: a path that a valid login can always read, such as /whoami. \
                 That tells a thing that is gone from a wrong URL. The plugin can name one, or add check=PATH to --endpoint",
            ));
        }
        if let Some(url) = &self.same_as {
            parse_url(url, true).map_err(|it| self.invalid(&format!("its sameAs {it}")))?;
        }
        if let Some(oauth2) = &self.auth.oauth2 {
            let url = parse_url(&oauth2.token_url, self.insecure);
            url.map_err(|it| self.invalid(&format!("its tokenUrl {it}")))?;
        }
        let mut headers = self.headers.keys();
        if let Some(name) = headers.find(|it| carries_login(self, &it.to_ascii_lowercase())) {
            return Err(self.invalid(&format!("the header {name} belongs under auth")));
        }
        parse_url(&self.url, self.insecure).map_err(|it| self.invalid(&format!("its URL {it}")))
    }

    fn invalid(&self, fault: &str) -> Problem {
        let message = format!("the endpoint {}: {fault}", text::clipped(&self.name, 64));
        Problem::stalled(reason::INVALID_SPEC, message)
    }

    /// What tells this system from others: its first URL, in one spelling. Without a URL, as in a case, it is the name.
    pub fn identity(&self) -> String {
        match Url::parse(self.same_as.as_ref().unwrap_or(&self.url)) {
            Ok(url) => url.as_str().trim_end_matches('/').into(),
            Err(_) => self.name.clone(),
        }
    }

    fn is_the_hosts(&self, header: &str) -> bool {
        carries_login(self, header) || FRAMING_HEADERS.contains(&header)
    }

    fn allows_header(&self, name: &str) -> bool {
        let is_it = |other: &String| other.eq_ignore_ascii_case(name);
        (HARMLESS_HEADERS.contains(&name) || self.allow_headers.iter().any(is_it))
            && !self.is_the_hosts(name)
            && !self.headers.keys().any(is_it)
    }

    /// Fails unless this parent may make the request.
    pub fn permit(&self, request: &HttpRequest, parent: &ObjectKey) -> Result<(), Problem> {
        let refuse = |cause: &str| Err(self.refusal(request, cause));
        let path = match Path::parse(&request.path) {
            Ok(path) => path,
            Err(fault) => return refuse(&format!("the path {fault}")),
        };
        self.permit_method(request)?;
        let mut globs = self.paths.iter().filter_map(|it| Path::parse_glob(it).ok());
        if !globs.any(|glob| glob.allows(&path, parent)) {
            return refuse(&format!("its paths are {}", text::some_of(&self.paths)));
        }
        for header in &request.headers {
            let name = text::clipped(&header.name, 64);
            if self.is_the_hosts(&header.name) {
                return refuse(&format!("only the host can set the header {name}"));
            } else if !self.allows_header(&header.name) {
                return refuse(&format!("the header {name} is not in its allowHeaders"));
            } else if header.value.contains(char::is_control) {
                return refuse(&format!("the header {name} has a control character"));
            }
        }
        Ok(())
    }

    /// Fails unless the request's method is granted.
    pub fn permit_method(&self, request: &HttpRequest) -> Result<(), Problem> {
        if self.methods.contains(&request.method) {
            return Ok(());
        }
        let methods = Vec::from_iter(self.methods.iter().copied().map(Method::as_str));
        let cause = format!("its methods are [{}]", methods.join(", "));
        Err(self.refusal(request, &cause))
    }

    fn refusal(&self, request: &HttpRequest, cause: &str) -> Problem {
        let name = &self.name;
        Problem::not_granted(format!(
            "{request} is not granted at the endpoint {name}: {cause}"
        ))
    }
}

impl Grant {
    pub fn endpoint(&self, name: &str) -> Result<&Endpoint, Problem> {
        let found = self.endpoints.iter().find(|it| it.name == name);
        found.ok_or_else(|| {
            Problem::not_granted(format!(
                "the endpoint {} is not in spec.endpoints of {}",
                text::clipped(name, 64),
                self.controller
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::{GroupKind, Header};

    fn endpoint(fields: serde_json::Value) -> Endpoint {
        let mut all = json!({"name": "api", "url": "https://api.example", "paths": ["/*"], "methods": ["PUT"]});
        all.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        serde_json::from_value(all).unwrap()
    }

    #[test]
    fn a_url_that_would_leak_the_login_is_refused_and_never_quoted() {
        for (url, fault) in [
            ("http://broker.example", "not encrypted"),
            ("https://me:hunter22@broker.example", "has a login"),
            ("https://broker.example?token=hunter22", "has a query"),
            ("broker.example:15672", "neither https"),
            ("", "not a URL"),
        ] {
            let message = endpoint(json!({"url": url})).check().unwrap_err().message;
            assert!(message.contains(fault), "{message}");
            assert!(!message.contains("hunter22"), "{message}");
        }
        for fields in [
            json!({"url": "http://127.0.0.1:15672/api"}),
            json!({"url": "http://broker.example", "insecure": true}),
        ] {
            endpoint(fields).check().unwrap();
        }
    }

    #[test]
    fn spellings_of_a_url_have_one_identity() {
        let identity = |fields| endpoint(fields).identity();
        let plain = identity(json!({"url": "https://broker.example/api"}));
        assert_eq!(
            identity(json!({"url": "HTTPS://Broker.example:443/api/"})),
            plain
        );
        assert_eq!(
            identity(json!({"sameAs": "https://broker.example/api"})),
            plain
        );
    }

    #[test]
    fn a_plugin_sets_only_the_headers_that_it_is_allowed() {
        let parent = ObjectKey::new(GroupKind::new("v1", "ConfigMap"), "shop", "a");
        let auth = json!({"header": {"name": "X-Token", "secretRef": {"name": "a"}}});
        let granted = endpoint(json!({"allowHeaders": ["X-Reason", "X-Token"], "auth": auth}));
        let may_set = |name: &str| {
            let mut request = HttpRequest::new(Method::Put, "/a");
            request.headers.push(Header {
                name: name.into(),
                value: "b".into(),
            });
            granted.permit(&request, &parent).is_ok()
        };
        assert!(may_set("content-type") && may_set("x-reason"));
        for name in [
            "authorization",
            "cookie",
            "host",
            "x-token",
            "x-http-method-override",
        ] {
            assert!(!may_set(name), "{name}");
        }
    }
}
