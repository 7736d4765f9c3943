//! Compiled and linked code, which all packs of one plugin share.

use anyhow::{Result, anyhow, bail, ensure};
use oarlock_core::model::text;
use wasmtime::{
    Module,
    component::{
        Component, ComponentExportIndex, HasSelf, InstancePre, Linker, types::ComponentItem,
    },
};

use crate::{
    bindings::{PACKAGE, VERSION, admission, context, files, http, reconciliation, types},
    call::CallState,
    initial_memory,
    limits::Ticker,
    preview1,
    preview1::resumable,
    wasi,
};

/// A component that is ready to be instantiated, with the exports that it was found to have.
pub struct Code {
    /// The version of the WIT package that it was built for.
    pub interface_version: semver::Version,
    pub pre: InstancePre<CallState>,
    pub ticker: Ticker,
    pub describe: ComponentExportIndex,
    pub reconcile: Option<ComponentExportIndex>,
    pub finalize: Option<ComponentExportIndex>,
    pub convert: Option<ComponentExportIndex>,
    pub evaluate: Option<ComponentExportIndex>,
    /// Returns the instance's memory. Only a plugin that uses the Go SDK's `preparer` has it; see
    /// [`resumable`].
    pub save: Option<ComponentExportIndex>,
}

impl Code {
    /// Checks and links a component.
    pub fn new(component: &Component, ticker: Ticker) -> Result<Self> {
        let interface_version = check_versions(component)?;

        let export = |interface: &str, function: &str| {
            let interface =
                component.get_export_index(None, format!("{PACKAGE}/{interface}@{VERSION}"))?;
            component.get_export_index(Some(&interface), function)
        };
        let reconcile = export("reconciler", "reconcile");
        let evaluate = export("policy", "evaluate");
        let Some(describe) =
            export("metadata", "describe").filter(|_| reconcile.or(evaluate).is_some())
        else {
            let ty = component.component_type();
            let exports = text::some_of(ty.exports(component.engine()).map(|(name, _)| name));
            bail!(
                "it is not an Oarlock plugin: it exports [{exports}]; build it for the world reconcile-plugin, \
                 finalizing-plugin or policy-plugin of {PACKAGE}"
            );
        };

        let save = component.get_export_index(None, resumable::SAVE);
        let empty = save.map(|_| initial_memory::empty(component.engine()));
        Ok(Self {
            interface_version,
            pre: link(component, empty.transpose()?.as_ref())?,
            save,
            ticker,
            describe,
            reconcile,
            evaluate,
            finalize: export("finalizer", "finalize"),
            convert: export("converter", "convert"),
        })
    }

    pub fn is_from_go(&self) -> bool {
        let ty = self.pre.component().component_type();
        ty.get_import(self.pre.engine(), preview1::SYSTEM).is_some()
    }

    /// Links the code so that each instance starts from this [`resumable::state_module`].
    pub fn starting_from(&self, state: &Module) -> Result<InstancePre<CallState>> {
        link(self.pre.component(), Some(state))
    }
}

/// Returns the latest version of the WIT package that the component uses. Fails if it uses one that
/// this host does not support.
fn check_versions(component: &Component) -> Result<semver::Version> {
    let mut latest = semver::Version::new(VERSION.major, 0, 0);
    let ty = component.component_type();
    let engine = component.engine();
    for (name, _) in ty.imports(engine).chain(ty.exports(engine)) {
        let Some(interface) = name
            .strip_prefix(PACKAGE)
            .and_then(|rest| rest.strip_prefix('/'))
        else {
            continue;
        };
        let version = interface
            .split_once('@')
            .and_then(|(_, version)| semver::Version::parse(version).ok());
        match version {
            Some(version) if version > VERSION => bail!(
                "it was built for {PACKAGE}@{version}, which is newer than this host's {VERSION}; \
                 upgrade Oarlock, or build the plugin against {VERSION}"
            ),
            Some(version) if version.major == VERSION.major => latest = latest.max(version),
            _ => bail!(
                "it uses {name}, which was never released; build it against {PACKAGE}@{VERSION}"
            ),
        }
    }
    Ok(latest)
}

/// Links a component to the host's functions. `state` is the module that holds the initial memory
/// of a [`resumable`] component.
fn link(component: &Component, state: Option<&Module>) -> Result<InstancePre<CallState>> {
    let engine = component.engine();
    let mut linker = Linker::new(engine);
    types::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    context::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    files::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    http::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    preview1::add_to_linker(&mut linker)?;
    reconciliation::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    admission::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;

    for (name, import) in component.component_type().imports(engine) {
        match import.ty {
            ComponentItem::ComponentInstance(instance) if wasi::is_wasi(name) => {
                wasi::define(&mut linker, engine, name, &instance)?;
            }
            ComponentItem::Module(_)
                if let Some(state) = state
                    && name == resumable::STATE =>
            {
                linker.root().module(name, state)?;
            }
            _ => ensure!(
                name.starts_with(PACKAGE) || name == preview1::SYSTEM,
                "it imports {name}, and a plugin may import only {PACKAGE} and WASI 0.2"
            ),
        }
    }

    linker
        .instantiate_pre(component)
        .map_err(|error| anyhow!("it does not fit {PACKAGE}@{VERSION}: {error:#}"))
}
