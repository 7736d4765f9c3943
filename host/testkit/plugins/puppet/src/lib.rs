//! A scripted test plugin, both a reconciler and a policy. It uses the WIT directly, not the SDK.

pub mod play;

wit_bindgen::generate!({
    path: "../../../../wit",
    inline: "package test:puppet; world puppet {
        include oarlock:plugin/reconcile-plugin@1.2.0;
        export oarlock:plugin/policy@1.2.0;
    }",
    world: "test:puppet/puppet",
    generate_all,
});

use exports::oarlock::plugin::policy;
use oarlock::plugin::{admission, types::Failure};
use play::{Puppet, list, text};

#[cfg(target_family = "wasm")]
export!(Puppet);

impl policy::Guest for Puppet {
    /// Runs the config as the script. `when` limits it to objects whose JSON contains that text,
    /// and `operation` limits it to that operation.
    fn evaluate(review: &admission::Review, verdict: &admission::Verdict) -> Result<(), Failure> {
        let script = play::config();
        let object = review.object().unwrap_or_default();
        let is_other_operation = !review.attributes().contains(text(&script["operation"]));
        if !object.contains(text(&script["when"])) || is_other_operation {
            return Ok(());
        }
        play::begin(&script)?;
        for message in list(&script["deny"]) {
            verdict.deny(text(message), Some("metadata.name"));
        }
        for message in list(&script["warn"]) {
            verdict.warn(text(message));
        }
        for report in list(&script["report"]) {
            let (rule, action) = (text(&report[0]), text(&report[1]));
            let parsed = match action {
                "deny" => admission::Action::Deny,
                "warn" => admission::Action::Warn,
                _ => admission::Action::Log,
            };
            verdict.report(rule, parsed, &format!("a {action}"), None);
        }
        if let Some((old, new)) = script["replace"][0]
            .as_str()
            .zip(script["replace"][1].as_str())
        {
            verdict.replace(&object.replace(old, new));
        }
        Ok(())
    }
}
