//! What a rollout would do to the CRDs that a plugin brings: its parent's, and those of its children.

use anyhow::Result;
use oarlock_core::api::WasmController;
use oarlock_kube::Api;
use oarlock_live::child_crds::{Plugins, UpgradeError, Upgrader};
use oarlock_manifests::crd::{
    child::{CrdChanges, Treatment, has_same_versions},
    of_parent,
};
use serde::Serialize;

/// What would become of one CRD.
#[derive(Serialize)]
pub struct CrdPreview {
    pub name: String,
    pub action: CrdAction,
    /// Why the CRD does not become the plugin's.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
    #[serde(flatten)]
    pub changes: CrdChanges,
}

/// The outcome for a CRD, as `diff -o json` names it.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CrdAction {
    Create,
    Update,
    /// It differs from the plugin's, and stays as it is.
    Keep,
    /// It cannot be changed, so the plugin is refused or its rollout is held.
    Fail,
}

impl CrdPreview {
    pub fn new(name: &str, action: CrdAction, message: &str) -> Self {
        Self {
            name: name.into(),
            action,
            message: message.into(),
            changes: CrdChanges::default(),
        }
    }
}

/// Why the host would hold a rollout with these previews.
pub fn objections(previews: &[CrdPreview]) -> Vec<String> {
    let failing = previews.iter().filter(|it| it.action == CrdAction::Fail);
    failing
        .map(|it| format!("the CRD {} cannot be upgraded", it.name))
        .collect()
}

/// Leaves out the CRDs that are as the plugin has them. Those that the user may not read are named in `unknown`.
pub async fn preview(
    api: &Api,
    controller: &WasmController,
    plugins: Plugins,
    unknown: &mut Vec<String>,
) -> Result<Vec<CrdPreview>> {
    let mut previews = Vec::from_iter(preview_parents(controller, &plugins)?);
    let upgrader = Upgrader::new(api, controller.name(), plugins).await?;
    for name in upgrader.crds.own.names() {
        let is_managed = controller.spec.manage_child_crds.get(name) == Some(&true);
        match preview_one(&upgrader, name, is_managed).await {
            Ok(preview) => previews.extend(preview),
            Err(UpgradeError::Unfit(cause)) => {
                let is_held = is_managed && upgrader.crds.changes(name);
                let action = if is_held {
                    CrdAction::Fail
                } else {
                    CrdAction::Keep
                };
                previews.push(CrdPreview::new(name, action, &cause));
            }
            Err(UpgradeError::Request(error)) if error.code == 403 => {
                unknown.push(format!(
                    "what would become of the CRD {name} is not known: {error}"
                ));
            }
            Err(UpgradeError::Request(error)) => return Err(error.into()),
        }
    }
    Ok(previews)
}

/// How the plugin's CRD for its parents differs from that of the current revision, if the host manages it.
fn preview_parents(controller: &WasmController, plugins: &Plugins) -> Result<Option<CrdPreview>> {
    let Some(replaced) = plugins
        .replaced
        .as_ref()
        .filter(|_| controller.spec.parent.manages_crd())
    else {
        return Ok(None);
    };
    let Some((old, new)) =
        of_parent(replaced.description())?.zip(of_parent(plugins.own.description())?)
    else {
        return Ok(None);
    };
    let name = new["metadata"]["name"].as_str().unwrap_or_default();
    let changes = CrdChanges::of(&old, &new, &new);
    Ok((!changes.is_empty()).then(|| CrdPreview {
        changes,
        ..CrdPreview::new(name, CrdAction::Update, "")
    }))
}

async fn preview_one(
    upgrader: &Upgrader,
    name: &str,
    is_managed: bool,
) -> Result<Option<CrdPreview>, UpgradeError> {
    let Some(forecast) = upgrader.forecast(name).await? else {
        return Ok(Some(CrdPreview::new(name, CrdAction::Create, "")));
    };
    let own = upgrader.crds.own.get(name).unwrap_or_default();
    let changes = CrdChanges::of(&forecast.live, &forecast.settled, &own);
    if !is_managed {
        let preview = CrdPreview::new(
            name,
            CrdAction::Keep,
            "spec.manageChildCrds leaves it alone",
        );
        return Ok((!changes.is_empty()).then_some(preview));
    }
    // Whoever may only read still gets the changes.
    if let Err(unfit @ UpgradeError::Unfit(_)) = upgrader.dry_run(name, Some(&forecast)).await {
        return Err(unfit);
    }

    let message = match forecast.treatment {
        Treatment::Replace => "",
        Treatment::Widen => {
            "the plugin's CRD is not known to be newer, so this one only comes to accept what that accepts"
        }
        Treatment::Add => {
            "it is newer than the plugin's CRD, or another plugin has brought it, so it only gets the fields that it lacks"
        }
    };
    if changes.is_empty() {
        let is_noted = !message.is_empty()
            && !has_same_versions(&forecast.live, &own)
            && upgrader.crds.changes(name);
        return Ok(is_noted.then(|| {
            CrdPreview::new(
                name,
                CrdAction::Keep,
                "the plugin's CRD is not known to be newer",
            )
        }));
    }
    Ok(Some(CrdPreview {
        changes,
        ..CrdPreview::new(name, CrdAction::Update, message)
    }))
}
