//! A parent's status: the plugin's part, and the conditions that the host adds.

use serde_json::{Map, Value, json};

use super::{ChildState, Plan, Step, manifest};
use crate::{
    api::Condition,
    model::{Health, Mask, Object, ObjectKey, Problem, fields::items, reason, text},
};

pub const HOST_CONDITIONS: [&str; 3] = ["Ready", "Reconciling", "Stalled"];
pub const LONGEST_MESSAGE: usize = 2048;
const MAX_CONDITIONS: usize = 64;

/// The plugin's part of its parent's status. If a part is `None`, the stored one is kept.
#[derive(Clone, Debug, Default)]
pub struct PluginStatus {
    /// The status that the plugin has set, if it has.
    pub fields: Option<Map<String, Value>>,
    conditions: Option<Vec<Condition>>,
    /// The children that the `Ready` condition names as suspended.
    pub(super) suspended: Vec<ObjectKey>,
}

impl PluginStatus {
    pub(crate) fn check(status: Option<&str>, conditions: Vec<Condition>) -> Result<Self, Problem> {
        let parse = |json| {
            manifest::parse_object(json)
                .map_err(|e| Problem::invalid_output(format!("the status {e}")))
        };
        let mut parsed = status.map(parse).transpose()?;
        let fields = parsed
            .as_mut()
            .and_then(Value::as_object_mut)
            .map(std::mem::take);

        if conditions.len() > MAX_CONDITIONS {
            return Err(Problem::invalid_output(format!(
                "the answer sets more than {MAX_CONDITIONS} conditions"
            )));
        }
        for Condition { name, reason, .. } in &conditions {
            let is_name = name.len() <= 316
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
            if name.is_empty() || !is_name || !text::is_reason(reason) {
                let name = text::clipped(name, 64);
                let reason = text::clipped(reason, 64);
                return Err(Problem::invalid_output(format!(
                    "the condition {name:?} with reason {reason:?} is malformed: each must be one CamelCase word"
                )));
            }
        }
        Ok(Self {
            fields,
            conditions: Some(conditions),
            suspended: Vec::new(),
        })
    }

    /// The conditions that the plugin has set, or `None` if it has not answered.
    pub(super) fn conditions(&self) -> Option<&[Condition]> {
        self.conditions.as_deref()
    }

    pub(super) fn condition_types(&self) -> impl Iterator<Item = &str> {
        self.conditions
            .iter()
            .flatten()
            .map(|condition| condition.name.as_str())
    }

    /// Names the fields and conditions that contain something that the mask would hide.
    pub fn masked_parts(&self, mask: &Mask) -> Vec<String> {
        let fields = self
            .fields
            .iter()
            .flatten()
            .filter(|(_, value)| mask.value(&mut (*value).clone()));
        let conditions = self
            .conditions
            .iter()
            .flatten()
            .filter(|it| mask.text(&mut format!("{} {}", it.reason, it.message)));
        let fields = fields.map(|(name, _)| format!("status.{name}"));
        fields
            .chain(conditions.map(|condition| format!("the condition {}", condition.name)))
            .collect()
    }

    /// Whether the plugin itself says that it has more to do.
    pub fn reports_work_left(&self) -> bool {
        self.condition("Reconciling")
            .is_some_and(Condition::is_true)
            || self.condition("Ready").is_some_and(|it| !it.is_true())
    }

    fn condition(&self, name: &str) -> Option<&Condition> {
        self.conditions
            .iter()
            .flatten()
            .find(|condition| condition.name == name)
    }
}

