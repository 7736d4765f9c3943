//! Helm charts as controllers.

mod capabilities;
mod differential;
mod hooks;
mod moving_in;
mod releases;
mod values;
