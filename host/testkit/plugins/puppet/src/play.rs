//! Plays a script: the parent's spec, overlaid with the config's `all` and then its entry for that
//! parent. In its text, `$name`, `$now`, `$random`, `$files` and `$value`, which is the parent's
//! `spec.value`, are filled in.

#[path = "externals.rs"]
mod externals;
#[path = "mischief.rs"]
mod mischief;

use serde_json::{Value, json};

use crate::{
    exports::oarlock::plugin::{metadata, reconciler},
    oarlock::plugin::{
        context, files,
        reconciliation::{ConditionStatus, EventType, ObservedChild, Request, Response},
        types::{Failure, ObjectRef},
    },
};

pub struct Puppet;

/// The description, followed by spaces. `oarlock_testkit::described` overwrites it in the compiled
/// module, so that a test can give the puppet any CRD and any request.
static DESCRIPTION: [u8; 8192] = {
    let start = br#"{"name":"puppet","version":"1.0.0"}"#;
    let mut text = [b' '; 8192];
    text.split_at_mut(start.len()).0.copy_from_slice(start);
    text
};

impl metadata::Guest for Puppet {
    fn describe() -> String {
        String::from_utf8_lossy(std::hint::black_box(&DESCRIPTION)).into()
    }
}

impl reconciler::Guest for Puppet {
    fn reconcile(request: &Request, response: &Response) -> Result<(), Failure> {
        play(&script(request), request, response)
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn parse(json: &str) -> Value {
    serde_json::from_str(json).unwrap()
}

pub fn config() -> Value {
    parse(&context::config())
}

pub fn script(request: &Request) -> Value {
    let parent = parse(&request.parent());
    let config = config();
    let name = text(&parent["metadata"]["name"]);
    let layers = [&parent["spec"], &config["all"], &config[name]]
        .into_iter()
        .filter_map(Value::as_object);
    let script = Value::Object(
        layers
            .flatten()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    )
    .to_string();
    let mut script = script
        .replace("$name", name)
        .replace("$value", text(&parent["spec"]["value"]))
        .replace("$files", &list_files());
    // An answer is not reused if its call has read either of these.
    if script.contains("$now") {
        script = script.replace("$now", &context::now().to_string());
    }
    if script.contains("$random") {
        let bytes = context::random_bytes(8);
        let random: String = bytes.iter().map(|byte| format!("{byte:02x}")).collect();
        script = script.replace("$random", &random);
    }
    let mut script = parse(&script);
    // From the time `later.from` on, in milliseconds, `later.script` is laid over the rest.
    let later = script["later"].take();
    if later["from"]
        .as_u64()
        .is_some_and(|from| context::now() >= from)
    {
        for (key, value) in later["script"].as_object().into_iter().flatten() {
            script[key] = value.clone();
        }
    }
    script
}

/// Each packed file as `PATH=SIZE`.
fn list_files() -> String {
    let describe = |path: &String| format!("{path}={}", files::read(path).unwrap().len());
    Vec::from_iter(files::paths().iter().map(describe)).join(" ")
}

fn target(value: &Value) -> ObjectRef {
    let [api_version, kind, name] =
        ["apiVersion", "kind", "name"].map(|field| text(&value[field]).to_owned());
    ObjectRef {
        api_version,
        kind,
        name,
        namespace: value["namespace"].as_str().map(Into::into),
    }
}

/// Replaces each field of the form `{"repeat": TEXT, "times": COUNT}` with the repeated text.
fn repeated(fields: &Value) -> Value {
    let expand = |value: &Value| match value["times"].as_u64() {
        Some(times) => text(&value["repeat"]).repeat(times as usize).into(),
        None => value.clone(),
    };
    fields
        .as_object()
        .into_iter()
        .flatten()
        .map(|(name, value)| (name, expand(value)))
        .collect()
}

/// Runs the steps that need no response: logs, mischief, reads and failure. Returns the results of
/// the mischief and the reads.
pub fn begin(script: &Value) -> Result<Vec<Value>, Failure> {
    std::panic::set_hook(Box::new(|panic| {
        context::log(context::Level::Error, &panic.to_string())
    }));
    for line in list(&script["log"]) {
        context::log(context::Level::Info, text(line));
    }
    let mut found = Vec::from_iter(
        script
            .get("mischief")
            .map(|name| mischief::make(text(name), &script["amount"])),
    );
    for read in list(&script["reads"]) {
        let read = &repeated(read);
        let ObjectRef {
            api_version,
            kind,
            namespace,
            ..
        } = target(read);
        let objects = match read["selector"].as_str() {
            Some(selector) => context::select(&api_version, &kind, namespace.as_deref(), selector)?,
            None => Vec::from_iter(context::get(&target(read))?),
        };
        found.push(
            objects
                .iter()
                .map(|json| parse(json)["data"].take())
                .collect(),
        );
    }
    match script["fail"].as_str() {
        Some(message) => Err(Failure {
            reason: "Scripted".into(),
            message: format!("{message} {}", json!(found)),
            retry: script["retry"] == true,
        }),
        None => Ok(found),
    }
}

pub fn play(script: &Value, request: &Request, response: &Response) -> Result<(), Failure> {
    let mut found = begin(script)?;
    found.extend(externals::play(script, request, response)?);
    // A rehearsal gives each child that it creates a UID that begins with zeros.
    let is_real = |child: &ObservedChild| {
        !text(&parse(&child.object())["metadata"]["uid"]).starts_with("00000000-")
    };
    if let Some(name) = script["stallOnReal"].as_str()
        && request
            .children()
            .iter()
            .any(|it| it.target().name == name && is_real(it))
    {
        response.set_condition(
            "Stalled",
            ConditionStatus::Met,
            "Scripted",
            "the child is real",
        );
    }
    let add = |child: &Value| match (child.get("keep"), child["raw"].as_str()) {
        (Some(kept), _) => response.keep_child(&target(kept)),
        _ if child["external"].is_object() => externals::add(&child["external"], request, response),
        _ if child["patch"].is_object() => {
            response.add_patch(&target(&child["patch"]), &child["fields"].to_string())
        }
        (_, Some(raw)) => response.add_child(raw),
        _ if child["raw"].is_object() => response.add_child(text(&repeated(child)["raw"])),
        _ => response.add_child(&child["manifest"].to_string()),
    };
    let handles: Vec<_> = list(&script["children"]).map(add).collect();
    for (child, handle) in list(&script["children"]).zip(&handles) {
        let other = |index: &Value| &handles[index.as_u64().unwrap() as usize];
        if child["recreate"] == true {
            handle.recreate();
        }
        if child["createOnly"] == true {
            handle.create_only();
        }
        if let Some(epoch) = child["renewOn"].as_str() {
            handle.renew_on(epoch);
        }
        if child["retain"] == true {
            handle.retain();
        }
        if child["neededByFinalize"] == true {
            handle.needed_by_finalize();
        }
        if child["once"] == true {
            handle.once();
        }
        if let Some(ready) = child["ready"].as_bool() {
            handle.set_ready(ready);
        }
        for index in list(&child["after"]) {
            handle.after(other(index));
        }
        for index in list(&child["updateAfter"]) {
            handle.update_after(other(index));
        }
    }
    for index in 0..script["many"].as_u64().unwrap_or(0) {
        response.add_child(
            &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("many-{index}")}})
                .to_string(),
        );
    }
    if script["toggle"] == true && request.children().is_empty() {
        response.add_child(
            r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "toggle"}}"#,
        );
    }
    for child in list(&script["deletes"]) {
        response.delete_child(&target(child));
    }
    if let Some(status) = script
        .get("status")
        .cloned()
        .or((!found.is_empty()).then(|| json!({"found": found})))
    {
        response.set_status(&status.to_string());
    }
    for condition in list(&script["conditions"]) {
        let status = if condition[1] == true {
            ConditionStatus::Met
        } else {
            ConditionStatus::Unmet
        };
        let message = "as the script says".repeat(condition[2].as_u64().unwrap_or(1) as usize);
        response.set_condition(text(&condition[0]), status, "Scripted", &message);
    }
    for message in list(&script["events"]) {
        response.emit_event(EventType::Warning, "Scripted", text(message));
    }
    for pair in list(&script["labels"]) {
        response.set_parent_label(text(&pair[0]), text(&pair[1]));
    }
    for pair in list(&script["annotations"]) {
        response.set_parent_annotation(text(&pair[0]), text(&pair[1]));
    }
    if let Some(message) = script["incomplete"].as_str() {
        response.incomplete(message);
    }
    if script["deleteParent"] == true {
        response.delete_parent();
    }
    if let Some(milliseconds) = script["requeue"].as_u64() {
        response.requeue_after(milliseconds);
    }
    for index in 0..script["amount"].as_u64().unwrap_or(0) {
        match text(&script["flood"]) {
            "output" => response.set_status(&json!({"filler": "x".repeat(1024)}).to_string()),
            "events" => response.emit_event(EventType::Warning, "Flood", &index.to_string()),
            "handles" => std::mem::forget(request.children()),
            _ => break,
        }
    }
    Ok(())
}
