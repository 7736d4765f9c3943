//! Makes a component of what `go build` makes for WASI preview 1: a core module with no type
//! information, whose runtime must be started by a call of `_initialize`.
//!
//! That call is made once, at compile time, and the state that it leaves becomes the module's initial
//! state. The WIT world follows from the module's exports, and `adapter.wat` stands in for WASI.

mod initialize;
pub mod jumps;
pub mod resumable;
mod snapshot;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use wasmparser::{Parser, Payload};
use wasmtime::{StoreContextMut, component::Linker};
use wit_component::{ComponentEncoder, StringEncoding, embed_component_metadata};
use wit_parser::Resolve;

use crate::{
    bindings::{PACKAGE, VERSION},
    call::CallState,
};

const WASI: &str = "wasi_snapshot_preview1";
const INITIALIZE: &str = "_initialize";
/// The interface in `system.wit`.
pub const SYSTEM: &str = "oarlock:preview1/system";
/// The adapter's source. Compiled code includes the adapter, so the disk cache's keys depend on it.
pub const ADAPTER: &str = include_str!("adapter.wat");
const PLUGIN_WIT: [&str; 5] = [
    include_str!("../../wit/world.wit"),
    include_str!("../../wit/common.wit"),
    include_str!("../../wit/http.wit"),
    include_str!("../../wit/reconcile.wit"),
    include_str!("../../wit/policy.wit"),
];

pub fn is_from_go(module: &[u8]) -> Result<bool> {
    Ok(Exports::of(module)?.is_some())
}

/// Makes a component of a core module, which must be valid. Returns `None` if the module was not
/// built as the Go SDK's are; see [`Exports::of`].
pub fn to_component(module: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some(exports) = Exports::of(module)? else {
        return Ok(None);
    };
    let (resolve, world) = world_of(&exports)?;
    let mut adapter = wat::parse_str(ADAPTER)?;

    let state = initialize::run(&snapshot::exposing_globals(module)?, &adapter)?;
    let mut module = jumps::straighten(&snapshot::starting_from(module, &state)?)?;
    embed_component_metadata(&mut module, &resolve, world, StringEncoding::UTF8, false)?;

    let mut resolve = Resolve::default();
    let package = resolve.push_source("system.wit", include_str!("system.wit"))?;
    let world = resolve.select_world(&[package], None)?;
    embed_component_metadata(&mut adapter, &resolve, world, StringEncoding::UTF8, false)?;

    let mut encoder = ComponentEncoder::default();
    let component = encoder.module(&module)?.adapter(WASI, &adapter)?.encode();
    let component = component.with_context(|| format!("it does not fit {PACKAGE}@{VERSION}"))?;
    // A module that uses the SDK's `preparer` is rewritten, so that its calls can start from saved memory.
    let Some(save) = exports.save else {
        return Ok(Some(component));
    };
    let initialize = exports.initialize;
    resumable::rewrite(
        &component,
        resumable::Functions { initialize, save },
        &state,
    )
    .map(Some)
}

struct Exports<'a> {
    /// The interfaces, such as `oarlock:plugin/policy@1.2.0`, of which the module exports functions.
    interfaces: BTreeSet<&'a str>,
    /// The index of the function `_initialize`.
    initialize: u32,
    /// The index of the function [`resumable::SAVE`], if the module uses the SDK's `preparer`.
    save: Option<u32>,
}

impl<'a> Exports<'a> {
    /// Returns `None` unless the module has an interface, `_initialize` and no type information.
    fn of(module: &'a [u8]) -> Result<Option<Self>> {
        let mut interfaces = BTreeSet::new();
        let mut initialize = None;
        let mut save = None;
        for payload in Parser::new(0).parse_all(module) {
            match payload? {
                Payload::CustomSection(section) if section.name().starts_with("component-type") => {
                    return Ok(None);
                }
                Payload::ExportSection(exports) => {
                    for export in exports {
                        let export = export?;
                        match export.name.split_once('#') {
                            Some((interface, _function)) if interface.starts_with(PACKAGE) => {
                                interfaces.insert(interface);
                            }
                            None if export.name == INITIALIZE => initialize = Some(export.index),
                            None if export.name == resumable::SAVE => save = Some(export.index),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
        let initialize = initialize.filter(|_| !interfaces.is_empty());
        Ok(initialize.map(|initialize| Self {
            interfaces,
            initialize,
            save,
        }))
    }
}

/// Builds a world that imports all that the host offers, and has these exports.
fn world_of(exports: &Exports<'_>) -> Result<(Resolve, wit_parser::WorldId)> {
    let interfaces = &exports.interfaces;
    let version = interfaces.first().and_then(|name| name.split_once('@'));
    let version = version.and_then(|(_, version)| semver::Version::parse(version).ok());
    let version = version.with_context(|| format!("it uses {PACKAGE} with no version"))?;
    ensure!(
        version <= VERSION,
        "it was built for {PACKAGE}@{version}, which is newer than this host's {VERSION}; upgrade Oarlock"
    );

    // New versions of the package only add to it, so today's WIT also describes an earlier version.
    let declaration = format!("package {PACKAGE}@{VERSION};");
    let definitions = PLUGIN_WIT
        .map(|file| file.replace(&declaration, ""))
        .concat();
    let mut resolve = Resolve::default();
    let plugin_wit = format!("package {PACKAGE}@{version};\n{definitions}");
    resolve.push_source("plugin.wit", &plugin_wit)?;

    let mut world = String::from("package oarlock:module; world module {");
    for import in ["context", "files", "http", "reconciliation", "admission"] {
        world += &format!("import {PACKAGE}/{import}@{version};");
    }
    for export in interfaces {
        world += &format!("export {export};");
    }
    if exports.save.is_some() {
        world += &format!("export {}: func() -> list<u8>;", resumable::SAVE);
    }
    world += "}";
    let package = resolve
        .push_source("module.wit", &world)
        .with_context(|| format!("it exports an interface that is not in {PACKAGE}@{version}"))?;
    let world = resolve.select_world(&[package], None)?;
    Ok((resolve, world))
}

/// Defines [`SYSTEM`] for the calls of a plugin.
pub fn add_to_linker(linker: &mut Linker<CallState>) -> wasmtime::Result<()> {
    type Store<'a> = StoreContextMut<'a, CallState>;
    let mut system = linker.instance(SYSTEM)?;
    system.func_wrap("now", |mut store: Store<'_>, ()| {
        let nanoseconds = store.data_mut().read_wall_clock().as_nanosecond();
        Ok((u64::try_from(nanoseconds).unwrap_or(0),))
    })?;
    system.func_wrap("random", |mut store: Store<'_>, ()| {
        Ok((store.data_mut().random_u64()?,))
    })?;
    system.func_wrap("seed", |mut store: Store<'_>, ()| {
        Ok((store.data_mut().unrecorded_random_u64()?,))
    })?;
    system.func_wrap("print", |mut store: Store<'_>, (bytes,): (Vec<u8>,)| {
        store.data_mut().log.print(bytes);
        Ok(())
    })
}
