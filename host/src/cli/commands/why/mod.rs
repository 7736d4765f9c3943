//! `oarlock why` explains the state of one parent. The [`inquiry`] calls its plugin locally on live objects, and a user with
//! fewer rights gets what follows [`from_status`].

pub(super) mod explanation;
mod from_status;
pub(super) mod inquiry;
mod print;

use std::path::PathBuf;

use oarlock_core::{api::WasmController, guest::PluginType, model::Managed};
use oarlock_kube::Api;
use oarlock_live::managed;

use self::inquiry::Inquiry;
use crate::{
    cli::{CommandResult, Global, ancestry::Ancestry, target::is_forbidden},
    output::warn,
};

/// Show a parent's children, what blocks it, what its plugin reads and what it logs
///
/// Given a child, or an object that a child owns, the command follows the owners up to the parent. The command calls
/// the plugin on your machine, on live objects that it reads with your credentials, and writes nothing to the cluster.
/// If you may read only the parent, the command shows what the host has reported in the parent's status.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock why webapp/shop -n team-a
  oarlock why pod/shop-6d4b75cb6d-x7k2p
  oarlock why webapp/shop --capture cases/shop && oarlock test webapp.wasm cases/shop")]
pub struct Args {
    /// A parent, a child, or an object that a child owns
    #[arg(value_name = "KIND/NAME")]
    object: String,
    /// The object's namespace [default: the namespace of the kubeconfig context]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// Save the parent and the plugin's inputs as a case for `oarlock test`, with credentials replaced
    #[arg(long, value_name = "DIR")]
    capture: Option<PathBuf>,
    /// Call this plugin instead of the loaded one
    #[arg(long)]
    plugin: Option<String>,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let (api, default_namespace) = global.connect_with_namespace().await?;
        let namespace = self.namespace.as_deref().unwrap_or(&default_namespace);
        let (controllers, refusal) = match managed::controllers(&api).await {
            Err(error) if is_forbidden(&error) => {
                (delegated_to(&api, namespace).await, Some(error))
            }
            all => (all?, None),
        };
        let ancestry = Ancestry {
            api: &api,
            controllers: &controllers,
            host_namespace: &global.host_namespace,
        };
        let serving = match (ancestry.find(&self.object, namespace).await, refusal) {
            (Ok((_, serving)), _) => serving,
            (Err(error), None) => return Err(error),
            (Err(_), Some(refusal)) if self.capture.is_some() || self.plugin.is_some() => {
                return Err(refusal);
            }
            (Err(_), Some(refusal)) => {
                warn(format!("the plugin is not called: {refusal:#}"));
                let (parent, controller) =
                    from_status::find_parent(&ancestry, &self.object, namespace).await?;
                let explanation = from_status::explain(&api, &parent, &controller).await;
                print::print(&explanation);
                return Ok(explanation.blockers.is_empty());
            }
        };

        let reader = global.reader(&api)?;
        let mut plugin = None;
        if let Some(argument) = &self.plugin {
            plugin = Some(
                global
                    .open(argument, Some(PluginType::Reconciler))
                    .await?
                    .plugin,
            );
        }
        let mut is_unblocked = true;
        for (controller, parent) in &serving {
            let folder = self.capture.as_ref().map(|it| {
                if serving.len() > 1 {
                    it.join(controller.name())
                } else {
                    it.clone()
                }
            });
            let inquiry = Inquiry {
                reader: &reader,
                controllers: &controllers,
                plugin: plugin.clone(),
                capture: folder.as_deref(),
            };
            let explanation = inquiry.explain(controller, parent).await?;
            print::print(&explanation);
            is_unblocked &= explanation.blockers.is_empty();
            if let Some(folder) = folder {
                say!(
                    "\nSaved as a case; run it with `oarlock test PLUGIN {}`",
                    folder.display()
                );
            }
        }
        // With --capture, saving the case is a success, even if the parent is blocked.
        Ok(is_unblocked || self.capture.is_some())
    }
}

/// The controllers whose WasmRollouts the user can read in this namespace.
pub(super) async fn delegated_to(api: &Api, namespace: &str) -> Vec<WasmController> {
    let rollouts = managed::rollouts(api, namespace).await.unwrap_or_default();
    rollouts
        .iter()
        .filter_map(Managed::controller)
        .cloned()
        .collect()
}
