//! Notices that someone keeps changing the same fields of a child, however slowly.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    children::{Step, Write},
    model::{Event, ObjectKey, Problem, reason, text},
    timers::timers,
};

/// This many repairs of the same edit show that it is no accident.
const CONTENDED_AFTER: u32 = 3;
/// Two repairs that are further apart than this have nothing to do with each other.
const LONGEST_GAP: Duration = Duration::from_secs(600);

/// Someone's change to fields that the plugin sets.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub key: ObjectKey,
    pub(super) manager: Option<Arc<str>>,
    /// The JSON Pointers of the changed fields, as a list for a message. Empty if only the object's ownership has
    /// changed.
    pub(super) fields: String,
    /// Whether the plugin patches the object, which is not its child.
    pub(super) is_patched: bool,
}

impl Edit {
    /// The edit that this step undoes, if any.
    pub fn undone_by(step: &Step) -> Option<Self> {
        let child = step
            .existing
            .as_ref()
            .filter(|_| step.due() == Some(Write::Repair))?;
        if let Some(patch) = step.patch() {
            let target = patch.target.as_ref()?;
            return Some(Self {
                key: target.key.clone(),
                // The last editor of an object that has several may have changed some other field.
                manager: None,
                fields: text::some_of(&patch.drifted),
                is_patched: true,
            });
        }
        let fields = text::some_of(step.edited_fields());
        // A repair that changes no value and no ownership undoes nothing. It only makes the host a co-owner of a
        // field that someone else has written too.
        (!fields.is_empty() || step.ownership_patch.is_some()).then(|| Self {
            key: step.key.clone(),
            manager: child.last_editor.clone(),
            fields,
            is_patched: false,
        })
    }

    pub fn is_of_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// `verb` says what the other writer does.
    pub fn describe(&self, verb: &str) -> String {
        let Self {
            key,
            manager,
            fields,
            is_patched,
        } = self;
        let manager = manager.as_deref().unwrap_or("someone");
        if !self.is_of_fields() {
            return format!("{manager} {verb} {key}; only one of the two should manage it");
        }
        if *is_patched {
            return format!(
                "{manager} {verb} {fields} of {key}, which the plugin patches and the host puts back"
            );
        }
        format!(
            "{manager} {verb} {fields} of {key}, which the plugin sets and the host puts back; to leave that to \
             others, list it in ignoreFields of the rule in spec.children"
        )
    }

    pub fn event(&self) -> Event {
        Event {
            warning: false,
            reason: "Repaired".into(),
            message: self.describe("has changed"),
        }
    }
}

/// The recent repairs of one parent's children, that is, the writes that undid someone else's edit.
#[derive(Clone, Default)]
pub struct Repairs(Vec<RepairSeries>);

/// The repairs in a row of the same edit to one child.
#[derive(Clone)]
struct RepairSeries {
    edit: Edit,
    count: u32,
    last: Instant,
    /// The time between the last two repairs.
    gap: Duration,
}

impl RepairSeries {
    /// How much longer it counts as contention. It is over once the next edit is well overdue.
    fn ends_in(&self, now: Instant) -> Option<Duration> {
        let quiet_period = timers().quiet.max(self.gap * 2);
        quiet_period
            .checked_sub(now - self.last)
            .filter(|_| self.count >= CONTENDED_AFTER)
    }
}

impl Repairs {
    pub fn record(&mut self, edit: &Edit, now: Instant) {
        self.0.retain(|series| now - series.last < LONGEST_GAP);
        // An edit with kubectl, or by an unknown manager, is taken to be a person's. The `Repaired` event tells that
        // person enough, so the edit never counts towards stalling the parent.
        if edit
            .manager
            .as_ref()
            .is_none_or(|it| it.starts_with("kubectl"))
        {
            return;
        }
        // Each child has one series. It is taken out here, and its count carries on only if the edit is the same.
        let earlier = self
            .0
            .extract_if(.., |series| series.edit.key == edit.key)
            .last();
        let earlier = earlier.filter(|series| series.edit == *edit);
        self.0.push(RepairSeries {
            edit: edit.clone(),
            count: earlier.as_ref().map_or(0, |it| it.count) + 1,
            last: now,
            gap: earlier.map(|it| now - it.last).unwrap_or_default(),
        });
    }

    pub fn ends_in(&self, now: Instant) -> Option<Duration> {
        self.0.iter().filter_map(|series| series.ends_in(now)).min()
    }

    pub fn problem(&self, now: Instant) -> Option<Problem> {
        let series = self.0.iter().find(|series| series.ends_in(now).is_some())?;
        Some(Problem::stalled(
            reason::CONTENDED,
            series.edit.describe("keeps changing"),
        ))
    }
}
