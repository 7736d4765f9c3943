//! Finds the credentials for an image: in a pull secret as the kubelet does, or in the user's Docker config.

use anyhow::{Context, Result};
use docker_credential::DockerCredential;
use oci_spec::distribution::Reference;
use serde_json::{Value, json};
use wildmatch::WildMatch;

const DOCKER_HUB: &str = "docker.io";
/// The name under which `docker login` stores Docker Hub.
const DOCKER_HUB_INDEX: &str = "index.docker.io";

/// The credentials that `docker login` has stored for the image's registry, if any.
pub(crate) fn of_user(image: &Reference) -> Option<DockerCredential> {
    let server = match image.registry() {
        DOCKER_HUB => format!("https://{DOCKER_HUB_INDEX}/v1/"),
        other => other.into(),
    };
    docker_credential::get_credential(&server).ok()
}

/// Takes the most specific entry that matches from a `.dockerconfigjson`.
pub(crate) fn in_pull_secret(image: &Reference, docker_config: &[u8]) -> Result<DockerCredential> {
    let config: Value =
        serde_json::from_slice(docker_config).context("its pull secret is not JSON")?;
    let entries = || {
        let entries = config["auths"].as_object().into_iter().flatten();
        entries.map(|(key, entry)| (pattern_of(key), entry))
    };
    // The most specific pattern sorts last: a longer path after a shorter one, and a letter after `*`.
    let best = entries()
        .filter(|(pattern, _)| matches(pattern, image))
        .max_by(|(a, _), (b, _)| a.cmp(b));
    let for_docker_hub = || {
        entries().find(|(pattern, _)| pattern == DOCKER_HUB_INDEX && image.registry() == DOCKER_HUB)
    };
    let name = format!("{}/{}", image.registry(), image.repository());
    let (_, entry) = best
        .or_else(for_docker_hub)
        .with_context(|| format!("its pull secret has no credentials for {name}"))?;

    // Only this entry is passed on. The secret could also name a credential helper, which is a program
    // that the host would then run.
    let config = json!({"auths": {"entry": entry}}).to_string();
    docker_credential::get_credential_from_reader(config.as_bytes(), "entry")
        .ok()
        .with_context(|| format!("the entry for {name} in its pull secret is malformed"))
}

/// A key without its scheme, and without the `/v1/` or `/v2/` of the registry's API.
fn pattern_of(key: &str) -> String {
    let key = key.split_once("://").map_or(key, |(_, rest)| rest);
    let (host, path) = key.split_once('/').unwrap_or((key, ""));
    let path = ["v1/", "v2/"]
        .iter()
        .find_map(|api| path.strip_prefix(api))
        .unwrap_or(path);
    match path {
        "" => host.into(),
        path => format!("{host}/{path}"),
    }
}

/// A wildcard stands for part of one label of the host's name. The port must be the same, and the path
/// is a prefix.
fn matches(pattern: &str, image: &Reference) -> bool {
    fn labels_and_port(host: &str) -> (Vec<&str>, &str) {
        let (name, port) = host.rsplit_once(':').unwrap_or((host, ""));
        (name.split('.').collect(), port)
    }

    let (host, path) = pattern.split_once('/').unwrap_or((pattern, ""));
    let (patterns, port) = labels_and_port(host);
    let (labels, image_port) = labels_and_port(image.registry());
    let mut pairs = patterns.iter().zip(&labels);
    port == image_port
        && patterns.len() == labels.len()
        && pairs.all(|(pattern, label)| WildMatch::new(pattern).matches(label))
        && image.repository().starts_with(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The key whose entry is chosen.
    fn chosen(image: &str, keys: &[&str]) -> Option<String> {
        let entry = |key: &&str| (key.to_string(), json!({"username": key, "password": "p"}));
        let config = json!({"auths": serde_json::Map::from_iter(keys.iter().map(entry))});
        match in_pull_secret(&image.parse().unwrap(), config.to_string().as_bytes()).ok()? {
            DockerCredential::UsernamePassword(user, _) => Some(user),
            DockerCredential::IdentityToken(_) => panic!("there is no token"),
        }
    }

    #[test]
    fn a_key_may_have_a_scheme_a_path_or_a_wildcard() {
        for (image, key, is_match) in [
            ("team/app", "docker.io", true),
            ("team/app", "https://index.docker.io/v1/", true),
            ("a.example/team/app", "https://index.docker.io/v1/", false),
            ("a.example/team/app", "https://a.example/v2/", true),
            ("a.example/team/app", "a.example/team", true),
            ("a.example/other/app", "a.example/team", false),
            ("eu.a.example/app", "*.a.example", true),
            ("x.eu.a.example/app", "*.a.example", false),
            ("a.example:5000/app", "a.example", false),
            ("a.example:5000/app", "http://a.example:5000", true),
        ] {
            assert_eq!(
                chosen(image, &[key]).is_some(),
                is_match,
                "{key} for {image}"
            );
        }
    }

    #[test]
    fn the_most_specific_key_wins() {
        let keys = ["*.example", "a.example/team", "a.example"];
        assert_eq!(
            chosen("a.example/team/app", &keys).unwrap(),
            "a.example/team"
        );
        assert_eq!(chosen("a.example/app", &keys).unwrap(), "a.example");
        assert_eq!(chosen("b.example/app", &keys).unwrap(), "*.example");
    }
}
