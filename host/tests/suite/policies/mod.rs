//! Policies: on children, at admission and in audits.

mod admission;
mod audits;
mod cel;
mod exceptions;
mod gatekeeper;
mod history;
mod matching;
mod never_off;
mod on_children;
mod pod_security;
mod pod_templates;
mod reads;
mod rollouts;
mod stage;
mod trail;
