//! Works out the revision and the terms that `rollout undo` returns a policy to.

use anyhow::{Context, Result};
use oarlock_core::{
    api::{AppliesTo, Exception, PolicyStatus, RevisionRecord, Terms},
    model::Managed,
    rollout::policy_history,
};
use oarlock_manifests::install::{AccessRequest, Draft};

use super::undo::{is_source_refused, pinned_to};

/// Returns the edited WasmPolicy, and the revision that it asks for. `to` is the value of --to.
pub fn undone(
    policy: &Managed,
    status: &PolicyStatus,
    to: Option<&str>,
) -> Result<(Draft, RevisionRecord)> {
    let in_force = status.current.clone().zip(status.terms.clone());
    let (current, in_force) =
        in_force.context("no revision of it has served; `oarlock unload` removes it")?;
    let names_current = policy.plugin().as_ref() == Some(&current.plugin)
        && *current.config == policy.config()
        && status
            .candidate
            .as_ref()
            .is_none_or(|it| it.revision == current.revision)
        && !is_source_refused(policy);
    let is_in_force = names_current
        && policy
            .policy()
            .is_some_and(|it| in_force.are_those_of(&it.spec))
        && !has_invalid_spec(policy);

    let mut completed = policy_history::completed(status);
    let mut settings = None;
    let (record, terms) = if let Some(revision) = to {
        let found = completed.find(|it| it.rollout.record.revision == revision);
        let entry = found.with_context(|| {
            format!("no revision {revision:?} has served; `oarlock rollout history` lists them")
        })?;
        // How strictly it is enforced stays as it is today.
        let Terms {
            matches,
            reads,
            mutating,
            ..
        } = entry.terms;
        (
            entry.rollout.record,
            Terms {
                matches,
                reads,
                mutating,
                ..in_force
            },
        )
    } else if is_in_force {
        let entry = completed.nth(1).context("it has no earlier change")?;
        settings = entry.settings;
        (entry.rollout.record, entry.terms)
    } else {
        let earlier = completed.next().map(|it| it.terms.exceptions);
        let mut exceptions = in_force.exceptions.clone();
        if let Some(earlier) = earlier {
            // A new exception stays, unless it is an edit of an earlier one or may be what is invalid.
            let is_new = |it: &Exception| {
                !has_invalid_spec(policy) && earlier.iter().all(|old| old.reason != it.reason)
            };
            exceptions.retain(is_new);
            exceptions.splice(..0, earlier);
        }
        (
            current.clone(),
            Terms {
                exceptions,
                ..in_force
            },
        )
    };

    // A policy goes on following its tag or its file if only its terms go back.
    let mut draft = match names_current && record.revision == current.revision {
        true => Draft::of(policy)?,
        false => pinned_to(policy, &record)?,
    };
    restore(&mut draft, terms);
    if let Some(settings) = settings {
        let spec = &mut draft.spec;
        spec.limits = Some(settings.limits);
        spec.service_account_name = settings.service_account_name;
        spec.applies_to.retain(|it| *it != AppliesTo::Audit);
        spec.applies_to
            .extend(settings.audits.then_some(AppliesTo::Audit));
    }
    note_changes(policy, &draft);
    Ok((draft, record))
}

/// An exception that names an unknown rule is among the terms in force, though its change never completes.
fn has_invalid_spec(policy: &Managed) -> bool {
    policy
        .obstacle()
        .is_some_and(|it| it.reason == "InvalidSpec")
}

fn restore(policy: &mut Draft, terms: Terms) {
    AccessRequest::follow_undo(policy, &terms);
    let spec = &mut policy.spec;
    // The terms leave Audit out, so a policy with no target in them was only audited.
    let is_audited = spec.applies_to.contains(&AppliesTo::Audit) || terms.applies_to.is_empty();
    spec.applies_to = terms.applies_to;
    spec.applies_to
        .extend(is_audited.then_some(AppliesTo::Audit));
    spec.matches = Some(terms.matches);
    spec.mode = Some(terms.mode);
    spec.mutating = terms.mutating;
    spec.failure_policy = Some(terms.failure_policy);
    spec.reads = terms.reads;
    spec.exceptions = terms.exceptions;
}

/// Names the settings that the undo changes, since it may loosen them.
fn note_changes(policy: &Managed, undone: &Draft) {
    let [old, new] = [policy.object().value(), undone.to_json()].map(|mut it| it["spec"].take());
    let fields = [
        "mode",
        "appliesTo",
        "failurePolicy",
        "match",
        "exceptions",
        "reads",
        "limits",
        "config",
    ];
    let changed = Vec::from_iter(fields.into_iter().filter(|it| old[it] != new[it]));
    if !changed.is_empty() {
        note!("this undoes a change of {}", changed.join(", "));
    }
}
