//! The part of a request that is about endpoints. The URL and the login are an administrator's, so an endpoint never
//! leaves a spec. One that no plugin asks for any more only loses its paths.

use oarlock_core::api::{Adoption, Endpoint};

use super::{
    Dropped,
    request::{add_missing, merge_field, merge_rules},
};

fn find<'a>(endpoints: &'a [Endpoint], name: &str) -> Option<&'a Endpoint> {
    endpoints.iter().find(|it| it.name == name)
}

fn find_or_add<'a>(endpoints: &'a mut Vec<Endpoint>, name: &str) -> &'a mut Endpoint {
    let index = endpoints
        .iter()
        .position(|it| it.name == name)
        .unwrap_or_else(|| {
            endpoints.push(Endpoint {
                name: name.into(),
                ..Endpoint::default()
            });
            endpoints.len() - 1
        });
    &mut endpoints[index]
}

/// Like [`merge_rules`], for the paths, the methods and the headers of each endpoint.
pub(super) fn merge(
    granted: &mut Vec<Endpoint>,
    last: Option<&[Endpoint]>,
    new: &mut Vec<Endpoint>,
    dropped: Dropped,
) {
    let asked = new.len();
    // The host still needs the methods, to delete what is left at such an endpoint.
    for old in last.unwrap_or_default() {
        if find(new, &old.name).is_none() && find(granted, &old.name).is_some() {
            new.push(Endpoint {
                paths: Vec::new(),
                ..old.clone()
            });
        }
    }

    let nothing = Endpoint::default();
    for new in new.iter_mut() {
        let is_known = find(granted, &new.name).is_some();
        let last = last.map(|all| {
            find(all, &new.name)
                .filter(|_| is_known)
                .unwrap_or(&nothing)
        });
        let granted = find_or_add(granted, &new.name);
        merge_rules(
            &mut granted.paths,
            last.map(|it| &it.paths[..]),
            &mut new.paths,
            dropped,
            |_| (),
        );
        merge_rules(
            &mut granted.methods,
            last.map(|it| &it.methods[..]),
            &mut new.methods,
            dropped,
            |_| (),
        );
        let headers = last.map(|it| &it.allow_headers[..]);
        merge_rules(
            &mut granted.allow_headers,
            headers,
            &mut new.allow_headers,
            dropped,
            |_| (),
        );

        let last = last.unwrap_or(&nothing);
        merge_field(
            &mut granted.login_check,
            &last.login_check,
            &new.login_check,
        );
        merge_field(&mut granted.adoption, &last.adoption, &new.adoption);
        merge_field(&mut granted.prune, &last.prune, &new.prune);
    }
    if dropped == Dropped::Removed {
        new.truncate(asked);
    }
}

/// Gives `endpoints` all the access that the `others` have.
pub(super) fn add(endpoints: &mut Vec<Endpoint>, others: &[Endpoint]) {
    for other in others {
        let endpoint = find_or_add(endpoints, &other.name);
        add_missing(&mut endpoint.paths, &other.paths);
        add_missing(&mut endpoint.methods, &other.methods);
        add_missing(&mut endpoint.allow_headers, &other.allow_headers);
        if other.adoption != Adoption::Never {
            endpoint.adoption = other.adoption;
        }
        if !other.confirms_prunes() {
            endpoint.prune = other.prune;
        }
    }
}

/// Takes from `endpoints` the access that `allowed` lacks.
pub(super) fn keep_within(endpoints: &mut Vec<Endpoint>, allowed: &[Endpoint]) {
    endpoints.retain_mut(|endpoint| {
        let Some(allowed) = find(allowed, &endpoint.name) else {
            return false;
        };
        endpoint.paths.retain(|it| allowed.paths.contains(it));
        endpoint.methods.retain(|it| allowed.methods.contains(it));
        endpoint
            .allow_headers
            .retain(|it| allowed.allow_headers.contains(it));
        if allowed.adoption == Adoption::Never {
            endpoint.adoption = Adoption::Never;
        }
        if allowed.confirms_prunes() && !endpoint.confirms_prunes() {
            endpoint.prune = None;
        }
        true
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::install::{AccessRequest, request::tests::draft};

    fn asking_for(paths: &[&str]) -> AccessRequest {
        let broker = json!({"name": "broker", "paths": paths, "methods": ["GET", "DELETE"]});
        let endpoints = Vec::from_iter((!paths.is_empty()).then_some(broker));
        serde_json::from_value(json!({"endpoints": endpoints})).unwrap()
    }

    #[test]
    fn paths_follow_the_plugin_through_a_rollout_and_its_undo_and_the_url_stays() {
        let mut resource = draft(json!({}));
        asking_for(&["/a"])
            .merge_into(&mut resource, Dropped::Kept)
            .unwrap();
        resource.spec.endpoints[0].url = "https://broker.example".into();

        assert!(asking_for(&["/b"]).exceeds(&resource));
        asking_for(&["/b"])
            .merge_into(&mut resource, Dropped::Kept)
            .unwrap();
        assert_eq!(resource.spec.endpoints[0].paths, ["/a", "/b"]);
        asking_for(&["/b"]).narrow(&mut resource).unwrap();
        assert_eq!(resource.spec.endpoints[0].paths, ["/b"]);

        assert!(
            !asking_for(&["/a", "/never"])
                .restore(&mut resource)
                .unwrap()
        );
        assert_eq!(resource.spec.endpoints[0].paths, ["/b", "/a"]);

        asking_for(&[]).narrow(&mut resource).unwrap();
        let left = json!([{"name": "broker", "url": "https://broker.example", "methods": ["GET", "DELETE"]}]);
        assert_eq!(json!(resource.spec.endpoints), left);
    }

    #[test]
    fn a_path_that_an_administrator_has_narrowed_stays_so() {
        let mut resource = draft(json!({}));
        asking_for(&["/*"])
            .merge_into(&mut resource, Dropped::Kept)
            .unwrap();
        resource.spec.endpoints[0].paths = vec!["/shop".into()];
        asking_for(&["/*"])
            .merge_into(&mut resource, Dropped::Kept)
            .unwrap();
        assert_eq!(resource.spec.endpoints[0].paths, ["/shop"]);
    }
}
