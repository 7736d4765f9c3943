//! Raises a resource's limits to those that its plugin asks for. It also describes what it has raised, since the user
//! must agree to that.

use oarlock_core::api::{Bytes, Description, Limits, Period};

use super::{Access, DraftSpec};

/// Raises each limit in the spec that is below the plugin's, and lowers none. Returns what the user
/// must agree to, if it has raised any.
pub fn raise_limits(spec: &mut DraftSpec, plugin: &Description) -> Option<Access> {
    let asked = plugin.limits?;
    let granted = spec.limits.unwrap_or_default();
    let defaults = Limits::default();
    let raised = Limits {
        memory: Bytes(larger(granted.memory.0, asked.memory.0, defaults.memory.0)),
        timeout: Period(larger(
            granted.timeout.0,
            asked.timeout.0,
            defaults.timeout.0,
        )),
        children: larger(granted.children, asked.children, defaults.children),
        output: Bytes(larger(granted.output.0, asked.output.0, defaults.output.0)),
    };
    if raised == granted {
        return None;
    }
    spec.limits = Some(raised);
    Some(Access {
        access: format!(
            "use up to {} of CPU time and {} of memory in a call, for {} children and {} of output",
            raised.timeout, raised.memory, raised.children, raised.output
        ),
        dangers: Vec::new(),
    })
}

/// A limit that the plugin leaves at its default is not a request, so it does not raise one that an
/// administrator has lowered.
fn larger<T: Ord>(granted: T, asked: T, default: T) -> T {
    if asked > default {
        granted.max(asked)
    } else {
        granted
    }
}
