//! Hosts, networks and control planes that fail.

mod clock;
mod failover;
mod injected;
mod outages;
mod throttling;
