//! `oarlock grant` extends a controller's grant and its RBAC, or takes such an extension back.

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::Description,
    guest::PluginType,
    model::{Extension, Managed, ObjectSet, Snapshot, text},
};
use oarlock_kube::Api;
use oarlock_manifests::{
    description::check_child_crd_name,
    install::{Access, Draft, Granted, Install},
};
use serde_json::Value;

use crate::{
    cli::{
        CommandResult, Global,
        install::{child_crds, prerequisites, rights},
        target::Target,
    },
    output,
};

/// Let a controller write or read more than its plugin requests, for a parent that is stalled with NotGranted
///
/// The command adds rules to the WasmController and to its RBAC, with your credentials. The rules apply to all of the
/// controller's parents, and stay through later loads and undos. With no flag, the command lists what it has granted.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock grant shop --child policy/v1/PodDisruptionBudget --child v1/ConfigMap@monitoring
  oarlock grant shop --child v1/Namespace=shop-jobs --read v1/Secret=db --yes
  oarlock grant shop --crd widgets.example.com
  oarlock grant shop --parents-in kube-system
  oarlock grant shop --parents-in kube-system --revoke")]
pub struct Args {
    /// The name of the WasmController
    name: String,
    /// Allow these children, written as APIVERSION/KIND, then optionally @NAMESPACE and =NAME. The defaults are the
    /// parent's namespace and every name; may be repeated
    #[arg(long, value_name = "OBJECTS")]
    child: Vec<ObjectSet>,
    /// Allow reading these objects, written as for --child; may be repeated
    #[arg(long, value_name = "OBJECTS")]
    read: Vec<ObjectSet>,
    /// Extend the rules for a parent's own namespace to this protected namespace, such as kube-system; may be repeated
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace)]
    parents_in: Vec<String>,
    /// Let the host create and upgrade this CRD, which the plugin brings for its children; may be repeated
    #[arg(long, value_name = "NAME", value_parser = crd_name, conflicts_with_all = ["child", "read", "parents_in"])]
    crd: Vec<String>,
    /// Take back what the same flags have granted. With --parents-in, take back all that was granted in that namespace
    #[arg(long)]
    revoke: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

fn namespace(name: &str) -> Result<String> {
    ensure!(text::is_label(name), "it is not the name of a namespace");
    Ok(name.into())
}

fn crd_name(name: &str) -> Result<String> {
    check_child_crd_name(name)?;
    Ok(name.into())
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        let name = self.name.strip_prefix("controller/").unwrap_or(&self.name);
        let target = Target::new(PluginType::Reconciler, name)?;
        let api = global.connect().await?;
        let stored = target.get(&api).await?;
        let stored = stored.with_context(|| {
            format!("there is no {target}; `oarlock status` lists the controllers")
        })?;
        let extension = Extension {
            parents_in: self.parents_in.into_iter().collect(),
            children: self.child.into_iter().collect(),
            reads: self.read.into_iter().collect(),
        };

        // Look up the kinds of the old rules and of the new ones.
        let old = Draft::of(&stored)?;
        let mut widest = old.clone();
        let (children, reads) = extension.rules(&[], &[]);
        widest.spec.children.extend(children);
        widest.spec.reads.extend(reads);
        let kinds = prerequisites::discover_kinds(&api, &Description::default(), &widest).await?;
        let change = GrantChange {
            api: &api,
            target: &target,
            host_namespace: &global.host_namespace,
            stored,
            old,
            kinds,
            is_confirmed: self.yes,
        };
        if !self.crd.is_empty() {
            change.set_crds(&self.crd, !self.revoke).await?;
        } else if extension == Extension::default() {
            ensure!(
                !self.revoke,
                "say what to take back, with --child, --read, --parents-in or --crd"
            );
            change.list();
        } else if self.revoke {
            change.revoke(&extension).await?;
        } else {
            change.grant(&extension).await?;
        }
        Ok(true)
    }
}

/// The controller whose grant is to change, as it was read.
struct GrantChange<'a> {
    api: &'a Api,
    target: &'a Target,
    host_namespace: &'a str,
    stored: Managed,
    old: Draft,
    kinds: Snapshot,
    is_confirmed: bool,
}

