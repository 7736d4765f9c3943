//! A compiled and linked plugin.

use anyhow::{Context, Result, anyhow, bail, ensure};
use oarlock_core::{
    api::{Description, Limits},
    guest::{Call, CallResult, Guest, PluginType, Subject},
    model::{Answer, Digest, Object, Verdict, text},
};
use wasmtime::component::{
    Component, ComponentExportIndex, HasSelf, InstancePre, Linker, Resource, types::ComponentItem,
};

use crate::{
    bindings::{
        PACKAGE, Progress, VERSION, admission, context,
        reconciliation::{self, Request, Response},
        types::{self, Failure},
    },
    call::{self, State},
    limits::Ticker,
    wasi,
};

const LONGEST_DESCRIPTION: usize = 4 << 20;

/// A component that is ready to be instantiated, with the exports that it was found to have.
pub struct Plugin {
    pub digest: Digest,
    pub description: Description,
    /// The version of the WIT package that it was built for.
    pub interface_version: semver::Version,
    pre: InstancePre<State>,
    ticker: Ticker,
    reconcile: Option<ComponentExportIndex>,
    finalize: Option<ComponentExportIndex>,
    convert: Option<ComponentExportIndex>,
    evaluate: Option<ComponentExportIndex>,
}

type Handles = (Resource<Request>, Resource<Response>);

impl Plugin {
    /// Checks and links a component. Calls its `describe`, unless the description is already
    /// `known`.
    pub(super) fn new(
        component: &Component,
        digest: Digest,
        ticker: Ticker,
        known: Option<Description>,
    ) -> Result<Self> {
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

        let pre = link(component)?;
        let description = match known {
            Some(description) => description,
            None => self::describe(&pre, &ticker, describe)?,
        };
        Ok(Self {
            digest,
            description,
            interface_version,
            pre,
            ticker,
            reconcile,
            evaluate,
            finalize: export("finalizer", "finalize"),
            convert: export("converter", "convert"),
        })
    }

    /// Returns the names of the interfaces that the plugin exports.
    pub fn exports(&self) -> Vec<&'static str> {
        let optional = [
            ("reconciler", self.reconcile),
            ("finalizer", self.finalize),
            ("converter", self.convert),
            ("policy", self.evaluate),
        ];
        let mut names = vec!["metadata"];
        for (name, export) in optional {
            if export.is_some() {
                names.push(name);
            }
        }
        names
    }

    /// Fails, with advice, if the plugin cannot be used as this type.
    pub fn require(&self, plugin_type: PluginType) -> Result<()> {
        match plugin_type {
            PluginType::Reconciler if self.reconcile.is_none() => {
                bail!(
                    "it is a policy, not a reconcile plugin; use it in a WasmPolicy, or with `oarlock check`"
                )
            }
            PluginType::Policy if self.evaluate.is_none() => {
                bail!(
                    "it is a reconcile plugin, not a policy; use it in a WasmController, or with `oarlock render`"
                )
            }
            _ => Ok(()),
        }
    }
}

impl Guest for Plugin {
    fn digest(&self) -> Digest {
        self.digest
    }

    fn description(&self) -> &Description {
        &self.description
    }

    fn finalizes(&self) -> bool {
        self.finalize.is_some()
    }

    fn converts(&self) -> bool {
        self.convert.is_some()
    }

    fn convert(&self, call: Call, parent: &str, api_version: &str) -> CallResult<String> {
        call::run(call, &self.pre, &self.ticker, 0, |store, instance| {
            let convert = self
                .convert
                .ok_or_else(|| wasmtime::format_err!("it has no converter"))?;
            let function =
                instance.get_typed_func::<_, (Result<String, Failure>,)>(&mut *store, convert)?;
            let (result,) = function.call(&mut *store, (parent, api_version))?;
            if let Ok(json) = &result {
                store.data_mut().meter.count_output(json.len())?;
            }
            Ok(result)
        })
    }

    fn plugin_type(&self) -> PluginType {
        if self.reconcile.is_some() {
            PluginType::Reconciler
        } else {
            PluginType::Policy
        }
    }

    fn judge(&self, call: Call, subject: Subject) -> CallResult<Verdict> {
        call::run(call, &self.pre, &self.ticker, 0, |store, instance| {
            store.data_mut().subject = subject;
            let handles = (
                Resource::<admission::Review>::new_borrow(0),
                Resource::<admission::Verdict>::new_borrow(0),
            );
            let evaluate = self
                .evaluate
                .ok_or_else(|| wasmtime::format_err!("it is not a policy"))?;
            let function =
                instance.get_typed_func::<_, (Result<(), Failure>,)>(&mut *store, evaluate)?;

            let (result,) = function.call(&mut *store, handles)?;
            Ok(result.map(|()| std::mem::take(&mut store.data_mut().verdict)))
        })
    }

    fn answer(
        &self,
        call: Call,
        parent: &Object,
        children: Vec<Object>,
        finalizing: bool,
    ) -> CallResult<Answer> {
        let observed = children.len();
        call::run(
            call,
            &self.pre,
            &self.ticker,
            observed,
            |store, instance| {
                let state = store.data_mut();
                state.parent = Some(parent.clone());
                state.children = children;

                let handles: Handles = (Resource::new_borrow(0), Resource::new_borrow(0));
                let done = match self.finalize.filter(|_| finalizing) {
                    Some(finalize) => {
                        let function = instance.get_typed_func::<_, (Result<Progress, Failure>,)>(
                            &mut *store,
                            finalize,
                        )?;
                        let (result,) = function.call(&mut *store, handles)?;
                        result.map(|progress| progress == Progress::Done)
                    }
                    None => {
                        let reconcile = self
                            .reconcile
                            .ok_or_else(|| wasmtime::format_err!("it is not a reconciler"))?;
                        let function = instance
                            .get_typed_func::<_, (Result<(), Failure>,)>(&mut *store, reconcile)?;
                        let (result,) = function.call(&mut *store, handles)?;
                        result.map(|()| false)
                    }
                };
                Ok(done.map(|done| Answer {
                    done,
                    ..std::mem::take(&mut store.data_mut().answer)
                }))
            },
        )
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

fn link(component: &Component) -> Result<InstancePre<State>> {
    let engine = component.engine();
    let mut linker = Linker::new(engine);
    types::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    context::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    reconciliation::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;
    admission::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state)?;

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

    linker
        .instantiate_pre(component)
        .map_err(|error| anyhow!("it does not fit {PACKAGE}@{VERSION}: {error:#}"))
}

fn describe(
    pre: &InstancePre<State>,
    ticker: &Ticker,
    function: ComponentExportIndex,
) -> Result<Description> {
    let call = Call::isolated("{}".into(), Limits::default());
    let ran = call::run(call, pre, ticker, 0, |store, instance| {
        let (json,) = instance
            .get_typed_func::<(), (String,)>(&mut *store, function)?
            .call(store, ())?;
        Ok(Ok(json))
    });

    let json = ran.result.map_err(|problem| {
        anyhow!(
            "its describe failed: {}",
            text::clipped(&problem.message, 1024)
        )
    })?;
    ensure!(
        json.len() <= LONGEST_DESCRIPTION,
        "what its describe returns is larger than 4 MiB"
    );
    Description::parse(&json).context("what its describe returns is malformed")
}
