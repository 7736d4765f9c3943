//! The puppet, with a converter that plays the config's `convert`.

#[path = "../../puppet/src/play.rs"]
pub mod play;

wit_bindgen::generate!({ path: "../../../../wit", world: "converting-plugin", generate_all });

use exports::oarlock::plugin::converter::Guest;
use oarlock::plugin::types::Failure;
use play::{Puppet, text};
use serde_json::Value;

#[cfg(target_family = "wasm")]
export!(Puppet);

impl Guest for Puppet {
    /// v1's `spec.old` is v2's `spec.value`. For a parent whose JSON contains the text `when`, the
    /// script is played first, and with `forget` the field is dropped. The value `implied` is left out in
    /// v2, and is what an absent one becomes in v1.
    fn convert(object: String, api_version: String) -> Result<String, Failure> {
        let script = &play::config()["convert"];
        let is_scripted = object.contains(text(&script["when"]));
        if is_scripted {
            play::begin(script)?;
        }

        let (from, to) = if api_version.ends_with("/v2") {
            ("old", "value")
        } else {
            ("value", "old")
        };
        let mut parent: Value = serde_json::from_str(&object).unwrap();
        if let Some(Value::Object(spec)) = parent.get_mut("spec")
            && let Some(value) = spec.remove(from)
            && !(is_scripted && script["forget"] == true)
        {
            spec.insert(to.into(), value);
        }
        if let Some(implied) = script.get("implied")
            && let Some(Value::Object(spec)) = parent.get_mut("spec")
        {
            if to == "old" {
                spec.entry(to).or_insert(implied.clone());
            } else if spec.get(to) == Some(implied) {
                spec.remove(to);
            }
        }
        Ok(parent.to_string())
    }
}
