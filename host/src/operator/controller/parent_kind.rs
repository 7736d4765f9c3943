//! Checks that the parent kind, as the cluster serves it, is fit for a controller and its plugin.

use std::sync::Arc;

use oarlock_core::{
    api::{Description, ParentSpec, Role, schema_of},
    model::{Problem, text},
};
use oarlock_engine::Revision;
use oarlock_kube::{Api, ApiError, Resource};
use serde_json::Value;

const INVALID: &str = "InvalidParent";

fn lookup_failed(error: ApiError) -> Problem {
    match error.code {
        403 => Problem::stalled("Forbidden", error.message),
        _ => Problem::waiting(
            "WatchFailed",
            format!("the parent kind cannot be looked up: {error}"),
        ),
    }
}

/// The parent kind, as it was looked up for one generation of the spec.
pub struct ParentKind {
    pub generation: Option<i64>,
    pub resource: Arc<Resource>,
    /// The revision that was found to fit it.
    fitting: Option<Arc<str>>,
}

impl ParentKind {
    pub async fn find(
        api: &Api,
        spec: &ParentSpec,
        generation: Option<i64>,
    ) -> Result<Self, Problem> {
        Ok(Self {
            generation,
            resource: discover(api, spec).await?,
            fitting: None,
        })
    }

    /// Fails if the revision was written for another kind, or needs fields that the live CRD lacks.
    pub async fn check(
        &mut self,
        api: &Api,
        spec: &ParentSpec,
        revision: &Revision,
    ) -> Result<(), Problem> {
        if self.fitting.as_ref() != Some(&revision.id) {
            check_fit(api, spec, &self.resource, revision.plugin.description()).await?;
            self.fitting = Some(revision.id.clone());
        }
        Ok(())
    }
}

async fn discover(api: &Api, spec: &ParentSpec) -> Result<Arc<Resource>, Problem> {
    let kind = &spec.kind;
    let version = &spec.api_version;
    let found = api.discover(version, kind).await.map_err(lookup_failed)?;
    let resource = found.ok_or_else(|| {
        Problem::stalled(
            INVALID,
            format!(
                "the cluster serves no {kind} in {version}; install its CRD, or correct spec.parent"
            ),
        )
    })?;
    if spec.role == Role::Own && !resource.has_status {
        let remedy = "add `subresources: {status: {}}` to its CRD, or use role: Decorate";
        return Err(Problem::stalled(
            INVALID,
            format!("{kind} has no status subresource; {remedy}"),
        ));
    }
    Ok(resource)
}

/// Checks that the plugin was written for this kind, and that the live CRD has every field that it
/// needs. The API server would silently drop a field that the CRD lacks.
async fn check_fit(
    api: &Api,
    spec: &ParentSpec,
    resource: &Resource,
    plugin: &Description,
) -> Result<(), Problem> {
    if let Some(declared) = plugin
        .parent
        .as_ref()
        .filter(|declared| declared.group_kind() != resource.kind)
    {
        let message = format!(
            "the plugin was written for {}, and spec.parent is {}",
            declared.group_kind(),
            resource.kind
        );
        return Err(Problem::stalled("InvalidPlugin", message));
    }

    let crds = Resource::crds();
    let name = format!("{}.{}", resource.plural, resource.kind.group);
    let live = match api.get(&crds, &crds.key("", &name)).await {
        Ok(Some(live)) => live,
        // A built-in kind has no CRD, and an administrator need not grant reading one.
        Ok(None) | Err(ApiError { code: 403, .. }) => return Ok(()),
        Err(error) => return Err(lookup_failed(error)),
    };

    let live = schema_of(&live, &spec.api_version);
    let mut missing = Vec::new();
    if let Some(crd) = &plugin.crd {
        collect_missing(schema_of(crd, &spec.api_version), live, "", &mut missing);
    } else if spec.role == Role::Own {
        let host_fields = serde_json::json!({"properties": {"status": {"properties": {"conditions": {}, "observedGeneration": {}}}}});
        collect_missing(&host_fields, live, "", &mut missing);
    }
    if missing.is_empty() {
        return Ok(());
    }
    let missing = text::some_of(missing);
    Err(Problem::stalled(
        INVALID,
        format!("the CRD {name} lacks {missing}; update it, as `oarlock load` does"),
    ))
}

/// Adds to `missing` the path of each field of the `wanted` schema that the `live` schema would
/// drop.
fn collect_missing(wanted: &Value, live: &Value, path: &str, missing: &mut Vec<String>) {
    let is_open = live["x-kubernetes-preserve-unknown-fields"] == true
        || live["additionalProperties"].is_object();
    for (name, wanted) in wanted["properties"].as_object().into_iter().flatten() {
        match live["properties"].get(name) {
            Some(live) => collect_missing(wanted, live, &format!("{path}{name}."), missing),
            None if is_open
                || (path.is_empty() && ["apiVersion", "kind", "metadata"].contains(&&**name)) => {}
            None => missing.push(format!("{path}{name}")),
        }
    }
    for part in ["items", "additionalProperties"] {
        if let Some((wanted, live)) = wanted.get(part).zip(live.get(part)) {
            collect_missing(wanted, live, path, missing);
        }
    }
}
