//! End-to-end tests of the built binary, with real compiled plugins. Each test that needs a cluster
//! starts its own control plane.

mod support;

mod admission;
mod audits;
mod authoring;
mod bad_input;
mod canaries;
mod checking;
mod containment;
mod crd_changes;
mod deletion;
mod failover;
mod faults;
mod files;
mod gatekeeper;
mod gitops;
mod go;
mod grant;
mod healing;
mod helm;
mod hot_swap;
mod install;
mod lifecycle;
mod loading;
mod main_job;
mod observing;
mod once;
mod outages;
mod ownership;
mod packs;
mod pod_security;
mod policies;
mod policy_rollouts;
mod postgres;
mod quirks;
mod readiness;
mod recreation;
mod registries;
mod resilience;
mod sharing;
mod toolchains;
mod upgrade;
mod versions;
