//! Controllers that are delegated to a team, and commands with few rights.

mod ceiling;
mod previews;
mod rights;
mod shipping;
mod stage;
