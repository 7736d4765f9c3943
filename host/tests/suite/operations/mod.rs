//! Installing and monitoring the host.

mod install;
mod observing;
mod reference;
