//! The example plugins that need more than their own cases.

mod certificate;
mod gitea;
mod patching;
mod postgres;
mod rabbitmq;
mod secret_mirror;
pub mod test_environment;
