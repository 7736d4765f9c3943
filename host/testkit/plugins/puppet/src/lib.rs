//! A plugin that does what a script tells it to, on the bare WIT. It is a reconciler and a policy.

pub mod play;

wit_bindgen::generate!({
    path: "../../../../wit",
    inline: "package test:puppet; world puppet {
        include oarlock:plugin/reconcile-plugin@1.1.0;
        export oarlock:plugin/policy@1.1.0;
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
    /// The script is the config. With `when`, it is for objects whose JSON has that text, and with
    /// `operation` for that one alone.
    fn evaluate(review: &admission::Review, verdict: &admission::Verdict) -> Result<(), Failure> {
        let (script, object) = (play::config(), review.object().unwrap_or_default());
        let is_other_operation = !review.attributes().contains(text(&script["operation"]));
        if !object.contains(text(&script["when"])) || is_other_operation {
            return Ok(());
        }
        play::begin(&script)?;
        list(&script["deny"])
            .for_each(|message| verdict.deny(text(message), Some("metadata.name")));
        list(&script["warn"]).for_each(|message| verdict.warn(text(message)));
        if let Some((old, new)) = script["replace"][0]
            .as_str()
            .zip(script["replace"][1].as_str())
        {
            verdict.replace(&object.replace(old, new));
        }
        Ok(())
    }
}
