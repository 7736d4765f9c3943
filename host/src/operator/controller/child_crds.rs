//! The CRDs that a plugin brings for its children. [`oarlock_core::controller::child_crds`] decides which move is due.
//! This module checks a candidate's CRDs for its rehearsal, and makes the moves in the background, as the controller's
//! service account.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use oarlock_core::{
    controller::child_crds::{ChildCrdMove, ChildCrdProgress, fingerprint, move_for},
    model::{Problem, command_for, text},
};
use oarlock_engine::Revision;
use oarlock_kube::{Api, ApiError};
use oarlock_live::child_crds::{Plugins, UpgradeError, Upgrader};
use tokio::sync::Notify;

use super::{crd::TAKES_EFFECT_WITHIN, input::SyncInput};
use crate::operator::{backoff::backoff, job::Job, revisions::Load};

const FAILED: &str = "CrdFailed";
/// How often a check repeats a request that has failed. New RBAC takes a moment to come into effect.
const RETRIES: u32 = 5;
/// The most CRDs that the command in a message names.
const MOST_NAMED: usize = 20;

/// A move that is under way or has ended.
pub type ChildCrdJob = Job<MoveSubject, ChildCrdProgress>;

/// What a [`ChildCrdJob`] is for.
#[derive(PartialEq)]
pub struct MoveSubject {
    crd_move: ChildCrdMove,
    fingerprint: String,
    candidate: Option<String>,
    user: Option<String>,
}

impl MoveSubject {
    /// `None` if no move is due.
    pub fn of(input: &SyncInput<'_>) -> Option<Self> {
        let spec = &input.controller.spec;
        Some(Self {
            crd_move: move_for(spec, input.stored)?,
            fingerprint: fingerprint(spec, input.stored),
            candidate: input.stored.candidate.as_ref().map(|it| it.sha256.clone()),
            user: input.api.user().map(str::to_owned),
        })
    }
}

/// Starts the move that is due. Returns `None` while a revision that it needs is not loaded.
pub fn start(input: &SyncInput<'_>, wake: &Arc<Notify>) -> Option<ChildCrdJob> {
    let subject = MoveSubject::of(input)?;
    let crd_move = subject.crd_move;
    if input.earlier().any(Load::is_pending) {
        return None;
    }
    let work = match crd_move {
        ChildCrdMove::Extend { .. } => ChildCrdWork::for_candidate(input)?,
        _ => ChildCrdWork::new(input, input.current.as_ref()?.revision()?, None),
    };
    Some(Job::start(subject, wake, move |latest| {
        let work = work.clone();
        async move {
            let mut failures = 0;
            while let Err(problem) = work.make(crd_move).await {
                latest.set(ChildCrdProgress::Failed(problem));
                wait_after(failures).await;
                failures += 1;
            }
            latest.set(ChildCrdProgress::Finished);
        }
    }))
}

async fn wait_after(failures: u32) {
    let pause = backoff(
        failures,
        Duration::from_millis(250),
        Duration::from_secs(60),
    );
    tokio::time::sleep(pause).await;
}

/// All that a check or a move needs. It owns its data, since both run in the background.
#[derive(Clone)]
pub struct ChildCrdWork {
    api: Api,
    controller: String,
    /// The start of an `oarlock grant` for this controller.
    grant_command: String,
    /// `spec.manageChildCrds`.
    managed: BTreeMap<String, bool>,
    plugins: Plugins,
    /// The module is that of the revision before the current one, so its CRDs have been rolled out before.
    is_previous: bool,
}

impl ChildCrdWork {
    fn new(input: &SyncInput<'_>, own: Revision, replaced: Option<Revision>) -> Self {
        let digest = own.plugin.digest();
        let pinned = input.earlier().filter_map(Load::revision);
        let mut pinned: Vec<_> = pinned.map(|it| it.plugin).collect();
        pinned.retain(|it| it.digest() != digest);
        let previous = input.stored.previous.as_ref();
        Self {
            api: input.api.clone(),
            controller: input.controller.name().into(),
            grant_command: command_for(
                &input.grant.host_namespace,
                "grant",
                input.controller.name(),
            ),
            managed: input.controller.spec.manage_child_crds.clone(),
            is_previous: previous.is_some_and(|it| it.sha256 == digest.to_string()),
            plugins: Plugins {
                own: own.plugin,
                replaced: replaced.map(|it| it.plugin),
                pinned,
            },
        }
    }

    /// `None` unless the stored candidate is loaded.
    pub fn for_candidate(input: &SyncInput<'_>) -> Option<Self> {
        let candidate = input.candidate.as_ref()?.revision()?;
        let current = input.current.as_ref().and_then(Load::revision);
        Some(Self::new(input, candidate, current))
    }

    async fn upgrader(&self) -> Result<Upgrader, String> {
        let made = Upgrader::new(&self.api, &self.controller, self.plugins.clone()).await;
        made.map_err(|error| format!("{error:#}"))
    }

