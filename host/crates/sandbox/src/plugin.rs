//! A loaded plugin: its code, its files and its description.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use oarlock_core::{
    api::{Bytes, Description, Limits, Period},
    guest::{Call, CallResult, Guest, PluginType, Subject},
    model,
    model::{Answer, Digest, Verdict, text},
};
use oarlock_manifests::{description, pack::Files};
use wasmtime::{
    Store,
    component::{ComponentExportIndex, Instance, InstancePre, Resource},
};

use crate::{
    bindings::{
        Progress, admission,
        reconciliation::{Request, Response},
        types::Failure,
    },
    call,
    call::CallState,
    code::Code,
};

/// The size limit for the memory that is saved after `describe`, for later calls to start from.
const LARGEST_PREPARED: usize = 256 << 20;

/// A plugin that is ready to be called. The engine calls it through [`Guest`].
pub struct Plugin {
    pub digest: Digest,
    pub description: Description,
    pub(super) code: Arc<Code>,
    /// Set if calls start from the memory that `describe` has left.
    pub(super) prepared: Option<InstancePre<CallState>>,
    files: Arc<Files>,
}

type Handles = (Resource<Request>, Resource<Response>);

impl Plugin {
    /// Calls the code's `describe`, which blocks the thread. Also returns the instance's memory
    /// after `describe`, if the plugin wants its calls to start from it.
    pub(super) fn new(
        code: Arc<Code>,
        digest: Digest,
        files: Files,
    ) -> Result<(Self, Option<Vec<u8>>)> {
        let files = Arc::new(files);
        let (description, memory) = describe(&code, &files)?;
        let plugin = Self {
            digest,
            description,
            code,
            prepared: None,
            files,
        };
        Ok((plugin, memory))
    }

    /// See [`call::run`].
    fn run<T>(
        &self,
        call: Call,
        observed: usize,
        body: impl FnOnce(&mut Store<CallState>, Instance) -> wasmtime::Result<Result<T, Failure>>,
    ) -> CallResult<T> {
        let pre = self.prepared.as_ref().unwrap_or(&self.code.pre);
        call::run(
            call,
            pre,
            &self.code.ticker,
            &self.files,
            observed,
            |store, instance| {
                store.data_mut().has_fixed_clock = self.description.fixed_clock;
                body(store, instance)
            },
        )
    }

    /// The version of the WIT package that it was built for.
    pub fn interface_version(&self) -> &semver::Version {
        &self.code.interface_version
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    /// Returns the names of the interfaces that the plugin exports.
    pub fn exports(&self) -> Vec<&'static str> {
        let optional = [
            ("reconciler", self.code.reconcile),
            ("finalizer", self.code.finalize),
            ("converter", self.code.convert),
            ("policy", self.code.evaluate),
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
            PluginType::Reconciler if self.code.reconcile.is_none() => {
                bail!(
                    "it is a policy, not a reconcile plugin; use it in a WasmPolicy, or with `oarlock check`"
                )
            }
            PluginType::Policy if self.code.evaluate.is_none() => {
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
        self.code.finalize.is_some()
    }

    fn converts(&self) -> bool {
        self.code.convert.is_some()
    }

    fn convert(&self, call: Call, parent: &str, api_version: &str) -> CallResult<String> {
        self.run(call, 0, |store, instance| {
            let convert = self
                .code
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
        if self.code.reconcile.is_some() {
            PluginType::Reconciler
        } else {
            PluginType::Policy
        }
    }

    fn judge(&self, call: Call, subject: Subject) -> CallResult<Verdict> {
        self.run(call, 0, |store, instance| {
            store.data_mut().subject = subject;
            store.data_mut().handles_read_failures = self.description.handles_read_failures;
            let handles = (
                Resource::<admission::Review>::new_borrow(0),
                Resource::<admission::Verdict>::new_borrow(0),
            );
            let evaluate = self
                .code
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
        request: Arc<model::Request>,
        finalizing: bool,
    ) -> CallResult<Answer> {
        self.run(call, request.size(), |store, instance| {
            store.data_mut().request = Some(request);

            let handles: Handles = (Resource::new_borrow(0), Resource::new_borrow(0));
            // `done` holds whether `finalize` has finished the clean-up. It is always false after `reconcile`.
            let done = match self.code.finalize.filter(|_| finalizing) {
                Some(finalize) => {
                    let function = instance
                        .get_typed_func::<_, (Result<Progress, Failure>,)>(&mut *store, finalize)?;
                    let (result,) = function.call(&mut *store, handles)?;
                    result.map(|progress| progress == Progress::Done)
                }
                None => {
                    let reconcile = self
                        .code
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
        })
    }
}

fn describe(code: &Code, files: &Arc<Files>) -> Result<(Description, Option<Vec<u8>>)> {
    // A pack computes its description from its files, so it gets higher limits than a plugin that
    // returns a constant.
    let (limits, longest_in_mib) = if files.is_empty() {
        (Limits::default(), 4)
    } else {
        let limits = Limits {
            memory: Bytes(1 << 30),
            timeout: Period::seconds(60),
            output: Bytes(32 << 20),
            ..Limits::default()
        };
        (limits, 32)
    };
    let call = Call::isolated("{}".into(), limits);
    let ran = call::run(
        call,
        &code.pre,
        &code.ticker,
        files,
        0,
        |store, instance| {
            let (json,) = instance
                .get_typed_func::<(), (String,)>(&mut *store, code.describe)?
                .call(&mut *store, ())?;
            let memory = code.save.map(|save| saved_memory(store, instance, save));
            Ok(Ok((json, memory.transpose()?)))
        },
    );

    let (json, memory) = ran.result.map_err(|problem| {
        anyhow!(
            "its describe failed: {}",
            text::clipped(&problem.message, 1024)
        )
    })?;
    ensure!(
        json.len() <= longest_in_mib << 20,
        "what its describe returns is larger than {longest_in_mib} MiB"
    );
    Ok((description::parse(&json)?, memory))
}

fn saved_memory(
    store: &mut Store<CallState>,
    instance: Instance,
    save: ComponentExportIndex,
) -> wasmtime::Result<Vec<u8>> {
    wasmtime::ensure!(
        store.data().meter.usage().memory <= LARGEST_PREPARED,
        "it prepares more than {} MiB",
        LARGEST_PREPARED >> 20
    );
    store.set_hostcall_fuel(LARGEST_PREPARED);
    let function = instance.get_typed_func::<(), (Vec<u8>,)>(&mut *store, save)?;
    Ok(function.call(store, ())?.0)
}
