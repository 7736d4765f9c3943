//! The flags that several commands have.

pub mod endpoint;
pub mod inputs;
pub mod policy;
pub mod source;
pub mod take_over;