impl GrantChange<'_> {
    fn list(&self) {
        let granted = Granted::of(&self.old);
        if granted.is_empty() {
            note!("`oarlock grant` has added nothing to {}", self.target);
        }
        for access in granted.access(&self.kinds) {
            say!("{}", output::access_lines(&access));
        }
    }

    async fn grant(&self, extension: &Extension) -> Result<()> {
        let target = self.target;
        let mut new = self.old.clone();
        let added = Granted::extend(&mut new, extension, &self.kinds)?;
        if added.is_empty() {
            say!("{target} has that access already");
            return Ok(());
        }
        let needed = self.further_rights(&new).await?;
        prerequisites::check_namespaces(self.api, &needed, self.host_namespace).await?;
        self.confirm(&added, "could also, for any of its parents", "Grant this?")?;

        // The RBAC comes first, since the host starts to watch the new kinds at once.
        let added_rights = rights::widen(self.api, &needed).await?;
        if let Err(error) = target.store(self.api, &self.stored, &new).await {
            added_rights
                .take_back(self.api, &self.live_rights().await?)
                .await?;
            return Err(error);
        }
        say!("granted; the same command with --revoke takes it back");
        Ok(())
    }

    async fn revoke(&self, extension: &Extension) -> Result<()> {
        let target = self.target;
        let mut new = self.old.clone();
        let revoked = Granted::revoke(&mut new, extension);
        ensure!(
            !revoked.is_empty(),
            "`oarlock grant` has added no such access to {target}; `oarlock grant {}` lists what it has added",
            target.name
        );
        self.confirm(&revoked, "would lose the grant to", "Take this back?")?;
        // The rules that let it prune the existing children replace those that let it write them.
        rights::widen(self.api, &self.further_rights(&new).await?).await?;
        target.store(self.api, &self.stored, &new).await?;
        rights::narrow(
            self.api,
            self.rights(&self.old)?,
            &self.live_rights().await?,
        )
        .await?;
        say!("revoked");
        if !extension.children.is_empty() || !extension.parents_in.is_empty() {
            note!(
                "until the next load, it may still read and delete those kinds, so that it can prune their children"
            );
        }
        Ok(())
    }

    /// Lets the host upgrade these child CRDs, or makes it leave them alone.
    async fn set_crds(&self, names: &[String], is_managed: bool) -> Result<()> {
        let target = self.target;
        let mut new = self.old.clone();
        for name in names {
            let was_listed = new
                .spec
                .manage_child_crds
                .insert(name.clone(), is_managed)
                .is_some();
            ensure!(
                is_managed || was_listed,
                "{target} has no grant for the CRD {name}"
            );
        }
        let names = Vec::from_iter(names.iter().map(String::as_str));
        if is_managed {
            let asked = child_crds::upgrade_access(self.api, &names).await?;
            self.ask(&asked, "could also", "Grant this?")?;
        } else {
            let lost = [child_crds::upgrade_of(&names)];
            self.ask(&lost, "would lose the grant to", "Take this back?")?;
        }

        let added_rights = rights::widen(self.api, &self.further_rights(&new).await?).await?;
        let stored = target.store(self.api, &self.stored, &new).await;
        let needed = self.live_rights().await?;
        if let Err(error) = stored {
            added_rights.take_back(self.api, &needed).await?;
            return Err(error);
        }
        rights::narrow(self.api, self.rights(&self.old)?, &needed).await?;
        match is_managed {
            true => say!("granted; the same command with --revoke takes it back"),
            false => say!("revoked; the host leaves such a CRD alone"),
        }
        Ok(())
    }

    fn confirm(&self, rules: &Granted, heading: &str, question: &str) -> Result<()> {
        self.ask(&rules.access(&self.kinds), heading, question)
    }

    fn ask(&self, asked: &[Access], heading: &str, question: &str) -> Result<()> {
        note!("{} {heading}:", self.target);
        for access in asked {
            note!("{}", output::access_lines(access));
        }
        if !self.is_confirmed {
            ensure!(
                output::is_interactive(),
                "nothing was changed; pass --yes to confirm"
            );
            ensure!(output::ask(question)?, "nothing was changed");
        }
        Ok(())
    }

    /// The RBAC for the resource. Rules are only added or removed by comparison, so what a plugin's finalizer needs can
    /// be left out.
    fn rights(&self, resource: &Draft) -> Result<Vec<Value>> {
        let install = Install {
            target: self.target,
            host_namespace: self.host_namespace,
        };
        install.rights(resource, false, &self.kinds)
    }

    /// The RBAC that the user is asked about. What an administrator has taken from the earlier RBAC stays away.
    async fn further_rights(&self, new: &Draft) -> Result<Vec<Value>> {
        rights::beyond(self.api, self.rights(new)?, &self.rights(&self.old)?).await
    }

    /// The RBAC for the resource as it is now, which someone else may have changed.
    async fn live_rights(&self) -> Result<Vec<Value>> {
        match self.target.get(self.api).await? {
            Some(live) => self.rights(&Draft::of(&live)?),
            None => Ok(Vec::new()),
        }
    }
}
