//! A compiled and linked plugin.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use wasmtime::component::{
    Component, ComponentExportIndex, HasSelf, InstancePre, Linker, Resource, types::ComponentItem,
};

use super::{
    Call, Ran,
    bindings::{
        PACKAGE, Progress, VERSION, context,
        reconciliation::{self, Request, Response},
        types::{self, Failure},
    },
    call::State,
    limits::Ticker,
    wasi,
};
use crate::{
    api::{Description, Limits},
    model::{Answer, Digest, Grant, Home, Object, Reads, Snapshot, text},
};

const LONGEST_DESCRIPTION: usize = 4 << 20;

pub struct Plugin {
    pub digest: Digest,
    pub description: Description,
    pre: InstancePre<State>,
    ticker: Ticker,
    reconcile: ComponentExportIndex,
    finalize: Option<ComponentExportIndex>,
}

type Handles = (Resource<Request>, Resource<Response>);

impl Plugin {
    pub(super) fn new(component: &Component, digest: Digest, ticker: Ticker) -> Result<Self> {
        check_versions(component)?;
        let export = |interface: &str, function: &str| {
            let interface = component.get_export_index(None, format!("{PACKAGE}/{interface}@{VERSION}"))?;
            component.get_export_index(Some(&interface), function)
        };
        let (Some(describe), Some(reconcile)) = (export("metadata", "describe"), export("reconciler", "reconcile")) else {
            let ty = component.component_type();
            let exports = text::some_of(ty.exports(component.engine()).map(|(name, _)| name));
            bail!(
                "it is not a reconcile plugin: it exports [{exports}], not {PACKAGE}/metadata and \
                 {PACKAGE}/reconciler; build it for the world reconcile-plugin or finalizing-plugin"
            );
        };
        let pre = link(component)?;
        let description = self::describe(&pre, &ticker, describe)?;
        Ok(Self { digest, description, pre, ticker, reconcile, finalize: export("finalizer", "finalize") })
    }

    pub fn finalizes(&self) -> bool {
        self.finalize.is_some()
    }

    pub fn exports(&self) -> Vec<&'static str> {
        ["metadata", "reconciler"].into_iter().chain(self.finalizes().then_some("finalizer")).collect()
    }

    /// Calls `reconcile`, or `finalize` if `finalizing`. Blocks for up to the time limit.
    pub fn answer(&self, call: Call, parent: &Object, children: Vec<Object>, finalizing: bool) -> Ran<Answer> {
        call.run(&self.pre, &self.ticker, children.len(), |store, instance| {
            let state = store.data_mut();
            (state.parent, state.children) = (Some(parent.clone()), children);
            let handles: Handles = (Resource::new_borrow(0), Resource::new_borrow(0));
            let (done,) = match self.finalize.filter(|_| finalizing) {
                Some(finalize) => {
                    let function = instance.get_typed_func::<_, (Result<Progress, Failure>,)>(&mut *store, finalize)?;
                    (function.call(&mut *store, handles)?.0.map(|progress| progress == Progress::Done),)
                }
                None => {
                    let function = instance.get_typed_func::<_, (Result<(), Failure>,)>(&mut *store, self.reconcile)?;
                    (function.call(&mut *store, handles)?.0.map(|()| false),)
                }
            };
            Ok(done.map(|done| Answer { done, ..std::mem::take(&mut store.data_mut().answer) }))
        })
    }
}

fn check_versions(component: &Component) -> Result<()> {
    let (ty, engine) = (component.component_type(), component.engine());
    for (name, _) in ty.imports(engine).chain(ty.exports(engine)) {
        let Some(interface) = name.strip_prefix(PACKAGE).and_then(|rest| rest.strip_prefix('/')) else { continue };
        let version = interface.split_once('@').and_then(|(_, version)| semver::Version::parse(version).ok());
        match version {
            Some(version) if version > VERSION => bail!(
                "it was built for {PACKAGE}@{version}, which is newer than this host's {VERSION}; \
                 upgrade Oarlock, or build the plugin against {VERSION}"
            ),
            Some(version) if version.major == VERSION.major => {}
            _ => bail!("it uses {name}, which was never released; build it against {PACKAGE}@{VERSION}"),
        }
    }
    Ok(())
}

fn link(component: &Component) -> Result<InstancePre<State>> {
    let engine = component.engine();
    let mut linker = Linker::new(engine);
    types::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    context::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    reconciliation::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    for (name, import) in component.component_type().imports(engine) {
        match import.ty {
            ComponentItem::ComponentInstance(instance) if wasi::is_wasi(name) => {
                wasi::define(&mut linker, engine, name, &instance)?;
            }
            _ => ensure!(
                name.starts_with(PACKAGE),
                "it imports {name}, and a plugin may import only {PACKAGE} and WASI 0.2"
            ),
        }
    }
    linker.instantiate_pre(component).map_err(|error| anyhow!("it does not fit {PACKAGE}@{VERSION}: {error:#}"))
}

fn describe(pre: &InstancePre<State>, ticker: &Ticker, function: ComponentExportIndex) -> Result<Description> {
    let reads = Reads::new(Arc::new(Snapshot::default()), Arc::new(Grant::default()), Home::default(), "");
    let (limits, now) = (Limits::default(), jiff::Timestamp::UNIX_EPOCH);
    let call = Call { config: "{}".into(), limits, now, seed: Some(0), reads };
    let ran = call.run(pre, ticker, 0, |store, instance| {
        let (json,) = instance.get_typed_func::<(), (String,)>(&mut *store, function)?.call(store, ())?;
        Ok(Ok(json))
    });
    let json = ran.result.map_err(|problem| anyhow!("its describe failed: {}", text::clipped(&problem.message, 1024)))?;
    ensure!(json.len() <= LONGEST_DESCRIPTION, "what its describe returns is larger than 4 MiB");
    Description::parse(&json).context("what its describe returns is malformed")
}
