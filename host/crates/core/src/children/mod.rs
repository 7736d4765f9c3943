//! The planner. It compares a plugin's answer with the observed objects, and works out which writes
//! to make and which status the parent should have. Nothing here does I/O.
//!
//! ```text
//! Family::of ─► Stage::of ─► (the plugin is called) ─► check ─► Checked
//!                                                                   │
//! status::compose ◄─ (the executor runs it) ◄─ Plan ◄─ Plan::serve ◄┘
//! ```
//!
//! A *mark* is one of the annotations or labels that the host stores on a child; see
//! [`crate::model::marks`]. A *kept* child is one that the answer names without giving a manifest,
//! so its content is left as it is. A [`Step`] is the plan for one child. An external or a patch counts as a
//! child too; see [`records`].

pub mod allocations;
mod check;
mod conclusion;
mod conditions;
mod content;
pub mod decoration;
pub mod hand_over;
mod manifest;
pub mod obstruction;
mod once;
mod order;
mod ownership;
mod payload;
mod plan;
mod pruning;
pub mod records;
mod released;
mod sharing;
pub mod status;
mod step;
pub mod take_over;
mod teardown;
pub mod workloads;
mod written;

pub use check::{Checked, check, key_of};
pub use conclusion::Conclusion;
pub use conditions::SharedConditions;
pub use content::Memory;
pub use manifest::{fold_string_data, owner_reference, parse_manifest, parse_object};
pub use ownership::Family;
pub use plan::{ParentEdit, Plan};
pub use pruning::held_problem;
pub use released::Released;
pub use step::{ChildState, OwnershipPatch, Step, Write};
pub use teardown::Stage;
pub use written::Written;

use crate::model::{Grant, Object, Outside, View};

/// Everything that a plan for one parent is made from, besides the answer.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    pub grant: &'a Grant,
    pub parent: &'a Object,
    pub family: &'a Family,
    pub view: &'a dyn View,
    pub outside: &'a dyn Outside,
    pub now: jiff::Timestamp,
    pub memory: &'a Memory,
    /// The deletes that the rollout of the parent's revision allows.
    pub released: &'a Released,
    /// Whether the plugin exports `finalizer`.
    pub finalizes: bool,
    /// How many descendants that are themselves parents this parent may have. It applies only if
    /// the parent has no budget in its own marks.
    pub root_budget: u32,
}
