//! The one cluster and the one host on which all sequences are played.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::{
    chart::{Family, VERSIONS},
    journal::Journal,
    templates::{self, Reader},
};
use crate::support::*;

/// A cluster and a host, with all versions of one family loaded.
pub struct Stage {
    pub journal: Journal,
    _host: Host,
    pub world: World,
    pub family: Family,
    plays: AtomicUsize,
}

impl Stage {
    pub fn start(family: Family) -> Self {
        let mut world = World::new();
        let host = world.host();
        load(&world, &family);
        world.start_some_controllers("garbagecollector,namespace,pvc-protection");
        Self {
            journal: Journal::start(&world),
            _host: host,
            world,
            family,
            plays: AtomicUsize::new(0),
        }
    }

    pub fn change_family(&mut self, family: Family) {
        load(&self.world, &family);
        self.family = family;
    }

    pub fn chart(&self, version: usize, reader: Reader) -> String {
        let folder = folder(&self.family, version, reader);
        self.world.scratch.path(&folder)
    }

    /// Makes the namespaces for one play, and returns those of Helm's release and of Oarlock's.
    pub fn new_sides(&self) -> [String; 2] {
        let number = self.plays.fetch_add(1, Ordering::SeqCst);
        ["helm", "oarlock"].map(|player| {
            let side = format!("{player}-side-{number}");
            self.world.namespace(&side);
            self.world.namespace(&format!("{side}-other"));
            side
        })
    }
}

fn folder(family: &Family, version: usize, reader: Reader) -> String {
    format!("{reader:?}-{}", family.version_name(version))
}

/// Loads one version after another, so that each release can name any of them.
fn load(world: &World, family: &Family) {
    for version in 0..VERSIONS {
        for reader in [Reader::Judge, Reader::Oarlock] {
            let folder = folder(family, version, reader);
            templates::write(&world.scratch, &folder, family, version, reader);
        }
        let module = pack(&(world.scratch).path(&folder(family, version, Reader::Oarlock)));
        let loaded = world.oarlock(&["load", &module, "--yes"]);
        loaded.exits(0, "is Ready");
        std::fs::remove_file(module).unwrap();
    }
    // With a lower `maxDeletes`, a person would have to approve each new chart that drops an object.
    let rollout = json!({"allowPins": true, "maxDeletes": "100%"});
    let patch = json!({"spec": {"rollout": rollout}});
    world.patch("WasmController", "shop", patch);
    world.ready("WasmController", "shop");
}
