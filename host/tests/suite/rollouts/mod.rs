//! How a new revision of a controller reaches its parents.

mod approvals;
mod bad_revisions;
mod canaries;
mod diff;
mod gitops;
mod predictions;
mod puppets;
mod rehearsals;
mod restarts;
mod swaps;
mod versions;
