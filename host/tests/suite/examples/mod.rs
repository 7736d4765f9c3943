//! The example plugins that need more than their own cases.

mod certificate;
mod postgres;
mod secret_mirror;
pub mod test_environment;
