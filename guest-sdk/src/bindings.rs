//! The Wasm side: the generated imports, and each export by itself so that a plugin has only its own.

#![allow(unsafe_code, missing_docs)]

use std::{marker::PhantomData, rc::Rc};

use imports::oarlock::plugin::{admission, context, reconciliation as wit, types};

use crate::{
    Error, Finalize, Level, Plugin, Policy, Progress, Reconcile, Request, Response, Result, Review,
    Verdict,
    context::{Host, Target},
    request::Sighting,
    response::Body,
};

pub mod imports {
    wit_bindgen::generate!({
        path: "wit",
        inline: "package oarlock:sdk; world imports {
            import oarlock:plugin/context@1.1.0;
            import oarlock:plugin/reconciliation@1.1.0;
            import oarlock:plugin/admission@1.1.0;
        }",
        world: "oarlock:sdk/imports",
        generate_all,
    });
}

macro_rules! exports {
    ($($module:ident $export:literal $world:literal $inline:literal { $($with:tt)* })*) => {$(
        pub mod $module {
            wit_bindgen::generate!({
                path: "wit",
                inline: $inline,
                world: $world,
                with: { "oarlock:plugin/types@1.1.0": crate::bindings::imports::oarlock::plugin::types, $($with)* },
                generate_all,
                pub_export_macro: true,
                export_macro_name: $export,
            });
        }
    )*};
}

exports! {
    metadata "export_metadata" "oarlock:sdk-metadata/with-metadata" "package oarlock:sdk-metadata; world with-metadata { export oarlock:plugin/metadata@1.1.0; }" {}
    reconciler "export_reconciler" "oarlock:sdk-reconciler/with-reconciler" "package oarlock:sdk-reconciler; world with-reconciler { export oarlock:plugin/reconciler@1.1.0; }" {
        "oarlock:plugin/reconciliation@1.1.0": crate::bindings::imports::oarlock::plugin::reconciliation,
    }
    finalizer "export_finalizer" "oarlock:sdk-finalizer/with-finalizer" "package oarlock:sdk-finalizer; world with-finalizer { export oarlock:plugin/finalizer@1.1.0; }" {
        "oarlock:plugin/reconciliation@1.1.0": crate::bindings::imports::oarlock::plugin::reconciliation,
    }
    policy "export_policy" "oarlock:sdk-policy/with-policy" "package oarlock:sdk-policy; world with-policy { export oarlock:plugin/policy@1.1.0; }" {
        "oarlock:plugin/admission@1.1.0": crate::bindings::imports::oarlock::plugin::admission,
    }
}

pub struct Exported<P>(PhantomData<P>);

impl<P: Plugin> metadata::exports::oarlock::plugin::metadata::Guest for Exported<P> {
    fn describe() -> String {
        start();
        P::describe().to_string()
    }
}

impl<P: Reconcile> reconciler::exports::oarlock::plugin::reconciler::Guest for Exported<P> {
    fn reconcile(request: &wit::Request, response: &wit::Response) -> Result<(), types::Failure> {
        answer(request, response, P::reconcile).map_err(failure)
    }
}

use finalizer::exports::oarlock::plugin::finalizer as finalizing;

impl<P: Finalize> finalizing::Guest for Exported<P> {
    fn finalize(
        request: &wit::Request,
        response: &wit::Response,
    ) -> Result<finalizing::Progress, types::Failure> {
        Ok(
            match answer(request, response, P::finalize).map_err(failure)? {
                Progress::Pending => finalizing::Progress::Pending,
                Progress::Done => finalizing::Progress::Done,
            },
        )
    }
}

impl<P: Policy> policy::exports::oarlock::plugin::policy::Guest for Exported<P> {
    fn evaluate(
        review: &admission::Review,
        out: &admission::Verdict,
    ) -> Result<(), types::Failure> {
        let review = Review::new(
            start(),
            [review.object(), review.old_object()],
            &review.attributes(),
        )
        .map_err(failure)?;
        let mut verdict = Verdict::new();
        P::evaluate(&review, &mut verdict).map_err(failure)?;
        verdict.denials().iter().for_each(|it| {
            out.deny(
                it.message(),
                Some(it.field()).filter(|field| !field.is_empty()),
            )
        });
        verdict
            .warnings()
            .iter()
            .for_each(|warning| out.warn(warning));
        verdict
            .replacement
            .iter()
            .for_each(|json| out.replace(json));
        Ok(())
    }
}

