//! Shows what a plugin would change, for `diff` and `load`. It writes nothing.

mod adoption;
mod controller;
mod crds;
mod policy;
mod print;

pub use controller::Preview;
pub use policy::rehearse_policy;
