//! Helm charts as controllers.

mod capabilities;
mod hooks;
mod moving_in;
mod releases;
