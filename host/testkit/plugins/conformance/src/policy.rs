//! The steps of a policy.

use oarlock_sdk::{Action, Policy, Result, Review, Value, Verdict, json};
use serde::Deserialize;

use crate::{Conformance, context::ask_context, script::Step};

impl Policy for Conformance {
    fn evaluate(review: &Review<Self>, verdict: &mut Verdict) -> Result<()> {
        let script: Value = review
            .object()?
            .or(review.old_object()?)
            .unwrap_or_default();
        for step in Vec::<Step>::deserialize(&script["spec"]["steps"])? {
            match &*step.call {
                "verdict.deny" => verdict.deny(step.field, step.message),
                "verdict.warn" => verdict.warn(step.message),
                "verdict.report" => {
                    let action = match &*step.value {
                        "deny" => Action::Deny,
                        "warn" => Action::Warn,
                        _ => Action::Log,
                    };
                    verdict.report(step.name, action, step.field, step.message);
                }
                "verdict.replace" => {
                    let mut replacement = script.clone();
                    replacement["spec"] = json!({"note": step.value});
                    verdict.replace(replacement);
                }
                call => verdict.warn(format!("{call}: {}", ask_review(review, &step)?)),
            }
        }
        Ok(())
    }
}

fn ask_review(review: &Review<Conformance>, step: &Step) -> Result<Value> {
    let note_of = |script: Option<Value>| script.unwrap_or_default()["spec"]["note"].clone();
    Ok(match &*step.call {
        "review.object" => note_of(review.object()?),
        "review.old-object" => note_of(review.old_object()?),
        "review.attributes" => {
            let user = review.attributes()["userInfo"]["username"].as_str();
            format!("{} by {}", review.operation(), user.unwrap_or_default()).into()
        }
        _ => ask_context(review, step)?,
    })
}
