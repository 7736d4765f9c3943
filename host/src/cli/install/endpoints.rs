//! Checks a controller's endpoints before `load` stores them.

use anyhow::{Result, bail};
use oarlock_core::{
    api::{API_VERSION, ExternalSpec},
    model::{Grant, Object, marks, record, text},
};
use oarlock_endpoints::{Client, Surroundings};
use oarlock_kube::{Api, Resource};
use oarlock_manifests::install::Draft;

use crate::{cli::Global, output::spinner};

/// Fails if an endpoint that has changed refuses its login, or if the change would strand externals. An endpoint that
/// cannot be reached from here is left to the host, which tries every login before it serves.
pub async fn check(global: &Global, api: &Api, old: Option<&Draft>, new: &Draft) -> Result<()> {
    let known = old.map_or(&[][..], |it| &it.spec.endpoints);
    if new.spec.endpoints == known {
        return Ok(());
    }
    check_records(global, api, new).await?;

    let surroundings = Surroundings::read_only(api, &global.host_namespace);
    for endpoint in new
        .spec
        .endpoints
        .iter()
        .filter(|it| !known.contains(it) && !it.paths.is_empty())
    {
        let _spinner = spinner(&format!("trying the endpoint {}", endpoint.name));
        match Client::new(&global.as_reached(endpoint), &surroundings)?
            .try_login()
            .await
        {
            Ok(()) if endpoint.login_check.is_none() => {
                note!("the endpoint {} answers", endpoint.name)
            }
            Ok(()) => note!("the endpoint {} accepts its login", endpoint.name),
            Err(problem) if problem.stalled => bail!("{}", text::printable(&problem.message)),
            Err(problem) => note!(
                "{}; the host will try that itself",
                text::printable(&problem.message)
            ),
        }
    }
    Ok(())
}

fn labels_of_records(controller: &str) -> String {
    format!("{}={controller}", marks::CONTROLLER)
}

/// A controller's records of one kind. It is empty if they cannot be listed, as when the kind is not served yet.
pub async fn list_records(global: &Global, api: &Api, kind: &str, controller: &str) -> Vec<Object> {
    let (records, labels) = (
        Resource::known(API_VERSION, kind, true),
        labels_of_records(controller),
    );
    let listed = api.list(&records, &global.host_namespace, &labels).await;
    listed.unwrap_or_default()
}

async fn check_records(global: &Global, api: &Api, resource: &Draft) -> Result<()> {
    // The host never sends a delete to another system, whatever is found here.
    let mut stranded = list_records(global, api, "External", resource.name()).await;
    let grant = Grant {
        endpoints: resource.spec.endpoints.clone(),
        ..Grant::default()
    };
    stranded.retain(|it| grant.endpoints_of(&it.key).next().is_none());
    let Some(first) = stranded.first() else {
        return Ok(());
    };
    let ExternalSpec { endpoint, url, .. } = record::spec_of(first)?;
    let (namespace, labels) = (&global.host_namespace, labels_of_records(resource.name()));
    bail!(
        "{} made at {url}, which the endpoint {endpoint} no longer names; if that system has only moved, add \
         same-as={url} to --endpoint. To leave them there and start afresh, first run \
         `kubectl delete externals.oarlock.dev -n {namespace} -l {labels}`",
        text::count(stranded.len(), "external was", "externals were")
    )
}