    /// See [`Plugins::changing_crds`].
    pub async fn changing(&self) -> BTreeMap<String, String> {
        self.plugins
            .changing_crds(&self.controller, &self.managed)
            .await
    }

    /// The reasons to hold the candidate. Only the CRDs that it changes count, so that each is objected to once.
    pub async fn objections(&self) -> Vec<String> {
        let Plugins { own, replaced, .. } = &self.plugins;
        let known = replaced.as_ref().map(|it| &it.description().child_crds[..]);
        if own.description().child_crds == known.unwrap_or_default() {
            return Vec::new();
        }
        let upgrader = match self.upgrader().await {
            Ok(upgrader) => upgrader,
            Err(cause) => return vec![text::clipped(&cause, 512)],
        };
        let crds = &upgrader.crds;
        let mut objections = Vec::new();
        let mut not_granted = Vec::new();
        let changed = Vec::from_iter(crds.own.names().filter(|name| crds.changes(name)));
        for name in changed {
            match self.managed.get(name) {
                Some(true) => objections.extend(check(&upgrader, name).await.err()),
                Some(false) => {}
                None => not_granted.push(name),
            }
        }
        if objections.len() > 3 {
            let more = objections.split_off(3).len();
            objections.push(format!(
                "the same holds for {}",
                text::count(more, "more CRD", "more CRDs")
            ));
        }

        let goes_forward = replaced.is_some() && !self.is_previous && !crds.is_downgrade();
        if goes_forward && !not_granted.is_empty() {
            // The next hold names the rest.
            let named = not_granted.iter().take(MOST_NAMED).copied();
            objections.push(format!(
                "it adds or changes {} that the host may not write; `{} --crd {}` grants that",
                text::count(not_granted.len(), "CRD", "CRDs"),
                self.grant_command,
                Vec::from_iter(named).join(" --crd "),
            ));
        }
        if !objections.is_empty() {
            objections.push("an approval leaves such a CRD as it is".into());
        }
        objections
    }

    /// Makes the move on each managed CRD. It can be given up at any point, and made again.
    async fn make(&self, crd_move: ChildCrdMove) -> Result<(), Problem> {
        let upgrader = match self.upgrader().await {
            Ok(upgrader) => upgrader,
            // The rehearsal has objected to this.
            Err(cause) => {
                tracing::warn!("{}", text::clipped(&cause, 512));
                return Ok(());
            }
        };
        let mut has_written = false;
        for name in Vec::from_iter(upgrader.crds.own.names()) {
            if self.managed.get(name) != Some(&true) {
                continue;
            }
            let result = upgrader.write(name, |upgrade, live| match crd_move {
                ChildCrdMove::Extend { .. } => upgrade.extended(live),
                ChildCrdMove::Settle => upgrade.settled(live),
                ChildCrdMove::AcceptPinned => Ok(upgrade.accepting_pinned(live.clone())),
            });
            let must_succeed = crd_move == ChildCrdMove::Extend { is_approved: false }
                && upgrader.crds.changes(name);
            match result.await {
                Ok(false) => {}
                Ok(true) => {
                    tracing::info!("the CRD {name} has been updated");
                    has_written = true;
                }
                Err(error @ UpgradeError::Unfit(_)) if !must_succeed => {
                    tracing::warn!("{}", failed(name, error).message);
                }
                Err(UpgradeError::Request(ApiError { code: 403, .. }))
                    if crd_move == (ChildCrdMove::Extend { is_approved: true }) => {}
                Err(error) => return Err(failed(name, error)),
            }
        }

        if has_written {
            tokio::time::sleep(TAKES_EFFECT_WITHIN).await;
        }
        Ok(())
    }
}

/// Fails if the CRD could not be upgraded. It changes nothing.
async fn check(upgrader: &Upgrader, name: &str) -> Result<(), String> {
    let mut failures = 0;
    loop {
        let result = match upgrader.forecast(name).await {
            Ok(forecast) => upgrader.dry_run(name, forecast.as_ref()).await,
            Err(error) => Err(error),
        };
        match result {
            Err(UpgradeError::Request(_)) if failures < RETRIES => wait_after(failures).await,
            // The move tries again for as long as it takes, and holds the rollout if the CRD does not fit.
            Err(UpgradeError::Request(error)) if error.code != 403 => return Ok(()),
            result => return result.map_err(|error| failed(name, error).message),
        }
        failures += 1;
    }
}

fn failed(name: &str, error: UpgradeError) -> Problem {
    let message = |cause: &str| {
        format!(
            "the CRD {name} cannot be upgraded: {}",
            text::clipped(cause, 512)
        )
    };
    match error {
        UpgradeError::Unfit(cause) => Problem::stalled(FAILED, message(&cause)),
        UpgradeError::Request(error @ ApiError { code: 403, .. }) => Problem::stalled(
            "Forbidden",
            message(&error.message) + "; add the RBAC, as `oarlock load` does",
        ),
        UpgradeError::Request(error) => Problem::waiting(FAILED, message(&error.message)),
    }
}
