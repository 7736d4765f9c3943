//! From an answer and what is observed, to steps and a status. Nothing here does I/O.
//!
//! ```text
//! ownership ─► Family ─► teardown::stage ─► (the plugin is called) ─► check ─► Checked
//!                                                                                 │
//!              status ◄─ Outcome ◄─ (the steps are executed) ◄─ Plan ◄─ serve ◄───┘
//! ```

pub mod allocations;
mod check;
mod conditions;
mod content;
pub mod controller;
#[cfg(test)]
mod laws;
mod manifest;
pub mod obstruction;
mod once;
mod order;
mod ownership;
mod payload;
pub mod rollout;
mod serve;
mod simulate;
pub mod status;
mod step;
mod teardown;

pub use check::{Checked, check, key_of};
pub use conditions::SharedConditions;
pub use content::Memory;
pub use manifest::{fold_string_data, owner_reference, parse_manifest, parse_object};
pub use ownership::Family;
pub use serve::{ParentEdit, Plan};
pub use step::{Claim, State, Step, Write};
pub use teardown::Stage;

use crate::model::{Grant, Object, View};

/// Everything that a plan for one parent is made from, besides the answer.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub grant: &'a Grant,
    pub parent: &'a Object,
    pub family: &'a Family,
    pub view: &'a dyn View,
    pub memory: &'a Memory,
    /// The plugin exports `finalizer`.
    pub finalizes: bool,
    /// The budget of a parent that is nobody's child.
    pub budget: u32,
}
