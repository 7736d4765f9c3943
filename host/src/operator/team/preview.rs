//! Rehearses one WasmPreview, with the code of `oarlock diff` and the controller's own rights.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::*;
use oarlock_core::{
    api::{
        PluginSource, PreviewPhase, PreviewSpec, PreviewStatus, TeamSource, WasmController,
        check_config_size,
    },
    delegation,
    guest::PluginType,
    model::{Digest, GroupKind, Managed, ObjectKey},
};
use oarlock_engine::Revision;
use oarlock_kube::Api;
use oarlock_live::managed;
use oarlock_manifests::{install::Draft, module, pack};
use oarlock_modules::{Pick, Picks, Sources, with_files};
use serde_json::{Map, Value, json};

use super::check_grant;
use crate::{
    operator::HostContext,
    preview::{Outlook, Preview, PreviewOptions},
    reader::ClusterReader,
};

/// The most bytes of a status's page, and of its report. The spec may take a megabyte, and etcd stores 1.5 MiB.
const LARGEST_RESULT: usize = 112 << 10;

/// `spec.code` is not the current revision's.
#[derive(Debug)]
pub struct UnknownCode;

impl std::fmt::Display for UnknownCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("spec.code is not the code of the current revision")
    }
}

/// The module of a preview.
struct Module {
    bytes: Vec<u8>,
    /// Why the controller's keys would refuse it, if they would.
    unsigned: Option<String>,
}

/// `rollout` is the key of the controller's WasmRollout, and `team_api` acts for its team.
pub async fn rehearse(
    host: &Arc<HostContext>,
    team_api: &Api,
    rollout: &ObjectKey,
    spec: PreviewSpec,
) -> Result<PreviewStatus> {
    let stored = managed::get(&host.api, PluginType::Reconciler, &rollout.name).await?;
    let stored = stored.filter(|it| it.team() == Some(&rollout.namespace));
    let stored = stored.context("the controller is no longer delegated to this namespace")?;
    let own = stored.written_plugin().unwrap_or_default();
    let at = spec
        .at
        .as_deref()
        .map(oarlock_cases::parse_time)
        .transpose()?;

    let sources = Sources {
        team_api: Some(team_api.clone()),
        ..host.sources.clone()
    };
    let module = fetch(&sources, &stored, &own, &rollout.namespace, &spec).await?;
    let plugin = host
        .runtime
        .load(&module.bytes)
        .await
        .context("the module cannot be loaded")?;
    plugin.require(PluginType::Reconciler)?;

    let mut resource = Draft::with_config_of(&stored)?;
    if let Some(config) = spec.config {
        check_config_size(&config, [].into_iter())?;
        resource.spec.config = config;
    }
    let revision = Revision::new(plugin.clone(), &resource.spec.config)?;
    let reader = ClusterReader::of_host(
        host.live_cluster(sources),
        host.policies_for_children().await?,
    );
    let options = PreviewOptions {
        at,
        is_granted: true,
    };
    let mut preview = Preview::of(&reader, &resource, plugin, options).await?;
    let is_current = stored
        .current()
        .is_some_and(|it| *it.revision == *revision.id);
    let ungranted = check_grant(stored.object(), &revision, &host.namespace)
        .err()
        .filter(|_| !is_current);
    // Neither cause depends on what the plugin has read.
    let has_plain_cause = module.unsigned.is_some() || ungranted.is_some();
    if let Some(cause) = &module.unsigned {
        preview.outlook = Outlook::Refused(vec![cause.clone()]);
    } else if let Some(problem) = ungranted {
        preview.outlook = Outlook::Held(vec![problem.message]);
    }

    // Whoever may ship a revision has chosen those in the status. A pack may run its config, as a chart does with `tpl`.
    let is_shipped = stored
        .records()
        .iter()
        .any(|it| *it.revision == *revision.id);
    let runs_new_config =
        !pack::split(&module.bytes).1.is_empty() && resource.spec.config != stored.config();
    let is_signed = delegation::has_keys(&own) && module.unsigned.is_none() && !runs_new_config;
    let (mut page, mut report) =
        if is_shipped || is_signed || !sees_secrets(&resource.controller()?) {
            (preview.page(), preview.to_json())
        } else {
            if !has_plain_cause {
                preview.outlook.drop_causes();
            }
            preview.counts_and_kinds()
        };
    page.shorten(LARGEST_RESULT);
    shorten(&mut report);
    Ok(PreviewStatus {
        phase: PreviewPhase::Complete,
        message: page.title.to_string(),
        has_changes: !preview.is_empty(),
        report: fields_of(report),
        page: fields_of(json!(page)),
    })
}

fn fields_of(value: Value) -> Map<String, Value> {
    serde_json::from_value(value).unwrap_or_default()
}

