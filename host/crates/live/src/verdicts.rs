//! Rehearses a changed policy on the parents of every controller, and on the objects that exist.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use oarlock_core::{
    api::{AppliesTo, Mode, WasmController},
    model::text,
};
use oarlock_engine::{
    Policies, Policy,
    policy_rehearsal::{Comparison, VerdictChange},
};
use oarlock_kube::clock;

use crate::{
    LiveCluster, LiveController, Scan, ThreadPriority, background::Background,
    cluster::namespaces_for, managed,
};

/// The rehearsal fails after this many timeouts. Otherwise a candidate that spins would take its whole
/// time limit on every object.
const MOST_TIMEOUTS: usize = 10;

/// Which changes a rehearsal must find.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    All,
    /// Only new denials matter, so the rehearsal skips the places where the candidate can deny nothing.
    Denials,
}

impl LiveCluster {
    /// Calls `on_change` for each verdict that `candidate` would change. Existing objects are listed as
    /// the service account `account`. Fails rather than leave anything out.
    pub async fn rehearse_policy(
        self: &Arc<Self>,
        today: Policies,
        candidate: Policy,
        account: &str,
        extent: Extent,
        mut on_change: impl FnMut(VerdictChange),
    ) -> Result<()> {
        let mut everyone: Vec<_> = today.all.iter().map(|policy| &**policy).collect();
        everyone.push(&candidate);
        let today = Policies {
            namespaces: namespaces_for(&self.api, &everyone).await?,
            all: today.all.clone(),
        };
        let comparison = Arc::new(Comparison::new(&today, candidate));
        // Picks from the candidate and the policy that it replaces those that apply to one of `targets`. For
        // `Extent::Denials` only the candidate is picked, and only if it is enforced.
        let applying_to = |targets: &[AppliesTo]| -> Vec<&Policy> {
            let is_relevant = |policy: &&Policy| match extent {
                Extent::All => true,
                Extent::Denials => {
                    std::ptr::eq(*policy, &*comparison.candidate)
                        && policy.spec.mode == Mode::Enforce
                }
            };
            let applies =
                |policy: &&Policy| targets.iter().any(|it| policy.spec.applies_to.contains(it));
            comparison
                .both()
                .filter(is_relevant)
                .filter(applies)
                .collect()
        };

        let mut timeouts = 0;
        let mut report_change = |change: VerdictChange| {
            timeouts += usize::from(change.is_timeout());
            ensure!(
                timeouts < MOST_TIMEOUTS,
                "it has timed out {MOST_TIMEOUTS} times, last on {}: {}",
                change.key,
                change.messages[0]
            );
            on_change(change);
            Ok(())
        };

        let of_children = applying_to(&[AppliesTo::Children]);
        if !of_children.is_empty() {
            let all = managed::controllers(&self.api).await?;
            for controller in &all {
                if !self.may_judge_children(&of_children, controller).await? {
                    continue;
                }
                let rehearsed = self
                    .on_parents(controller, &all, &comparison, &mut report_change)
                    .await;
                rehearsed.with_context(|| format!("controller/{}", controller.name()))?;
            }
        }

        let of_objects = match extent {
            Extent::All => applying_to(&[AppliesTo::Admission, AppliesTo::Audit]),
            Extent::Denials => applying_to(&[AppliesTo::Admission]),
        };
        if of_objects.is_empty() {
            return Ok(());
        }
        let api = (self.client_for)(account)?;
        let scan = Scan::start(api, &of_objects, &self.api, ThreadPriority::Low).await?;
        let mut scan = scan
            .knowing_exceptions_of(&Vec::from_iter(comparison.both()))
            .await?;
        loop {
            let comparison = comparison.clone();
            let Some(changes) = scan.next(move |it| comparison.on_object(it)).await else {
                break;
            };
            changes
                .into_iter()
                .try_for_each(|(_, change)| report_change(change))?;
        }
        ensure!(scan.faults.is_empty(), "{}", text::some_of(scan.faults));
        Ok(())
    }

    /// Whether one of the policies has a rule that may cover a kind of child of this controller.
    async fn may_judge_children(
        &self,
        policies: &[&Policy],
        controller: &WasmController,
    ) -> Result<bool> {
        for rule in &controller.spec.children {
            let kind = rule.group_kind();
            let found = self.api.find(&rule.api_version, &rule.kind).await?;
            let plural = found.map_or_else(|| kind.usual_plural(), |it| it.plural.clone());
            if policies
                .iter()
                .any(|it| it.spec.matches.may_cover(&kind.group, &plural))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Rehearses the policy on one controller's parents, each with the revision that serves it. `all` is every
    /// WasmController, which is needed to work out this one's grant.
    async fn on_parents(
        self: &Arc<Self>,
        controller: &WasmController,
        all: &[WasmController],
        comparison: &Arc<Comparison>,
        report_change: &mut impl FnMut(VerdictChange) -> Result<()>,
    ) -> Result<()> {
        if controller
            .status
            .as_ref()
            .is_none_or(|status| status.current.is_none())
        {
            return Ok(());
        }
        let today = comparison.today().clone();
        let mut live = LiveController::open(self.clone(), controller.clone(), all, today).await?;
        let mut groups = Vec::new();
        for (id, parents) in live.by_revision(live.parents()).await? {
            groups.push((live.load(&id).await?, parents));
        }

        let live = Arc::new(live);
        let background = Background::start(ThreadPriority::Low);
        let now = clock::now();
        for (revision, parents) in groups {
            // Timeouts are counted after each chunk, so small chunks end the rehearsal soon after the limit is
            // reached.
            for chunk in parents.chunks(MOST_TIMEOUTS) {
                let live = live.clone();
                let revision = revision.clone();
                let comparison = comparison.clone();
                let changes = background.filter_map(chunk.to_vec(), move |parent| {
                    comparison.on_parent(live.input(&revision, parent, now))
                });
                changes
                    .await
                    .into_iter()
                    .try_for_each(&mut *report_change)?;
            }
        }
        Ok(())
    }
}
