//! `oarlock diff` rehearses a plugin on what is live, and prints what would change.

mod verdicts;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use oarlock_core::{
    api::WasmController,
    guest::{Guest, PluginType},
    model::text,
    plan::assignment::Assignment,
};
use oarlock_engine::{
    DecisionInput, Effect, Revision, Tally, Trial,
    diff::{Field, Group, Groups},
    rehearse_fleet,
};
use oarlock_kube::Api;
use oarlock_manifests::{
    files,
    install::{Dropped, Install, Request, raise_limits},
};
use oarlock_sandbox::Plugin;
use serde_json::{Value, json};

use super::{
    Global, Outcome, crd,
    live::{self, controllers},
    output::{BOLD, DIM, GREEN, Output, PLAIN, RED, YELLOW, paint, spinner, warn},
    policy,
    target::Target,
};

use crate::operator::live::Extent;

const SHOWN_FIELDS: usize = 20;

/// Show what a plugin would change: the children of all parents, or a policy's verdicts; writes nothing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock diff webapp target/wasm32-unknown-unknown/release/webapp.wasm
  oarlock diff webapp oci://registry.example/team/webapp:next -o json
  oarlock diff policy/rules rules.wasm --mode enforce --applies-to children,admission")]
pub struct Args {
    /// controller/NAME, policy/NAME or NAME
    name: String,
    /// A .wasm file, or oci://REFERENCE
    plugin: String,
    /// The plugin's config [default: the one that it has]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    policy: policy::Flags,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        let plugin = global.open(&self.plugin, None).await?.plugin;
        let api = global.connect().await?;
        let (target, object) = Target::find(&api, &self.name).await?;
        plugin
            .require(target.plugin_type)
            .with_context(|| format!("{} cannot be loaded", self.plugin))?;
        if target.plugin_type == PluginType::Policy {
            return self.of_policy(global, &api, &target, object, plugin).await;
        }
        let object = object.with_context(|| format!("{target} is not loaded"))?;
        self.of_controller(global, &api, object, plugin).await
    }

    async fn of_policy(
        self,
        global: &Global,
        api: &Api,
        target: &Target,
        object: Option<Value>,
        plugin: Arc<Plugin>,
    ) -> Outcome {
        // One that is not loaded yet is tried on all that it could deny.
        let mut resource = object.unwrap_or_else(|| {
            let host_namespace = &global.host_namespace;
            let mut blank = Install {
                target,
                host_namespace,
            }
            .blank();
            blank["spec"] = json!({"plugin": {}, "appliesTo": ["Children", "Admission"]});
            blank
        });
        Request::of(&plugin.description, PluginType::Policy)
            .merge_into(&mut resource, Dropped::Kept)?;
        raise_limits(&mut resource, &plugin.description);
        let spec = &mut resource["spec"];
        ensure!(
            !spec["match"].is_null(),
            "the plugin does not name the objects that it judges; add `match` to what it describes"
        );
        self.policy.set_in(spec, PluginType::Policy)?;
        if let Some(path) = &self.config {
            spec["config"] = files::settings(path)?.into();
        }

        let mut groups = verdicts::Groups::default();
        let add = |change| groups.add(change);
        policy::rehearse(global, api, &resource, plugin, Extent::All, add).await?;
        groups.print(&self.output);
        Ok(groups.is_empty())
    }

    async fn of_controller(
        self,
        global: &Global,
        api: &Api,
        mut object: Value,
        plugin: Arc<Plugin>,
    ) -> Outcome {
        self.policy
            .set_in(&mut object["spec"], PluginType::Reconciler)?;

        // Rehearse under the grant that `oarlock load` would store.
        let granted = json!(Request::granted_by(&object));
        Request::of(&plugin.description, PluginType::Reconciler)
            .merge_into(&mut object, Dropped::Kept)?;
        let higher_limits = raise_limits(&mut object, &plugin.description);
        if higher_limits.is_some() || granted != json!(Request::granted_by(&object)) {
            warn(
                "it asks for more than is granted; this is what it would do once `oarlock load` has granted that",
            );
        }
        if let Some(own) = oarlock_manifests::crd::of_parent(&plugin.description)?
            && let Err(error) = crd::plan(api, &own, plugin.converts(), &mut object).await
        {
            warn(format!("`oarlock load` would fail: {error:#}"));
        }
        let controller: WasmController = serde_json::from_value(object)?;
        let status = controller.status.clone().unwrap_or_default();
        let assignment = Assignment::new(&controller.spec.rollout, &status);
        let config = match &self.config {
            Some(path) => files::settings(path)?,
            None => controller.spec.config.clone(),
        };
        let candidate = Revision::new(plugin, &config)?;
        let all = controllers(api).await?;
        let live = Arc::new(live::open(global, api, controller, &all).await?);
        let mut current = None;
        if let Some(record) = &status.current {
            match live.recall(record).await {
                Ok(revision) => current = Some(revision),
                Err(error) => warn(format!("comparing with the live children alone: {error:#}")),
            }
        }

        let mut parents = live.parents();
        parents.retain(|parent| assignment.pin_of(parent).is_none());
        let total = parents.len();
        let now = jiff::Timestamp::now();
        let mut tally = Tally::default();
        let mut groups = Groups::default();
        let progress = spinner("rehearsing");
        let on_effect = |effect: Effect| {
            tally.add(&effect);
            groups.add(&effect);
            progress.set_message(format!(
                "rehearsing: {} of {total} parents",
                groups.parents()
            ));
        };
        let trial = Trial {
            current: current.clone(),
            checks_rules: true,
            checks_conversion: true,
        };
        let input_for = move |parent| DecisionInput {
            trial: Some(trial.clone()),
            ..live.input(&candidate, parent, now)
        };
        rehearse_fleet(parents, input_for, current, on_effect).await?;
        drop(progress);

        let sum = tally.finish();
        let groups = groups.finish();
        let report = json!({
            "parents": sum.parents,
            "create": sum.create,
            "update": sum.update,
            "delete": sum.delete,
            "failed": sum.failed,
            "groups": groups,
        });
        if !self.output.report(&report) {
            for group in &groups {
                print_group(group);
            }
            let counts = format!(
                "{} to create, {} to update, {} to delete or recreate, {} failing",
                sum.create, sum.update, sum.delete, sum.failed
            );
            say!(
                "{}: {}",
                text::count(sum.parents, "parent", "parents"),
                if groups.is_empty() {
                    "no change"
                } else {
                    &counts
                }
            );
        }
        Ok(groups.is_empty())
    }
}

