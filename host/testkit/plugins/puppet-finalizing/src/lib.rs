//! The puppet, with a finalizer that plays the script's `finalize`.

#[path = "../../puppet/src/play.rs"]
pub mod play;

wit_bindgen::generate!({ path: "../../../../wit", world: "finalizing-plugin", generate_all });

use exports::oarlock::plugin::finalizer::{Guest, Progress};
use oarlock::plugin::{
    reconciliation::{Request, Response},
    types::Failure,
};
use play::Puppet;

#[cfg(target_family = "wasm")]
export!(Puppet);

impl Guest for Puppet {
    /// Finishes at once, unless the script sets `until`: then it waits for a ready child of that
    /// name.
    fn finalize(request: &Request, response: &Response) -> Result<Progress, Failure> {
        let script = &play::script(request)["finalize"];
        play::play(script, request, response)?;
        let is_done = script["until"].is_null()
            || request
                .children()
                .iter()
                .any(|child| child.ready() && child.target().name == script["until"]);
        Ok(if is_done {
            Progress::Done
        } else {
            Progress::Pending
        })
    }
}