/// The most important reason why the parent is not ready, if there is one. `failures` are the writes that failed in
/// this reconcile. `contended` is set if the parent's writes keep being undone or never settle; see
/// [`crate::pacing`].
pub fn obstacle(
    plan: &Plan,
    parent: &Object,
    failures: &[Problem],
    contended: Option<Problem>,
) -> Option<Problem> {
    // Turns the plugin's condition `name` into a problem, if that condition has the expected status.
    let from_plugin = |name: &str, expected_status: bool, make: fn(&str, String) -> Problem| {
        let condition = plan
            .plugin_status
            .condition(name)
            .filter(|condition| condition.is_true() == expected_status)?;
        Some(make(&condition.reason, condition.message.clone()))
    };
    let failed = || {
        plan.steps.iter().find_map(|step| match &step.state {
            ChildState::Failed(cause) => Some(Problem::stalled(
                reason::CHILD_FAILED,
                format!("{} failed: {cause}", step.key),
            )),
            _ => None,
        })
    };
    // If the plugin itself reports `Ready`, failed and unready children do not override that.
    let plugin_reports_ready = plan.leaving.is_none()
        && plan
            .plugin_status
            .condition("Ready")
            .is_some_and(Condition::is_true);

    // The first of these that applies is reported.
    from_plugin("Stalled", true, Problem::stalled)
        .or_else(|| {
            plan.steps
                .iter()
                .filter_map(Step::record_obstacle)
                .find(|it| it.stalled)
                .cloned()
        })
        .or_else(|| name_taken(plan, parent))
        .or_else(|| failures.iter().find(|failure| failure.stalled).cloned())
        .or_else(|| failed().filter(|_| !plugin_reports_ready))
        .or_else(|| plan.held_prunes(parent))
        .or(contended)
        .or_else(|| failures.first().cloned())
        .or_else(|| {
            from_plugin("Reconciling", true, Problem::waiting).map(|it| with_job_cause(it, plan))
        })
        .or_else(|| from_plugin("Ready", false, Problem::waiting))
        .or_else(|| {
            Some(Problem::waiting(
                reason::INCOMPLETE,
                plan.incomplete.clone()?,
            ))
        })
        .or_else(|| waiting(plan).filter(|_| !plugin_reports_ready))
}

/// Adds what keeps a Job from running, which a plugin that waits for that Job cannot see.
fn with_job_cause(mut problem: Problem, plan: &Plan) -> Problem {
    let existing = plan.steps.iter().filter_map(|step| step.existing.as_ref());
    for job in existing.filter(|it| it.key.kind.is_job()) {
        if let Health::Waiting(cause) = &job.health {
            problem.message += &format!(" ({cause})");
            break;
        }
    }
    problem
}

fn name_taken(plan: &Plan, parent: &Object) -> Option<Problem> {
    let step = plan
        .steps
        .iter()
        .find(|step| step.state == ChildState::Taken)?;
    let key = &step.key;
    let kind = &parent.key.kind.kind;
    let existing = step.existing.as_ref();
    let is_free = existing.is_some_and(|object| object.owner.is_none() && object.marks.is_none());
    let remedy = match existing.and_then(|object| super::take_over::flag_for(object, parent)) {
        _ if is_free && !key.kind.is_namespace() => " or set adoption: Uncontrolled".into(),
        Some(flag) => format!(", or load the plugin with {flag}"),
        None => String::new(),
    };
    let message = format!("{key} exists and is not this {kind}'s; rename the {kind}{remedy}");
    Some(Problem::stalled(reason::NAME_TAKEN, message).retried())
}

/// Names an unready child, and adds what it is waiting for if that is known.
fn describe_unready(step: &Step) -> String {
    let unchanged = step.existing.as_ref().filter(|_| step.due().is_none());
    let cause = match unchanged.map(|child| &child.health) {
        _ if let Some(obstacle) = step.record_obstacle() => &obstacle.message,
        _ if step.awaits_consumer() => "it is bound only once a Pod uses it",
        Some(Health::Waiting(cause)) => cause,
        Some(Health::Suspended) => "it is suspended",
        _ => return step.key.to_string(),
    };
    format!("{} ({cause})", step.key)
}

