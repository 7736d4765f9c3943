//! The flags that several commands have.

pub mod inputs;
pub mod policy;
pub mod take_over;
