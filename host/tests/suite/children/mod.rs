//! What the host does with the children in a plugin's answer.

mod contention;
mod data_loss;
mod deletion;
mod healing;
mod incomplete;
mod once;
mod order;
mod ownership;
mod quirks;
mod readiness;
mod recreation;
mod renewal;
mod sharing;
mod take_over;
