//! What the tests share: a cluster with Oarlock installed, hosts, commands and scripted parents.

mod charts;
mod commands;
mod examples;
mod externals;
mod hosts;
mod image;
mod manual;
mod objects;
pub mod oracle;
mod puppets;
mod rights;
mod servers;
mod widgets;
mod world;

use std::process::Command;

pub use charts::*;
pub use commands::*;
pub use examples::*;
pub use externals::*;
pub use image::Image;
pub use manual::*;
pub use oarlock_testkit::*;
pub use objects::*;
pub use puppets::*;
pub use serde_json::{Value, json};
pub use servers::Server;
pub use widgets::*;
pub use world::{World, dry_run};

pub fn in_repo(path: &str) -> String {
    root().join(path).display().to_string()
}

/// The number in this environment variable, for a seeded test.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| {
        (value.parse()).unwrap_or_else(|_| panic!("{name} must be a number, and is {value:?}"))
    })
}

/// Returns the module with a custom section appended: the same plugin with a different digest.
pub fn variant(module: &str, tag: u8) -> Vec<u8> {
    [std::fs::read(module).unwrap(), vec![0, 3, 1, b'v', tag]].concat()
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(<sha2::Sha256 as sha2::Digest>::digest(bytes))
}

/// Formats each entry as "verb resource name".
pub fn brief(entries: &[Entry]) -> Vec<String> {
    entries
        .iter()
        .map(|entry| format!("{} {} {}", entry.verb, entry.resource, entry.name))
        .collect()
}

/// The writes of children.
pub fn child_writes(audit: &Audit) -> Vec<String> {
    let mut writes = audit.writes();
    writes.retain(|entry| {
        !["puppets", "webapps", "giants"]
            .iter()
            .any(|parent| entry.resource.starts_with(parent))
    });
    brief(&writes)
}

pub const NONE: [&str; 0] = [];
