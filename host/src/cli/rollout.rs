//! `oarlock rollout` follows a rollout, after approving or reverting it if asked to, or lists the
//! recent ones.

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{
        ControllerStatus, Phase, RevisionRecord, WasmPolicy, {self},
    },
    children::status::reported_obstacle,
    guest::PluginType,
    model::{marks, text},
    rollout::{approval::revision_of, history, terms::recorded_spec},
};
use oarlock_kube::Api;
use oarlock_manifests::install::Request;
use serde_json::{Value, json};

use super::{
    Global, Outcome,
    grant::PluginGrant,
    output::{Output, PLAIN, ask, is_interactive, paint, table, warn},
    target::Target,
};

const NO_HISTORY: &str = "a policy keeps no history; to go back, load its earlier module";

/// Follow, approve, undo or list rollouts
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock rollout status webapp
  oarlock rollout approve webapp --revision d5669926f9b3
  oarlock rollout history webapp
  oarlock rollout undo webapp --to 1e20af661eab")]
pub struct Args {
    /// What to do; status, approve and undo wait until the rollout has ended or is held
    verb: Verb,
    /// controller/NAME, policy/NAME or NAME
    name: String,
    /// For approve: refuse unless this revision is the one that is held; also takes the approval value from the
    /// status message
    #[arg(long, value_name = "REVISION")]
    revision: Option<String>,
    /// For undo: the revision to return to, from `oarlock rollout history`
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
    /// For undo: also grant access that no load has granted before
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Verb {
    /// Follow the rollout, and exit with 1 if it is held or rolled back
    Status,
    /// Let a held rollout continue
    Approve,
    /// Abandon the candidate if there is one, or else return to the previous revision
    Undo,
    /// List a controller's recent rollouts
    History,
}

impl Args {
    pub async fn run(self, global: &Global) -> Outcome {
        ensure!(
            self.verb == Verb::Undo || (self.to.is_none() && !self.yes),
            "--to and --yes go with undo"
        );
        ensure!(
            self.verb == Verb::History || self.output.output.is_none(),
            "--output goes with history"
        );
        ensure!(
            self.verb == Verb::Approve || self.revision.is_none(),
            "--revision goes with approve"
        );
        let api = global.connect().await?;
        let (target, object) = Target::find(&api, &self.name).await?;
        let old = object.with_context(|| format!("{target} is not loaded"))?;
        let status: ControllerStatus =
            serde_json::from_value(old["status"].clone()).unwrap_or_default();
        let is_policy = target.plugin_type == PluginType::Policy;
        let needs_history = match self.verb {
            Verb::Status | Verb::Approve => false,
            Verb::Undo => self.to.is_some(),
            Verb::History => true,
        };
        ensure!(!is_policy || !needs_history, NO_HISTORY);

        let mut new = old.clone();
        let mut widened = None;
        match self.verb {
            Verb::Status => {
                return Ok(target.follow(&api, &global.host_namespace).await?.is_some());
            }
            Verb::History => {
                self.print_history(&status);
                return Ok(true);
            }
            Verb::Approve => approve(&mut new, &status, self.revision.as_deref())
                .with_context(|| format!("{target} cannot be approved"))?,
            Verb::Undo => {
                let record = match &self.to {
                    Some(revision) => from_history(&status, revision),
                    None if is_policy => status
                        .current
                        .clone()
                        .context("no revision of it has served; `oarlock unload` removes it"),
                    None => last_good(&old["spec"], &status),
                };
                let record = record.with_context(|| format!("{target} cannot be reverted"))?;
                pin_spec(&mut new["spec"], &record);
                if is_policy {
                    restore_terms(&mut new);
                    let is_ready = reported_obstacle(&old["status"]).is_none()
                        && status.observed_generation == old["metadata"]["generation"].as_i64();
                    ensure!(!is_ready, NO_HISTORY);
                } else if Request::is_recorded_in(&new) {
                    let widen = async {
                        let grant =
                            PluginGrant::of_revision(global, &api, &target, &record).await?;
                        anyhow::Ok((grant.widen(&mut new, self.yes).await?, grant))
                    };
                    widened = widen
                        .await
                        .inspect_err(|error| warn(format!("the grant stays as it is: {error:#}")))
                        .ok();
                }
            }
        }

        if let Err(error) = target.store(&api, &old, &new).await {
            if let Some((added, grant)) = widened {
                grant.take_back(added).await?;
            }
            return Err(error);
        }
        let Some(serving) = target.follow(&api, &global.host_namespace).await? else {
            return Ok(false);
        };
        if !target.confirm_serves(&new, &serving) {
            return Ok(false);
        }

        // Whoever may approve a rollout need not have the right to change RBAC.
        if let Err(error) = narrow(global, &api, &target, &serving).await {
            warn(format!(
                "the grant may be wider than needed, until the next `oarlock load`: {error:#}"
            ));
        }
        Ok(true)
    }

