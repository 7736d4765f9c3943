//! The `context` interface: what any plugin may ask of the host.

use wasmtime::Result;

use super::{
    bindings::{
        context,
        types::{self, Failure},
    },
    call::State,
};
use crate::model::Level;

impl types::Host for State {}

impl context::Host for State {
    fn config(&mut self) -> Result<String> {
        Ok(self.call.config.to_string())
    }

    fn get(&mut self, target: types::ObjectRef) -> Result<Result<Option<String>, Failure>> {
        self.meter.count_output(target.size())?;
        let found = self.call.reads.get(&target.into());
        Ok(found.map(|found| found.map(|object| object.json())).map_err(Failure::from))
    }

    fn select(
        &mut self,
        api_version: String,
        kind: String,
        namespace: Option<String>,
        selector: String,
    ) -> Result<Result<Vec<String>, Failure>> {
        self.meter.count_output(selector.len() + namespace.as_ref().map_or(0, String::len))?;
        let found = match self.call.reads.select(&api_version, &kind, namespace.as_deref(), &selector) {
            Ok(found) => found,
            Err(problem) => return Ok(Err(problem.into())),
        };
        self.meter.check_room(found.iter().map(|object| object.size()).sum())?;
        Ok(Ok(found.iter().map(|object| object.json()).collect()))
    }

    fn now(&mut self) -> Result<u64> {
        Ok(self.call.now.as_millisecond().try_into().unwrap_or(0))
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
