//! Policies: on children, at admission and in audits.

mod admission;
mod audits;
mod gatekeeper;
mod matching;
mod never_off;
mod on_children;
mod pod_security;
mod reads;
mod rollouts;
mod stage;
