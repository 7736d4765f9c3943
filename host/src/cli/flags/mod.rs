//! The flags that several commands have.

pub mod inputs;
pub mod policy;
pub mod source;
pub mod take_over;
