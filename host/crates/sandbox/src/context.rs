//! The `context` and `files` interfaces: what any plugin may ask of the host.

use oarlock_core::model::{Level, Problem, reason};
use wasmtime::Result;

use crate::{
    bindings::{context, files, types, types::Failure},
    call::CallState,
};

impl CallState {
    /// Decides who handles a failed read. The outer error ends the call, and the inner error goes to the plugin. A
    /// read that the grant refuses goes to the plugin. A result that is too large for the plugin's memory ends the
    /// call. So does a read that the host could not make, so that no plugin mistakes it for an absent object, unless
    /// the plugin is a policy that has set `handles_read_failures`.
    fn return_or_trap<T>(&self, read: Result<T, Problem>) -> Result<Result<T, Failure>> {
        let ends_call = |problem: &Problem| match &*problem.reason {
            reason::READ_FAILED => !self.handles_read_failures,
            other => other == reason::PLUGIN_OUT_OF_MEMORY,
        };
        match read {
            Err(problem) if ends_call(&problem) => Err(problem.into()),
            read => Ok(read.map_err(Failure::from)),
        }
    }
}

impl types::Host for CallState {}

impl context::Host for CallState {
    fn config(&mut self) -> Result<String> {
        Ok(self.call.config.to_string())
    }

    fn get(&mut self, target: types::ObjectRef) -> Result<Result<Option<String>, Failure>> {
        self.meter.count_output(target.size())?;
        let found = self.call.reads.get(&target.into());
        self.return_or_trap(found.map(|found| found.map(|object| object.json())))
    }

    fn select(
        &mut self,
        api_version: String,
        kind: String,
        namespace: Option<String>,
        selector: String,
    ) -> Result<Result<Vec<String>, Failure>> {
        self.meter
            .count_output(selector.len() + namespace.as_ref().map_or(0, String::len))?;
        let check_room = |bytes| self.meter.check_room(bytes);
        let found = self.call.reads.select(
            &api_version,
            &kind,
            namespace.as_deref(),
            &selector,
            check_room,
        );
        self.return_or_trap(found.map(|found| found.iter().map(|object| object.json()).collect()))
    }

    fn cluster(&mut self) -> Result<Option<String>> {
        Ok(self.call.reads.cluster_info()?.map(|info| info.json()))
    }

    fn now(&mut self) -> Result<u64> {
        Ok(self
            .call
            .read_clock()
            .as_millisecond()
            .try_into()
            .unwrap_or(0))
    }

    fn random_bytes(&mut self, length: u32) -> Result<Vec<u8>> {
        Self::random_bytes(self, length as usize)
    }

    fn log(&mut self, level: context::Level, message: String) -> Result<()> {
        let level = match level {
            context::Level::Debug => Level::Debug,
            context::Level::Info => Level::Info,
            context::Level::Warn => Level::Warn,
            context::Level::Error => Level::Error,
        };
        self.log.add(level, message);
        Ok(())
    }
}

impl files::Host for CallState {
    fn paths(&mut self) -> Result<Vec<String>> {
        Ok(self.files.paths().cloned().collect())
    }

    fn read(&mut self, path: String) -> Result<Option<Vec<u8>>> {
        Ok(self.files.get(&path).map(<[u8]>::to_vec))
    }
}
