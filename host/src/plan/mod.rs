//! From an answer and what is observed, to steps and a status. Nothing here does I/O.
//!
//! ```text
//! ownership ─► Family ─► teardown::stage ─► (the plugin is called) ─► check ─► Checked
//!                                                                                 │
//!              status ◄─ Outcome ◄─ (the steps are executed) ◄─ Plan ◄─ steps ◄───┘
//! ```

mod check;
#[cfg(test)]
mod laws;
mod manifest;
mod order;
mod ownership;
pub mod rollout;
mod simulate;
pub mod status;
mod steps;
mod teardown;

pub use check::{Checked, check, key_of};
pub use manifest::{fold_string_data, owner_reference, parse_object};
pub use ownership::Family;
pub use steps::{Claim, ParentEdit, Plan, State, Step, Write};
pub use teardown::Stage;

use crate::model::{Grant, Object, View};

/// Everything that a plan for one parent is made from, besides the answer.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub grant: &'a Grant,
    pub parent: &'a Object,
    pub family: &'a Family,
    pub view: &'a dyn View,
    /// The plugin exports `finalizer`.
    pub finalizes: bool,
    /// The budget of a parent that is nobody's child.
    pub budget: u32,
}
