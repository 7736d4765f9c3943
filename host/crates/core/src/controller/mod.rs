//! Plans for a WasmController itself, and not for one of its parents. A *sync* is one pass over it: the host gathers
//! [`ControllerFacts`], [`decide`] turns them into the next status and a list of actions, and the host takes those.

pub mod child_crds;
pub mod crd;
mod decide;
mod reach;
pub mod unready;

pub use decide::{
    Action, CacheFacts, ControllerFacts, ControllerPlan, StoredRevision, WantedRevision, decide,
};
