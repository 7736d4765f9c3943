//! Finds out what a candidate revision would do that the current one would not. Nothing is written.
//!
//! The host's rehearsal and `oarlock diff` both run a [`Rehearsal`].
//!
//! | file | job |
//! |---|---|
//! | `fleet` | runs all of the below on a controller's parents |
//! | `play` | plays one parent forward: it decides and executes in memory, until nothing changes |
//! | `journal` | the executor's backend in a play, which records every write |
//! | `reaction` | what the cluster is taken to do after a write: above all, the child becomes ready |
//! | `effect` | compares a play of the candidate with a play of the current revision |
//! | `child_change`, `parent_change` | say what the recorded writes come to for a child, and for the parent, as a `change` |
//! | `record_change` | does the same for an external, and for an object that is patched |
//! | `claims` | finds the PersistentVolumeClaims that Kubernetes deletes when a StatefulSet changes |
//! | `field` | finds the fields in which two objects differ |
//! | `groups`, `tally` | add the effects up: for a person, and for the rollout |
//! | `sampling` | chooses the changes to try |
//! | `dry_run`, `refusal` | try one change on the API server, and judge its failure |

mod change;
mod child_change;
mod claims;
mod dry_run;
mod effect;
mod field;
mod fleet;
mod groups;
mod journal;
mod parent_change;
mod play;
mod reaction;
mod record_change;
mod refusal;
mod sampling;
mod tally;
#[cfg(test)]
mod tests;

pub use change::{Verb, When};
pub use dry_run::DryRunner;
pub use field::Field;
pub use fleet::{InputFor, Rehearsal, Report};
pub use groups::{Action, Group};
pub use sampling::Untried;