    fn print_history(&self, status: &ControllerStatus) {
        let entries = history::entries(status);
        if self.output.report(&json!({"history": entries})) {
            return;
        }
        let header = [
            "REVISION",
            "VERSION",
            "SHA256",
            "STARTED",
            "ENDED",
            "OUTCOME",
            "REQUESTED BY",
        ];
        let mut rows = vec![header.map(String::from)];
        for entry in entries {
            let mut outcome = format!("{:?}", entry.outcome);
            if entry.pinned_parents > 0 {
                outcome += &format!(", {} pinned", entry.pinned_parents);
            }
            let or_dash =
                |value: Option<String>| value.map_or("-".into(), |it| text::printable(&it));
            rows.push([
                entry.record.revision,
                or_dash(Some(entry.record.version).filter(|it| !it.is_empty())),
                entry.record.sha256.chars().take(12).collect(),
                or_dash(entry.started),
                or_dash(entry.ended),
                outcome,
                or_dash(entry.requested_by),
            ]);
        }
        for line in table(&rows) {
            say!("{line}");
        }
    }
}

/// Takes out of the grant what `load` put there for revisions that no longer serve.
async fn narrow(global: &Global, api: &Api, target: &Target, serving: &Value) -> Result<()> {
    if !Request::is_recorded_in(serving) {
        return Ok(());
    }
    let current = serde_json::from_value(serving["status"]["current"].clone())?;
    let grant = PluginGrant::of_revision(global, api, target, &current).await?;
    let narrowed = grant.narrowed(serving)?;
    if narrowed != *serving {
        let kinds = grant.discover_kinds(serving).await?;
        grant.store_narrowed(serving, &narrowed, &kinds).await?;
    }
    Ok(())
}

/// Sets the annotation that releases the present hold. `reviewed` is the value of --revision.
fn approve(object: &mut Value, status: &ControllerStatus, reviewed: Option<&str>) -> Result<()> {
    let rollout = status
        .rollout
        .as_ref()
        .filter(|_| status.candidate.is_some());
    let rollout = rollout.context("it has no rollout under way")?;
    let phase = rollout.phase;
    ensure!(phase == Phase::Held, "its rollout is {phase:?}, not Held");
    ensure!(
        object["spec"]["suspend"] != true,
        "it is suspended; set spec.suspend to false"
    );
    let is_seen = status.observed_generation == object["metadata"]["generation"].as_i64();
    let approval = status.holds.approval.as_deref().filter(|_| is_seen);
    let approval = approval.context("no host of this release has seen its latest spec yet")?;

    let held = revision_of(approval);
    if let Some(reviewed) = reviewed {
        ensure!(
            reviewed == held || reviewed == approval,
            "what is held now is {approval}, and not {reviewed}: {}",
            rollout.message
        );
    } else {
        note!(
            "the revision {held} is held: {}",
            paint(PLAIN, &rollout.message)
        );
        for sample in &rollout.samples {
            note!("  {}", paint(PLAIN, sample));
        }
        ensure!(
            !is_interactive() || ask("Release it?")?,
            "nothing was changed"
        );
    }
    object["metadata"]["annotations"][marks::APPROVE] = approval.into();
    Ok(())
}

/// Resets a WasmPolicy's spec to the terms that its current revision serves under, from `status.terms`.
fn restore_terms(policy: &mut Value) {
    let Ok(WasmPolicy { spec, status, .. }) = serde_json::from_value(policy.clone()) else {
        return;
    };
    let Some(mut in_force) = recorded_spec(&spec, &status.unwrap_or_default()) else {
        return;
    };
    // The terms leave Audit out, so a policy with no target in them was only audited.
    if in_force.applies_to.is_empty() {
        in_force.applies_to.push(api::Target::Audit);
    }
    let in_force = json!(in_force);
    Request::follow_undo(policy, &in_force);
    for field in [
        "match",
        "appliesTo",
        "mode",
        "mutating",
        "failurePolicy",
        "reads",
    ] {
        policy["spec"][field] = in_force[field].clone();
    }
}

fn from_history(status: &ControllerStatus, revision: &str) -> Result<RevisionRecord> {
    let entries = history::entries(status);
    let mut records: Vec<_> = entries.into_iter().map(|entry| entry.record).collect();
    records.extend(status.previous.clone());
    let found = records
        .into_iter()
        .find(|record| record.revision == revision);
    found.with_context(|| {
        format!("its history has no revision {revision:?}; `oarlock rollout history` lists them")
    })
}

/// The revision that an undo without --to returns to.
fn last_good(spec: &Value, status: &ControllerStatus) -> Result<RevisionRecord> {
    // The spec may be unchanged while its tag or file holds a module that does not load.
    let is_refused = status.conditions.first().is_some_and(|it| {
        [
            "SourceFailed",
            "InvalidPlugin",
            "InvalidConfig",
            "InvalidParent",
        ]
        .contains(&&*it.reason)
    });
    let spec_is_current = status.current.as_ref().is_some_and(|it| {
        json!(it.plugin) == spec["plugin"]
            && *it.config == spec["config"].as_object().cloned().unwrap_or_default()
    });
    // If a change is pending or has failed, return to the revision that serves. Otherwise return
    // to the one before it.
    let record = if spec_is_current && !is_refused && status.candidate.is_none() {
        &status.previous
    } else {
        &status.current
    };
    record.clone().context("it has no earlier revision")
}

/// Points the spec at a revision. It is pinned by digest, so that a tag or file that has changed since
/// cannot bring the unwanted revision back.
fn pin_spec(spec: &mut Value, record: &RevisionRecord) {
    let mut source = record.plugin.clone();
    source.sha256 = Some(record.sha256.clone());
    if let Some(oci) = &mut source.oci
        && let Some(manifest) = &record.manifest
    {
        let image = oci.image.split('@').next().unwrap_or_default();
        oci.image = format!("{image}@{manifest}");
        if oci.poll_interval.take().is_some() {
            note!(
                "it no longer follows its tag; to resume, restore spec.plugin.oci.image and pollInterval, and remove sha256"
            );
        }
    }
    spec["plugin"] = json!(source);
    spec["config"] = json!(record.config);
}
