//! The steps of a reconciler and a finalizer.

use std::time::Duration;

use oarlock_sdk::{
    Child, ChildId, Finalize, Observed, Progress, Reconcile, Request, Response, Result, Value, json,
};
use serde::Deserialize;

use crate::{
    ConfigMap, Conformance,
    context::ask_context,
    externals::{ENDPOINT, json_external, request_of, summary_of},
    script::{Script, Step},
};

impl Reconcile for Conformance {
    fn reconcile(request: &Request<Self>, response: &mut Response<Self>) -> Result<()> {
        let steps =
            Vec::<Step>::deserialize(&request.parent_without_status().spec.fields["steps"])?;
        let mut results = Vec::new();
        // Each group is one step, and the options of the child that it adds or keeps.
        for group in steps.chunk_by(|_, next| next.call.starts_with("child.")) {
            let (step, options) = (&group[0], &group[1..]);
            let earlier: Vec<_> = response.children().iter().map(Child::id).collect();
            match &*step.call {
                "response.add-child" => {
                    set_options(response.add(step.manifest.clone()), options, &earlier)?;
                }
                "response.keep-child" => {
                    if let Some(child) = find_child(request, step) {
                        set_options(response.keep(&child), options, &earlier)?;
                    }
                }
                "response.delete-child" => {
                    if let Some(child) = find_child(request, step) {
                        response.delete(&child);
                    }
                }
                "response.add-external" => {
                    let [write, delete] = [&step.write, &step.delete].map(request_of);
                    set_options(
                        response.add_external(ENDPOINT, &step.name, write, delete),
                        options,
                        &earlier,
                    )?;
                }
                "json-external" => _ = json_external(&step.manifest).add_to(request, response)?,
                "response.delete-external" => response.delete_external(ENDPOINT, &step.name),
                "response.add-patch" => {
                    let patch = response.add_patch_in::<ConfigMap>(
                        &step.namespace,
                        &step.name,
                        &step.manifest,
                    );
                    set_options(patch, options, &earlier)?;
                }
                "response.set-status" => response.set_status(json!({"results": results})),
                "response.set-condition" => {
                    response.set_condition(&step.name, step.met, &step.reason, &step.message);
                }
                "response.emit-event" if step.warning => response.warn(&step.reason, &step.message),
                "response.emit-event" => response.event(&step.reason, &step.message),
                "response.set-parent-label" => response.set_parent_label(&step.name, &step.value),
                "response.set-parent-annotation" => {
                    response.set_parent_annotation(&step.name, &step.value);
                }
                "response.incomplete" => response.incomplete(&step.message),
                "response.delete-parent" => response.delete_parent(),
                "response.requeue-after" => {
                    response.requeue_after(Duration::from_millis(step.milliseconds));
                }
                call => results.push(json!([call, ask_request(request, step)?])),
            }
        }
        Ok(())
    }
}

impl Finalize for Conformance {
    fn finalize(request: &Request<Self>, response: &mut Response<Self>) -> Result<Progress> {
        Self::reconcile(request, response)?;
        Ok(match request.parent_without_status().spec.done {
            Some(true) => Progress::Done,
            _ => Progress::Pending,
        })
    }
}

fn set_options(child: &mut Child, options: &[Step], earlier: &[ChildId]) -> Result<()> {
    for step in options {
        match &*step.call {
            "child.recreate" => child.recreate(),
            "child.create-only" => child.create_only(),
            "child.renew-on" => child.renew_on(&step.value),
            "child.after" => child.after(earlier[step.index]),
            "child.update-after" => child.update_after(earlier[step.index]),
            "child.retain" => child.retain(),
            "child.needed-by-finalize" => child.needed_by_finalize(),
            "child.look-up-id" => {
                child.look_up_id(&step.path, &step.pointer, &step.manifest, &step.field)
            }
            "child.once" => child.once(),
            "child.set-ready" => child.set_ready(step.met == Some(true)),
            _ => return Err(step.unknown()),
        };
    }
    Ok(())
}

fn find_child<'a>(request: &'a Request<Conformance>, step: &Step) -> Option<Observed<'a, Value>> {
    request.child(&step.name)
}

fn summary(name: &str, script: &Script) -> Value {
    let note = script.status.as_ref().map(|status| &status.note);
    json!([name, script.metadata.resource_version, note])
}

fn ask_request(request: &Request<Conformance>, step: &Step) -> Result<Value> {
    let child = || find_child(request, step);
    Ok(match &*step.call {
        "request.parent" => summary(request.name(), request.parent()),
        "request.parent-without-status" => summary(request.name(), request.parent_without_status()),
        "request.children" => request
            .children::<Value>()
            .iter()
            .map(Observed::name)
            .collect(),
        "request.child-field" => {
            request.child_field_in::<ConfigMap>(&step.namespace, &step.name, &step.pointer)
        }
        "http.get" => summary_of(request.http_get(ENDPOINT, &step.path)?),
        "request.owns-external" => request.owns_external(ENDPOINT, &step.name).into(),
        "request.last-reply" => request
            .last_reply(ENDPOINT, &step.name)
            .map(summary_of)
            .into(),
        "observed-child.target" => {
            json!(child().map(|it| [it.api_version(), it.kind(), it.namespace(), it.name()]))
        }
        "observed-child.object" => match child() {
            Some(child) => child.object()?["data"].take(),
            None => Value::Null,
        },
        "observed-child.ready" => child().map(|it| it.ready()).into(),
        "observed-child.failed" => child().map(|it| it.failed()).into(),
        _ => ask_context(request, step)?,
    })
}
