//! Says whether the host would hold a rollout, by the gates that the host itself applies.

use anyhow::Result;
use jiff::Timestamp;
use oarlock_core::{
    api::{Phase, RevisionRecord, RolloutStep},
    model::{Object, ObjectKey, UidHash},
    rollout::{ParentProgress, Rehearsed, facts::RolloutFacts, of_controller},
};
use oarlock_engine::Revision;
use oarlock_live::LiveController;
use serde::Serialize;

use super::page::Line;
use crate::output::{GREEN, RED, YELLOW};

/// What would become of a change once it is loaded. It is the verdict of a preview.
#[derive(Default, Serialize)]
#[serde(tag = "rollout", content = "causes", rename_all = "lowercase")]
pub enum Outlook {
    /// The revision serves already.
    None,
    /// It is the current revision, so the rollout of another would be given up.
    Reverts,
    /// Nothing that was tried would hold it, but the host will try more than this user could.
    Unknown,
    #[default]
    Proceeds,
    Held(Vec<String>),
    /// `oarlock load` would not store it.
    Refused(Vec<String>),
    /// The rollout has begun, and the words say where it stands.
    Begun(Vec<String>),
}

impl Outlook {
    pub(super) fn of_objections(objections: Vec<String>) -> Self {
        match objections.is_empty() {
            true => Self::Proceeds,
            false => Self::Held(objections),
        }
    }

    /// The outlook of a controller's rehearsed candidate. `is_edited` says that a load would change the spec.
    pub(super) async fn of(
        live: &LiveController,
        candidate: &Revision,
        rehearsed: &Rehearsed,
        is_edited: bool,
    ) -> Result<Self> {
        let spec = &live.controller.spec;
        let status = live.controller.status.clone().unwrap_or_default();
        let is_it = |record: &Option<RevisionRecord>| {
            record
                .as_ref()
                .is_some_and(|it| *it.revision == *candidate.id)
        };
        let is_held = status
            .rollout
            .as_ref()
            .is_some_and(|it| it.phase == Phase::Held);
        match &status.candidate {
            None if is_it(&status.current) => return Ok(Self::None),
            Some(_) if is_it(&status.current) => return Ok(Self::Reverts),
            // A load starts no new rollout of it. Only a held one is rehearsed again, if the spec changes.
            stored if is_it(stored) && !(is_held && is_edited) => {
                let obstacle =
                    of_controller::obstacle(&live.controller.name_in_commands(), &status, None);
                return Ok(Self::Begun(Vec::from_iter(obstacle.map(|it| it.message))));
            }
            _ => {}
        }
        let mut parents = live.parents();
        parents.retain(|it| live.fleet.grant.selects(it));
        let namespaces = live.namespaces_for(&spec.rollout.steps(), &parents).await?;
        let cache = live.caches.parents.as_ref();
        let selects = |step: &RolloutStep, key: &ObjectKey| {
            let parent = cache.and_then(|it| it.get(key));
            parent.is_some_and(|it| step.selects(&it, namespaces.get(&key.namespace)))
        };
        let progress = |parent: &Object| ParentProgress {
            revision: (!parent.paused).then(|| candidate.id.clone()),
            pin: live.fleet.assignment.pin_of(parent).map(Into::into),
            version: live.fleet.assignment.version_of(parent).cloned(),
            ..ParentProgress::new(parent.key.clone(), UidHash::of(&parent.uid))
        };
        let facts = RolloutFacts {
            spec: &spec.rollout,
            version: &candidate.version(),
            generation: None,
            suspended: spec.suspend,
            approval: None,
            rehearsed: Some(rehearsed),
            parents: Some(&Vec::from_iter(parents.iter().map(progress))),
            selects: &selects,
            awaits_crd: false,
            crd_failure: None,
            serving_since: Timestamp::UNIX_EPOCH,
            now: Timestamp::UNIX_EPOCH,
        };
        let objections = of_controller::objections(&facts, status.current.is_some());
        Ok(Self::of_objections(objections.unwrap_or_default()))
    }

    /// Keeps only the verdict, since its causes may quote the plugin.
    pub fn drop_causes(&mut self) {
        if let Self::Held(causes) | Self::Refused(causes) | Self::Begun(causes) = self {
            *causes = vec!["the causes are not shown".into()];
        }
    }

    pub(super) fn title(&self) -> &'static str {
        match self {
            Self::None => "this revision serves already",
            Self::Reverts => {
                "this is the current revision, so the other one's rollout would be undone"
            }
            Self::Unknown => {
                "whether the rollout would be held is not known, since not all of its changes were tried"
            }
            Self::Proceeds => "the rollout would go ahead",
            Self::Held(_) => "the rollout would be held",
            Self::Refused(_) => "`oarlock load` would fail",
            Self::Begun(_) => "this revision's rollout has begun, and has not completed",
        }
    }

    pub(super) fn lines(&self) -> Vec<Line> {
        let (Self::Held(causes) | Self::Refused(causes) | Self::Begun(causes)) = self else {
            let is_plain = matches!(self, Self::None | Self::Proceeds);
            let style = if is_plain { GREEN } else { YELLOW };
            return vec![Line::new(0, style.bold(), self.title())];
        };
        let mut lines = vec![Line::new(0, RED.bold(), format!("{}:", self.title()))];
        lines.extend(causes.iter().map(|cause| Line::new(2, RED, cause)));
        lines
    }
}