/// Without the hook, a panic on wasm32-unknown-unknown would be a trap with no message.
fn start() -> Rc<dyn Host> {
    std::panic::set_hook(Box::new(|panic| log(Level::Error, &panic.to_string())));
    Rc::new(Imported)
}

fn answer<P: Reconcile, T>(
    request: &wit::Request,
    out: &wit::Response,
    call: fn(&Request<P>, &mut Response<P>) -> Result<T>,
) -> Result<T> {
    let sighting = |child: wit::ObservedChild| {
        let types::ObjectRef {
            api_version,
            kind,
            namespace,
            name,
        } = child.target();
        Sighting {
            target: Target {
                api_version,
                kind,
                namespace,
                name,
            },
            json: child.object(),
            ready: child.ready(),
            failed: child.failed(),
        }
    };
    let request = Request::new(
        start(),
        &request.parent(),
        request.children().into_iter().map(sighting).collect(),
    )?;
    let mut response = Response::new();
    let result = call(&request, &mut response)?;
    send(&response, out);
    // The instance is thrown away, so freeing its memory piece by piece would be wasted time.
    std::mem::forget((request, response));
    Ok(result)
}

fn send<P>(response: &Response<P>, out: &wit::Response) {
    let add = |child: &crate::Child| match &child.body {
        Body::Manifest(json) => out.add_child(json),
        Body::Keep(target) => out.keep_child(&reference(target.clone())),
    };
    let handles: Vec<_> = response.children.iter().map(add).collect();
    for (child, handle) in response.children.iter().zip(&handles) {
        child.recreate.then(|| handle.recreate());
        child.create_only.then(|| handle.create_only());
        child.retain.then(|| handle.retain());
        child.once.then(|| handle.once());
        child.ready.inspect(|ready| handle.set_ready(*ready));
        child
            .after
            .iter()
            .for_each(|other| handle.after(&handles[other.0]));
        child
            .update_after
            .iter()
            .for_each(|other| handle.update_after(&handles[other.0]));
    }
    response
        .deletes
        .iter()
        .for_each(|target| out.delete_child(&reference(target.clone())));
    response
        .status
        .iter()
        .for_each(|status| out.set_status(status));
    for (name, met, (reason, message)) in &response.conditions {
        let status = met.map_or(wit::ConditionStatus::Unknown, |met| {
            if met {
                wit::ConditionStatus::Met
            } else {
                wit::ConditionStatus::Unmet
            }
        });
        out.set_condition(name, status, reason, message);
    }
    for (warning, (reason, message)) in &response.events {
        out.emit_event(
            if *warning {
                wit::EventType::Warning
            } else {
                wit::EventType::Normal
            },
            reason,
            message,
        );
    }
    response
        .labels
        .iter()
        .for_each(|(key, value)| out.set_parent_label(key, value));
    response
        .annotations
        .iter()
        .for_each(|(key, value)| out.set_parent_annotation(key, value));
    response.delete_parent.then(|| out.delete_parent());
    response
        .requeue_after
        .inspect(|delay| out.requeue_after(delay.as_millis().try_into().unwrap_or(u64::MAX)));
}

fn reference(
    Target {
        api_version,
        kind,
        namespace,
        name,
    }: Target,
) -> types::ObjectRef {
    types::ObjectRef {
        api_version,
        kind,
        namespace,
        name,
    }
}

fn failure(
    Error {
        reason,
        message,
        retry,
    }: Error,
) -> types::Failure {
    types::Failure {
        reason,
        message,
        retry,
    }
}

fn error(
    types::Failure {
        reason,
        message,
        retry,
    }: types::Failure,
) -> Error {
    Error {
        reason,
        message,
        retry,
    }
}

pub(crate) fn log(level: Level, message: &str) {
    let level = match level {
        Level::Debug => context::Level::Debug,
        Level::Info => context::Level::Info,
        Level::Warn => context::Level::Warn,
        Level::Error => context::Level::Error,
    };
    context::log(level, message);
}

struct Imported;

impl Host for Imported {
    fn config(&self) -> String {
        context::config()
    }

    fn get(&self, target: Target) -> Result<Option<String>> {
        context::get(&reference(target)).map_err(error)
    }

    fn select(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<String>> {
        context::select(api_version, kind, namespace, selector).map_err(error)
    }

    fn now(&self) -> u64 {
        context::now()
    }

    fn random_bytes(&self, length: u32) -> Vec<u8> {
        context::random_bytes(length)
    }
}