/// Drops the last groups and CRDs until the report fits, and says so.
fn shorten(report: &mut Value) {
    for list in ["crds", "groups"] {
        while report.to_string().len() > LARGEST_RESULT
            && let Some(items) = report[list].as_array_mut().filter(|it| !it.is_empty())
        {
            items.truncate(items.len() / 2);
            report["isShortened"] = true.into();
        }
    }
}

/// Whether its plugin is given anything that it could spell out in an answer to someone who may not read it.
fn sees_secrets(controller: &WasmController) -> bool {
    let spec = &controller.spec;
    let retired = controller.status.iter().flat_map(|it| &it.child_kinds);
    let children = spec
        .children
        .iter()
        .chain(retired)
        .map(|it| it.group_kind());
    let mut kinds = children
        .chain(spec.reads.iter().map(|it| it.group_kind()))
        .chain(spec.patches.iter().map(|it| it.targets().group_kind()))
        .chain([spec.parent.group_kind()]);
    !spec.endpoints.is_empty() || kinds.any(|it: GroupKind| it.is_secret())
}

/// `own` is the WasmController's own source.
async fn fetch(
    sources: &Sources,
    stored: &Managed,
    own: &PluginSource,
    namespace: &str,
    spec: &PreviewSpec,
) -> Result<Module> {
    let is_sent = spec.module.is_some() || spec.code.is_some();
    let asked = match &spec.plugin {
        Some(_) if is_sent => bail!("spec.plugin goes with neither spec.module nor spec.code"),
        Some(source) => source.clone(),
        None if is_sent => TeamSource {
            files: spec.files.clone(),
            ..TeamSource::default()
        },
        None => {
            return Ok(Module {
                bytes: requested(sources, stored).await?,
                unsigned: None,
            });
        }
    };
    let mut source = delegation::source_in(namespace, asked);
    use_pull_secrets_of(&stored.plugin().unwrap_or_default(), &mut source);

    let pull = async |source: &PluginSource| {
        let fetched = sources.fetch(source, &Picks::default(), async {}).await;
        fetched
            .map(|it| it.module)
            .with_context(|| format!("{source} cannot be fetched"))
    };
    let unsigned = match delegation::signed_source(own, source.clone()) {
        Ok(signed) if signed == source => None,
        Ok(signed) => match pull(&signed).await {
            Ok(bytes) => {
                return Ok(Module {
                    bytes,
                    unsigned: None,
                });
            }
            Err(error) => Some(format!("{error:#}")),
        },
        Err(cause) => Some(cause),
    };
    let bytes = if is_sent {
        sent(sources, stored, &source, spec).await?
    } else {
        pull(&source).await?
    };
    Ok(Module { bytes, unsigned })
}

/// A preview that names no pull secret gets the WasmRollout's.
fn use_pull_secrets_of(requested: &PluginSource, source: &mut PluginSource) {
    let files = source.files.as_mut().and_then(|it| it.oci.as_mut());
    for (oci, model) in [
        (source.oci.as_mut(), requested.oci.as_ref()),
        (files, requested.files_oci()),
    ] {
        if let Some((oci, model)) = oci.zip(model).filter(|_| requested.namespace.is_some()) {
            oci.pull_secret_ref = oci.pull_secret_ref.take().or(model.pull_secret_ref.clone());
        }
    }
}

/// The module that the WasmRollout asks for.
async fn requested(sources: &Sources, stored: &Managed) -> Result<Vec<u8>> {
    if let Managed::Controller(controller) = stored
        && let Some(refusal) = &controller.refusal
    {
        bail!("{}", refusal.message);
    }
    let source = stored.plugin().unwrap_or_default();
    match stored.record_of_spec() {
        Some(record) => sources.recall(record).await,
        None => Ok(sources
            .fetch(&source, &Picks::default(), async {})
            .await?
            .module),
    }
}

/// The module that is in the spec itself, packed with the files of `source`.
async fn sent(
    sources: &Sources,
    stored: &Managed,
    source: &PluginSource,
    spec: &PreviewSpec,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if let Some(digest) = &spec.code {
        let current = sources
            .recall(stored.current().context(UnknownCode)?)
            .await?;
        bytes = pack::split(&current).0.to_vec();
        ensure!(Digest::of(&bytes).to_string() == *digest, UnknownCode);
    }
    if let Some(encoded) = &spec.module {
        let zipped = BASE64_STANDARD
            .decode(encoded)
            .context("spec.module is not base64")?;
        bytes.extend(tokio::task::spawn_blocking(|| module::unzip(zipped)).await??);
    }
    let Some(files) = &source.files else {
        return Ok(bytes);
    };
    let archive = sources.pull_files(source, &Pick::default()).await?;
    with_files(bytes, files, archive.map(|it| it.bytes)).await
}