fn print_group(group: &Group) {
    let count = text::count(group.parents, "parent", "parents");
    let subject = &group.subject;
    let (style, headline) = match group.action {
        "fail" => (RED, format!("{count} would fail: {subject}")),
        _ if group.is_unretained => (RED, format!("{count}: a {subject} can now be deleted")),
        "update" => (YELLOW, format!("{count}: a {subject} changes")),
        "create" => (GREEN, format!("{count}: a {subject} is created")),
        action => (RED, format!("{count}: a {subject} is {action}d")),
    };
    say!("{}", paint(style.bold(), headline));

    let mut names = group.names.join(", ");
    if group.parents > group.names.len() {
        names += ", …";
    }
    say!("  {}", paint(DIM, names));
    say!("  {}", paint(PLAIN, &group.example));

    for Field { path, old, new } in group.fields.iter().take(SHOWN_FIELDS) {
        say!("    {}", paint(BOLD, path));
        for (style, sign, value) in [(RED, '-', old), (GREEN, '+', new)] {
            if !value.is_null() {
                let line = format!("{sign} {value}");
                say!("      {}", paint(style, text::clipped(&line, 400)));
            }
        }
    }
    if group.fields.len() > SHOWN_FIELDS {
        say!(
            "    and {} more; -o json has them all",
            group.fields.len() - SHOWN_FIELDS
        );
    }
    say!();
}
