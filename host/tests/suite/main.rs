//! The built binary against a real control plane, with real compiled plugins. Each test starts its own.

mod support;

mod admission;
mod authoring;
mod bad_input;
mod containment;
mod deletion;
mod failover;
mod faults;
mod files;
mod grant;
mod healing;
mod hot_swap;
mod install;
mod lifecycle;
mod loading;
mod main_job;
mod observing;
mod once;
mod outages;
mod ownership;
mod pod_security;
mod policies;
mod postgres;
mod quirks;
mod readiness;
mod recreation;
mod registries;
mod resilience;
mod sharing;
mod toolchains;
mod upgrade;
