//! `oarlock rollout` follows a rollout, after approving or reverting it if asked to, shows what it has yet to change,
//! or lists the recent ones.

pub(super) mod diff;
mod history;
mod undo;
mod undo_policy;

use anyhow::{Context, Result, bail, ensure};
use oarlock_core::{
    api::{Phase, PreviewSpec, RevisionRecord},
    model::{Managed, marks, reason},
    rollout::approval::revision_of,
};
use oarlock_kube::Api;
use oarlock_manifests::install::{AccessRequest, Draft};

use self::undo::{followed_again, pinned_to};
use crate::{
    cli::{
        CommandResult, Global, install::grant::PluginGrant, server_preview::ServerPreview,
        target::Target,
    },
    output::{PLAIN, ask, is_interactive, paint, warn},
    preview::PageOutput,
};

/// Follow, preview, approve, undo or list rollouts
#[derive(clap::Args)]
#[command(after_help = "Examples:
  oarlock rollout status webapp
  oarlock rollout diff webapp
  oarlock rollout approve webapp --revision d5669926f9b3
  oarlock rollout approve webapp -n payments
  oarlock rollout history webapp
  oarlock rollout undo webapp --to 1e20af661eab")]
pub struct Args {
    /// What to do; status, approve, undo and follow wait until the rollout has ended or is held
    verb: RolloutVerb,
    /// controller/NAME, policy/NAME or NAME
    name: String,
    /// Act on a controller that is delegated to this namespace, with rights there alone
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// For approve: refuse unless this revision is held; also takes the value of status.holds.approval. Without this
    /// flag and without a terminal, approve releases whatever is held
    #[arg(long, value_name = "REVISION")]
    revision: Option<String>,
    /// For undo: the revision to return to, from `oarlock rollout history`
    #[arg(long, value_name = "REVISION")]
    to: Option<String>,
    /// For undo: also grant access that no load has granted before
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    output: PageOutput,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum RolloutVerb {
    /// Follow the rollout, and exit with 1 if it is held or rolled back
    Status,
    /// Show what the candidate would change, such as one that is held
    Diff,
    /// Let a held rollout continue
    Approve,
    /// Abandon the candidate if there is one, or else return to the previous revision
    Undo,
    /// Follow the tag or the range again that an undo has pinned
    Follow,
    /// List the recent rollouts
    History,
}

impl Args {
    pub async fn run(self, global: &Global) -> CommandResult {
        ensure!(
            self.verb == RolloutVerb::Undo || (self.to.is_none() && !self.yes),
            "--to and --yes go with undo"
        );
        ensure!(
            matches!(self.verb, RolloutVerb::History | RolloutVerb::Diff)
                || self.output.output.is_none(),
            "--output goes with diff and history"
        );
        ensure!(
            self.verb == RolloutVerb::Approve || self.revision.is_none(),
            "--revision goes with approve"
        );
        let api = global.connect().await?;
        let (mut target, mut old) =
            Target::find_loaded(&api, &self.name, self.namespace.as_deref()).await?;
        // A delegated controller takes these changes from its WasmRollout alone.
        let is_change = matches!(
            self.verb,
            RolloutVerb::Approve | RolloutVerb::Undo | RolloutVerb::Follow
        );
        if let Some(team) = old.team().filter(|_| is_change && target.team.is_none()) {
            let rollout = Target::find_loaded(&api, &target.name, Some(team)).await?;
            if self.verb == RolloutVerb::Undo
                && let Err(error) = self.restore_grant(global, &api, &target, &old).await
            {
                warn(format!("the grant stays as it is: {error:#}"));
            }
            (target, old) = rollout;
        }
        // If an undo adds RBAC for the earlier revision, this holds what was added, to take back if the store fails.
        let mut widened = None;
        let new = match self.verb {
            RolloutVerb::Status => {
                return Ok(target.follow(&api, &global.host_namespace).await?.is_some());
            }
            RolloutVerb::Diff => {
                return self.diff(global, &api, &target, &old).await;
            }
            RolloutVerb::History => {
                let output = self
                    .output
                    .for_data()
                    .context("-o markdown goes with diff")?;
                history::print(&old, &output);
                return Ok(true);
            }

            RolloutVerb::Approve => approved(&old, self.revision.as_deref())
                .with_context(|| format!("{target} cannot be approved"))?,
            RolloutVerb::Follow => followed_again(&old)
                .with_context(|| format!("{target} cannot follow a tag again"))?,
            RolloutVerb::Undo => {
                let (mut new, record) = undone(&old, self.to.as_deref())
                    .with_context(|| format!("{target} cannot be reverted"))?;
                if target.team.is_some() {
                    new.check_allowed()
                        .with_context(|| format!("{target} cannot be reverted"))?;
                }
                check_exceptions(global, &api, &target, &new, &record).await?;
                if target.team.is_none() && AccessRequest::is_recorded_in(&new) {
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
                new
            }
        };

        if let Err(error) = target.store(&api, &old, &new).await {
            if let Some((added, grant)) = widened {
                grant.take_back(added).await?;
            }
            return Err(error);
        }
        let Some(serving) = target.follow(&api, &global.host_namespace).await? else {
            return Ok(false);
        };
        if !target.confirm_serves(&new, &serving)? {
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

    /// Gives a delegated controller back the access of the revision that an undo returns to.
    async fn restore_grant(
        &self,
        global: &Global,
        api: &Api,
        target: &Target,
        controller: &Managed,
    ) -> Result<()> {
        let mut widened = Draft::of(controller)?;
        if let Managed::Controller(stored) = controller
            && let Ok(record) = undo::record_for(controller, &stored.status, self.to.as_deref())
            && AccessRequest::is_recorded_in(&widened)
        {
            let grant = PluginGrant::of_revision(global, api, target, &record).await?;
            grant.widen(&mut widened, self.yes).await?;
            target.store(api, controller, &widened).await?;
        }
        Ok(())
    }

    async fn diff(
        &self,
        global: &Global,
        api: &Api,
        target: &Target,
        stored: &Managed,
    ) -> CommandResult {
        if let Some(namespace) = &target.team {
            let lacks_grant = stored
                .obstacle()
                .is_some_and(|it| it.reason == reason::NOT_GRANTED);
            ensure!(
                stored.candidate().is_some() || lacks_grant,
                "{target}: {}",
                diff::NO_CANDIDATE
            );
            let spec = PreviewSpec {
                controller: target.name.clone(),
                ..PreviewSpec::default()
            };
            return ServerPreview {
                api,
                namespace,
                spec,
                output: &self.output,
            }
            .of_requested()
            .await;
        }
        let found = diff::of_candidate(&global.reader(api)?, stored)
            .await
            .with_context(|| target.to_string())?;
        self.output.print(&found.page, &found.report);
        Ok(found.is_empty)
    }
}

/// The resource as an undo leaves it, and the revision that it then asks for. `to` is the value of --to.
fn undone(resource: &Managed, to: Option<&str>) -> Result<(Draft, RevisionRecord)> {
    let status = match resource {
        Managed::Controller(stored) => &stored.status,
        Managed::Policy(stored) => return undo_policy::undone(resource, &stored.status, to),
    };
    let record = undo::record_for(resource, status, to)?;
    Ok((pinned_to(resource, &record)?, record))
}

/// Fails if a policy's exceptions name a rule that the revision lacks, since the host would refuse that undo.
async fn check_exceptions(
    global: &Global,
    api: &Api,
    target: &Target,
    undone: &Draft,
    record: &RevisionRecord,
) -> Result<()> {
    if !undone.spec.exceptions.is_empty()
        && let Ok(grant) = PluginGrant::of_revision(global, api, target, record).await
        && let Err(cause) = undone
            .policy()?
            .spec
            .check_rules(grant.plugin.description())
    {
        bail!(
            "{target} cannot be reverted until its exceptions fit the revision {}: {cause}",
            record.revision
        );
    }
    Ok(())
}

/// Takes out of the grant what `load` put there for revisions that no longer serve.
async fn narrow(global: &Global, api: &Api, target: &Target, serving: &Managed) -> Result<()> {
    let wide = Draft::of(serving)?;
    if target.team.is_some() || !AccessRequest::is_recorded_in(&wide) {
        return Ok(());
    }
    let current = serving.current().context("no revision of it serves")?;
    let grant = PluginGrant::of_revision(global, api, target, current).await?;
    let narrowed = grant.narrowed(serving)?;
    if narrowed.is_changed() {
        let kinds = grant.discover_kinds(&wide).await?;
        grant.store_narrowed(serving, &narrowed, &kinds).await?;
    }
    Ok(())
}

/// The resource with the annotation that releases its present hold. `reviewed` is the value of --revision.
fn approved(resource: &Managed, reviewed: Option<&str>) -> Result<Draft> {
    if let Some(obstacle) = resource
        .obstacle()
        .filter(|it| it.reason == reason::NOT_GRANTED)
    {
        anyhow::bail!("{}", obstacle.message);
    }
    let rollout = resource.rollout().context("it has no rollout under way")?;
    let phase = rollout.phase;
    ensure!(phase == Phase::Held, "its rollout is {phase:?}, not Held");
    ensure!(
        !resource.is_suspended(),
        "it is suspended; set spec.suspend to false"
    );
    let approval = resource
        .holds()
        .approval
        .as_deref()
        .filter(|_| resource.is_observed());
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
            paint(PLAIN, rollout.message)
        );
        for sample in rollout.samples {
            note!("  {}", paint(PLAIN, sample));
        }
        ensure!(
            !is_interactive() || ask("Release it?")?,
            "nothing was changed"
        );
    }
    let mut approved = Draft::of(resource)?;
    approved.annotate(marks::APPROVE, approval.into());
    Ok(approved)
}
