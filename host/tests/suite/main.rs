//! End-to-end tests of the built binary, with real compiled plugins. Each test that needs a cluster
//! has a real control plane to itself.

mod support;

mod charts;
mod children;
mod commands;
mod examples;
mod externals;
mod faults;
mod kinds;
mod languages;
mod main_job;
mod modules;
mod node;
mod operations;
mod parents;
mod patches;
mod policies;
mod release;
mod rollouts;
mod sandbox;
mod sdks;
mod teams;
mod testkit;
mod upgrade;
mod web_view;