/// Reports the children that the parent is waiting for, either to become ready or to be deleted.
fn waiting(plan: &Plan) -> Option<Problem> {
    // A suspended Job keeps the parent waiting only if its work is needed: during teardown, or by a
    // child that is ordered after it.
    let is_awaited = |step: &Step| {
        plan.leaving.is_some()
            || plan
                .steps
                .iter()
                .any(|later| later.state == ChildState::Waiting(step.key.clone()))
    };
    let is_unready = |step: &&Step| {
        step.state == ChildState::Progressing
            || (step.state == ChildState::Suspended && is_awaited(step))
    };
    let unready = text::some_of(plan.steps.iter().filter(is_unready).map(describe_unready));

    let recreated = plan
        .steps
        .iter()
        .filter(|step| step.state == ChildState::Leaving)
        .map(|step| &step.key);
    let holds_back = plan.holds_back_prunes();
    let pruned = plan
        .first_to_go()
        .filter(|_| holds_back)
        .map(|child| &child.key);
    let leaving = text::some_of(recreated.chain(pruned).chain(plan.leaving.iter().flatten()));

    let message = match (unready.is_empty(), leaving.is_empty()) {
        (false, _) => format!("waiting for {unready} to become ready"),
        (true, false) => format!("waiting for {leaving} to go"),
        (true, true) if plan.leaving.is_some() => "the plugin is cleaning up".into(),
        (true, true) => return None,
    };
    let reason = if plan.leaving.is_some() {
        reason::DELETING
    } else {
        reason::PROGRESSING
    };
    Some(Problem::waiting(reason, message))
}

/// Parses the conditions of a status, and skips any that someone else wrote in another shape.
pub fn stored_conditions(status: &Value) -> Vec<Condition> {
    items(&status["conditions"])
        .filter_map(|condition| serde::Deserialize::deserialize(condition).ok())
        .collect()
}

/// The obstacle that a stored status reports.
pub fn reported_obstacle(status: &Value) -> Option<Problem> {
    obstacle_in(&stored_conditions(status))
}

/// The obstacle that the host's conditions report.
pub fn obstacle_in(conditions: &[Condition]) -> Option<Problem> {
    let find = |name: &str| conditions.iter().find(|condition| condition.name == name);
    match (
        find("Ready"),
        find("Stalled").filter(|stalled| stalled.is_true()),
    ) {
        (Some(ready), _) if ready.is_true() => None,
        (_, Some(stalled)) => Some(Problem::stalled(&stalled.reason, &stalled.message)),
        (Some(ready), _) => Some(Problem::waiting(&ready.reason, &ready.message)),
        (None, None) => Some(Problem::waiting(
            reason::PROGRESSING,
            "no host has reported on it yet",
        )),
    }
}

/// The host's conditions: `Ready`, and also `Stalled` or `Reconciling` if there is an obstacle.
pub fn conditions(obstacle: Option<&Problem>, ready_message: &str) -> Vec<Condition> {
    let Some(Problem {
        reason,
        message,
        stalled,
        ..
    }) = obstacle
    else {
        return vec![Condition::new(
            "Ready",
            true,
            reason::RECONCILED,
            ready_message,
        )];
    };
    let abnormal = if *stalled { "Stalled" } else { "Reconciling" };
    vec![
        Condition::new("Ready", false, reason, message),
        Condition::new(abnormal, true, reason, message),
    ]
}

/// Sets each condition's `observedGeneration` and `lastTransitionTime`, and shortens a long
/// message. The time is kept from `old` if the condition's status is unchanged.
pub fn stamp(
    conditions: &mut [Condition],
    old: &[Condition],
    generation: Option<i64>,
    now: jiff::Timestamp,
) {
    for condition in conditions {
        let same = old
            .iter()
            .find(|old| old.name == condition.name && old.status == condition.status);
        condition.last_transition_time = same.map_or_else(
            || format!("{now:.0}"),
            |old| old.last_transition_time.clone(),
        );
        condition.observed_generation = generation;
        condition.message = text::clipped(&condition.message, LONGEST_MESSAGE);
    }
}

