//! Helm charts as controllers.

mod capabilities;
mod releases;
