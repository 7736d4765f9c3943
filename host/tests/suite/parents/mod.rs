//! When a plugin is called for a parent, and what the plugin may do to that parent.

mod actions;
mod decorators;
mod listing;
mod pausing;
mod reads;
mod reuse;
