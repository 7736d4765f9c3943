//! Has the host rehearse a plugin, through a WasmPreview in a team's namespace. It needs no right but to create and to get that.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::prelude::*;
use oarlock_core::{
    api::{
        API_VERSION, FilesSource, OciSource, PreviewPhase, PreviewSpec, PreviewStatus, TeamSource,
    },
    delegation::PREVIEW_KIND,
    model::{Digest, Object, ObjectKey},
    timers::timers,
};
use oarlock_kube::{Api, Resource};
use oarlock_manifests::{module, pack};
use oarlock_modules::copies;
use serde_json::json;
use tokio::time::Instant;

use super::{CommandResult, target::not_delegated};
use crate::{
    output::spinner,
    preview::{Page, PageOutput},
};

/// A preview's spec may hold a module, which each reading fetches again.
const POLL: Duration = Duration::from_millis(250);

/// One preview, for a controller that is delegated to `namespace`.
pub struct ServerPreview<'a> {
    pub api: &'a Api,
    pub namespace: &'a str,
    /// It names no module yet.
    pub spec: PreviewSpec,
    pub output: &'a PageOutput,
}

impl ServerPreview<'_> {
    /// Prints the preview of the module that the WasmRollout asks for. The result says whether nothing would change.
    pub async fn of_requested(self) -> CommandResult {
        self.print(self.ask(self.spec.clone()).await?)
    }

    pub async fn of_image(mut self, oci: OciSource, files: Option<FilesSource>) -> CommandResult {
        self.spec.plugin = Some(TeamSource {
            oci: Some(oci),
            files,
            ..TeamSource::default()
        });
        self.of_requested().await
    }

    /// Sends the whole module if it is small, and otherwise only a pack's files. Only if the host lacks the pack's code is the
    /// module stored in ConfigMaps, which needs a further right.
    pub async fn of_file(mut self, bytes: &[u8], files: Option<FilesSource>) -> CommandResult {
        let encoded = |part: &[u8]| {
            anyhow::Ok(
                module::zip_to_fit(part, PreviewSpec::LARGEST_MODULE)?
                    .map(|it| BASE64_STANDARD.encode(it)),
            )
        };
        let mut spec = PreviewSpec {
            module: encoded(bytes)?,
            files: files.clone(),
            ..self.spec.clone()
        };
        if spec.module.is_none() {
            let (code, packed) = pack::split(bytes);
            (spec.code, spec.module) = (Some(Digest::of(code).to_string()), encoded(packed)?);
        }
        if spec.module.is_some() {
            let status = self.ask(spec).await?;
            if status.phase != PreviewPhase::UnknownCode {
                return self.print(status);
            }
        }

        const REMEDY: &str = "the module is too large for a WasmPreview; publish it with `oarlock push`, and name that";
        let mut parts = copies::parts(self.namespace, bytes)?.context(REMEDY)?;
        parts.iter_mut().for_each(copies::mark_uploaded);
        copies::store(self.api, &parts).await.context(REMEDY)?;
        let config_map = Some(copies::as_source(&Digest::of(bytes).to_string()));
        self.spec.plugin = Some(TeamSource {
            config_map,
            files,
            ..TeamSource::default()
        });
        self.of_requested().await
    }

    fn print(&self, status: PreviewStatus) -> CommandResult {
        if status.phase != PreviewPhase::Complete {
            bail!("the host cannot rehearse it: {}", status.message);
        }
        let page: Page = serde_json::from_value(status.page.into())
            .context("the host's result cannot be read")?;
        self.output.print(&page, &status.report.into());
        Ok(!status.has_changes)
    }

    async fn ask(&self, spec: PreviewSpec) -> Result<PreviewStatus> {
        let resource = Resource::of_teams(PREVIEW_KIND);
        let metadata =
            json!({"namespace": self.namespace, "generateName": format!("{}-", spec.controller)});
        let preview = json!({"apiVersion": API_VERSION, "kind": PREVIEW_KIND, "metadata": metadata, "spec": spec});
        let created = self
            .api
            .create(&resource, &preview)
            .await
            .context("a WasmPreview cannot be created")?;
        let key = Object::parse(created)?.key.clone();
        let status = self.wait(&resource, &key).await;
        // The host deletes it later, if this user may not.
        self.api.delete(&resource, &key, None).await.ok();
        status
    }

    async fn wait(&self, resource: &Resource, key: &ObjectKey) -> Result<PreviewStatus> {
        let _spinner = spinner("the host is rehearsing");
        let started = Instant::now();
        loop {
            let mut live = self
                .api
                .get(resource, key)
                .await?
                .with_context(|| format!("{key} has been deleted"))?;
            match serde_json::from_value::<Option<PreviewStatus>>(live["status"].take())? {
                Some(status) if status.phase.has_ended() => return Ok(status),
                None if started.elapsed() > timers().lease * 4 / 3 => {
                    bail!("{}", not_delegated(&self.spec.controller, self.namespace))
                }
                Some(_) if started.elapsed() > Duration::from_secs(1800) => {
                    bail!("the host has not finished in 30 minutes")
                }
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }
}
