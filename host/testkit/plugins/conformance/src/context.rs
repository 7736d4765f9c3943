//! The steps that a reconciler and a policy share.

use std::time::UNIX_EPOCH;

use oarlock_sdk::{Context, Error, Level, Result, Value, json, log, read_file};

use crate::{ConfigMap, Conformance, script::Step};

pub fn text_of(path: &str) -> Option<String> {
    String::from_utf8(read_file(path)?).ok()
}

pub fn ask_context(context: &Context<Conformance>, step: &Step) -> Result<Value> {
    match call(context, step) {
        Err(error) if step.catch => Ok(error.reason().into()),
        result => result,
    }
}

fn call(context: &Context<Conformance>, step: &Step) -> Result<Value> {
    let value_of = |found: ConfigMap| found["data"]["key"].clone();
    Ok(match &*step.call {
        "context.config" => context.config().clone(),
        "context.get" => json!(context.get_in(&step.namespace, &step.name)?.map(value_of)),
        "context.select" => {
            let selected = context.select_in(&step.namespace, &step.selector)?;
            selected.into_iter().map(value_of).collect()
        }
        "context.now" => json!(context.now().duration_since(UNIX_EPOCH)?.as_millis()),
        "context.random-bytes" => {
            let [first, second] = [(); 2].map(|()| context.random_bytes(step.length));
            json!({"length": first.len(), "differs": first != second})
        }
        "context.log" => {
            let level = match &*step.level {
                "debug" => Level::Debug,
                "info" => Level::Info,
                "warn" => Level::Warn,
                _ => Level::Error,
            };
            log(level, &step.message);
            Value::Null
        }
        "context.cluster" => match context.cluster()? {
            Some(it) => json!([it.version[..3], it.api_versions.contains(&step.name)]),
            None => Value::Null,
        },
        "files.paths" => context.file_paths().into(),
        "files.read" => {
            let content = context.read_file(&step.name);
            content.map(String::from_utf8).transpose()?.into()
        }
        "fail" if step.retry => return Err(Error::retry(&step.reason, &step.message)),
        "fail" => return Err(Error::stalled(&step.reason, &step.message)),
        _ => return Err(step.unknown()),
    })
}