/// Builds the whole status that the parent should have. `old` is its stored status.
pub fn compose(
    old: &Value,
    generation: Option<i64>,
    plugin_status: &PluginStatus,
    obstacle: Option<&Problem>,
    mask: &Mask,
    now: jiff::Timestamp,
) -> Value {
    let old_conditions = stored_conditions(old);
    let ready_text = match text::some_of(&plugin_status.suspended) {
        suspended if suspended.is_empty() => "every child is up to date and ready".to_owned(),
        suspended => {
            format!("every child is up to date, and ready or suspended: {suspended} is suspended")
        }
    };

    let is_plugins = |condition: &&Condition| !HOST_CONDITIONS.contains(&&*condition.name);
    let mut conditions = conditions(obstacle, &ready_text);
    // The plugin's own `Ready` condition is used if it agrees with the host's.
    if let Some(ready) = plugin_status
        .condition("Ready")
        .filter(|ready| ready.is_true() == obstacle.is_none())
        && obstacle.is_none_or(|obstacle| obstacle.reason == ready.reason)
    {
        conditions[0] = ready.clone();
    }
    conditions.extend(
        plugin_status
            .conditions
            .iter()
            .flatten()
            .filter(is_plugins)
            .cloned(),
    );

    for condition in &mut conditions {
        mask.text(&mut condition.reason);
        mask.text(&mut condition.message);
    }
    stamp(&mut conditions, &old_conditions, generation, now);
    let mut conditions: Vec<_> = conditions
        .iter()
        .map(|condition| json!(condition))
        .collect();
    // Without an answer from the plugin, its stored conditions are kept.
    if plugin_status.conditions.is_none() {
        let is_hosts = |condition: &Value| {
            HOST_CONDITIONS
                .iter()
                .any(|name| condition["type"] == *name)
        };
        conditions.extend(
            items(&old["conditions"])
                .filter(|condition| !is_hosts(condition))
                .cloned(),
        );
    }

    let mut status = match &plugin_status.fields {
        Some(fields) => {
            let mut status = Value::Object(fields.clone());
            mask.value(&mut status);
            status
        }
        None => Value::Object(old.as_object().cloned().unwrap_or_default()),
    };
    status["conditions"] = conditions.into();
    status["observedGeneration"] = generation.unwrap_or(0).into();
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> jiff::Timestamp {
        jiff::Timestamp::from_second(second).unwrap()
    }

    fn plugin_status(status: Value, conditions: &[(&str, bool)]) -> PluginStatus {
        let conditions = conditions
            .iter()
            .map(|(name, met)| Condition::new(name, *met, "Because", ""))
            .collect();
        PluginStatus::check(Some(&status.to_string()), conditions).unwrap()
    }

    fn names(status: &Value) -> Vec<&str> {
        status["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|condition| condition["type"].as_str().unwrap())
            .collect()
    }

    #[test]
    fn the_same_answer_later_gives_the_same_status() {
        let plugin_status = plugin_status(json!({"size": 1.0, "none": null}), &[("Backup", true)]);
        let first = compose(
            &Value::Null,
            Some(1),
            &plugin_status,
            None,
            &Mask::default(),
            at(0),
        );
        assert_eq!((&first["size"], first.get("none")), (&json!(1), None));
        assert_eq!(
            compose(
                &first,
                Some(1),
                &plugin_status,
                None,
                &Mask::default(),
                at(60)
            ),
            first
        );
    }

    #[test]
    fn a_failure_keeps_the_plugins_last_status_and_an_answer_replaces_it() {
        let mask = Mask::default();
        let first = compose(
            &Value::Null,
            Some(1),
            &plugin_status(json!({"a": 1}), &[("Backup", true)]),
            None,
            &mask,
            at(0),
        );
        let problem = Problem::invalid_output("bad");
        let failed = compose(
            &first,
            Some(2),
            &PluginStatus::default(),
            Some(&problem),
            &mask,
            at(1),
        );
        assert_eq!(
            (&failed["a"], names(&failed)),
            (&json!(1), vec!["Ready", "Stalled", "Backup"])
        );
        let next = compose(
            &failed,
            Some(3),
            &plugin_status(json!({"b": 1}), &[]),
            None,
            &mask,
            at(2),
        );
        assert_eq!((next.get("a"), names(&next)), (None, vec!["Ready"]));
    }

    #[test]
    fn a_reason_must_be_one_word() {
        let condition = Condition::new("Backup", true, "two words", "");
        assert_eq!(
            PluginStatus::check(None, vec![condition])
                .unwrap_err()
                .reason,
            reason::INVALID_OUTPUT
        );
    }
}
