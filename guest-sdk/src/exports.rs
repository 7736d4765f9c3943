//! Connects a plugin's traits to the Wasm exports that the host calls. Only a Wasm build has it.
//!
//! Each export wraps its input in the SDK's types, calls the plugin, and sends the result back.

use std::{marker::PhantomData, mem::ManuallyDrop, rc::Rc};

use crate::{
    bindings::{
        converter::exports::oarlock::plugin::converter,
        finalizer::exports::oarlock::plugin::finalizer,
        imports::oarlock::plugin::{admission, context, http, reconciliation as wit, types},
        metadata::exports::oarlock::plugin::metadata,
        policy::exports::oarlock::plugin::policy,
        reconciler::exports::oarlock::plugin::reconciler,
    },
    child::{Body, Child},
    convert::Convert,
    declare::Plugin,
    error::{Error, Result, parse},
    host::{Host, HostChild, HostRequest, Target},
    http::{HttpReply, HttpRequest},
    logging::{Level, log},
    policy::{Policy, Review, Verdict},
    reconcile::{Finalize, Progress, Reconcile},
    request::Request,
    response::Response,
};

/// Implements the generated `Guest` traits for the plugin `P`. `plugin!` exports this type.
pub struct Exported<P>(PhantomData<P>);

impl<P: Plugin> metadata::Guest for Exported<P> {
    fn describe() -> String {
        log_panics();
        P::describe().to_string()
    }
}

impl<P: Reconcile> reconciler::Guest for Exported<P> {
    fn reconcile(request: &wit::Request, response: &wit::Response) -> Result<(), types::Failure> {
        call_reconciler(request, response, P::reconcile).map_err(to_failure)
    }
}

impl<P: Finalize> finalizer::Guest for Exported<P> {
    fn finalize(
        request: &wit::Request,
        response: &wit::Response,
    ) -> Result<finalizer::Progress, types::Failure> {
        let progress = call_reconciler(request, response, P::finalize).map_err(to_failure)?;
        Ok(match progress {
            Progress::Pending => finalizer::Progress::Pending,
            Progress::Done => finalizer::Progress::Done,
        })
    }
}

impl<P: Convert> converter::Guest for Exported<P> {
    fn convert(object: String, api_version: String) -> Result<String, types::Failure> {
        log_panics();
        let config =
            parse(&context::config(), "InvalidConfig", "the config").map_err(to_failure)?;
        let parent = parse(&object, "InvalidSpec", "the parent").map_err(to_failure)?;
        let converted = P::convert(parent, &api_version, &config).map_err(to_failure)?;
        Ok(converted.to_string())
    }
}

impl<P: Policy> policy::Guest for Exported<P> {
    fn evaluate(
        review: &admission::Review,
        out: &admission::Verdict,
    ) -> Result<(), types::Failure> {
        log_panics();
        let review = Review::new(
            Rc::new(WasmHost),
            review.object(),
            review.old_object(),
            &review.attributes(),
        )
        .map_err(to_failure)?;

        let mut verdict = Verdict::new();
        P::evaluate(&review, &mut verdict).map_err(to_failure)?;
        send_verdict(&verdict, out);
        Ok(())
    }
}

/// Sends panic messages to the host's log. Without this hook, a panic on wasm32-unknown-unknown
/// would be a trap with no message.
fn log_panics() {
    std::panic::set_hook(Box::new(|panic| log(Level::Error, panic)));
}

/// Runs `call`, which is `reconcile` or `finalize`, and sends its response only if it succeeds.
fn call_reconciler<P: Reconcile, T>(
    request: &wit::Request,
    out: &wit::Response,
    call: fn(&Request<P>, &mut Response<P>) -> Result<T>,
) -> Result<T> {
    log_panics();
    let request = Request::new(Rc::new(WasmHost), Box::new(WasmRequest::of(request)))?;

    let mut response = Response::new();
    let result = call(&request, &mut response)?;
    send_response(&response, out);

    // The host discards the Wasm instance after this call, so freeing memory would be wasted time.
    std::mem::forget((request, response));
    Ok(result)
}

/// A copy of the request handle that the export has borrowed. [`Request`] has no lifetime parameter,
/// so it cannot hold the borrow itself.
struct WasmRequest(ManuallyDrop<wit::Request>);

impl WasmRequest {
    #[allow(unsafe_code)]
    fn of(request: &wit::Request) -> Self {
        // SAFETY: the copy is never dropped, so the handle is given back once. A plugin only borrows
        // its `Request`, and so cannot use the copy after the export has returned.
        let copy = unsafe { wit::Request::from_handle(request.handle()) };
        Self(ManuallyDrop::new(copy))
    }
}

impl HostRequest for WasmRequest {
    fn parent(&self) -> String {
        self.0.parent()
    }

    fn parent_without_status(&self) -> String {
        self.0.parent_without_status()
    }

    fn children(&self) -> Vec<Rc<dyn HostChild>> {
        let children = self.0.children().into_iter();
        children.map(|child| Rc::new(child) as _).collect()
    }

    fn child_field(&self, target: Target, pointer: &str) -> Option<String> {
        self.0.child_field(&to_object_ref(target), pointer)
    }

    fn owns_external(&self, endpoint: &str, name: &str) -> bool {
        self.0.owns_external(endpoint, name)
    }

    fn last_reply(&self, endpoint: &str, name: &str) -> Option<HttpReply> {
        self.0.last_reply(endpoint, name).map(to_reply)
    }

    fn http_get(&self, endpoint: &str, path: &str) -> Result<HttpReply> {
        http::get(endpoint, path).map(to_reply).map_err(to_error)
    }
}

impl HostChild for wit::ObservedChild {
    fn target(&self) -> Target {
        to_target(Self::target(self))
    }

    fn object(&self) -> String {
        Self::object(self)
    }

    fn ready(&self) -> bool {
        Self::ready(self)
    }

    fn failed(&self) -> bool {
        Self::failed(self)
    }
}

fn send_response<P>(response: &Response<P>, out: &wit::Response) {
    send_children(&response.children, out);
    for target in &response.deletes {
        out.delete_child(&to_object_ref(target.clone()));
    }

    for (endpoint, name) in &response.external_deletes {
        out.delete_external(endpoint, name);
    }
    if let Some(status) = &response.status {
        out.set_status(status);
    }
    for condition in &response.conditions {
        let status = match condition.met {
            Some(true) => wit::ConditionStatus::Met,
            Some(false) => wit::ConditionStatus::Unmet,
            None => wit::ConditionStatus::Unknown,
        };
        out.set_condition(
            &condition.name,
            status,
            &condition.reason,
            &condition.message,
        );
    }
    for event in &response.events {
        let event_type = if event.is_warning {
            wit::EventType::Warning
        } else {
            wit::EventType::Normal
        };
        out.emit_event(event_type, &event.reason, &event.message);
    }

    for (key, value) in &response.labels {
        out.set_parent_label(key, value);
    }
    for (key, value) in &response.annotations {
        out.set_parent_annotation(key, value);
    }
    if let Some(message) = &response.incomplete {
        out.incomplete(message);
    }
    if response.delete_parent {
        out.delete_parent();
    }
    if let Some(delay) = response.requeue_after {
        out.requeue_after(delay.as_millis().try_into().unwrap_or(u64::MAX));
    }
}

fn send_children(children: &[Child], out: &wit::Response) {
    // Every child gets its handle first, because `after` and `update_after` refer to other handles.
    let handles: Vec<_> = children
        .iter()
        .map(|child| match &child.body {
            Body::Manifest(json) => out.add_child(json),
            Body::Patch(target, fields) => out.add_patch(&to_object_ref(target.clone()), fields),
            Body::External {
                endpoint,
                name,
                write,
                delete,
            } => {
                let [write, delete] = [write, delete].map(|it| it.clone().map(to_wit_request));
                out.add_external(endpoint, name, write.as_ref(), delete.as_ref())
            }
            Body::Keep(target) => out.keep_child(&to_object_ref(target.clone())),
        })
        .collect();

    for (child, handle) in children.iter().zip(&handles) {
        child.send_options(handle, &handles);
    }
}

fn send_verdict(verdict: &Verdict, out: &admission::Verdict) {
    for denial in verdict.denials() {
        let field = Some(denial.field()).filter(|field| !field.is_empty());
        out.deny(denial.message(), field);
    }
    for warning in verdict.warnings() {
        out.warn(warning);
    }
    for report in verdict.reports() {
        let action = match report.action {
            crate::Action::Deny => admission::Action::Deny,
            crate::Action::Warn => admission::Action::Warn,
            crate::Action::Log => admission::Action::Log,
        };
        let field = Some(&*report.field).filter(|field| !field.is_empty());
        out.report(&report.rule, action, &report.message, field);
    }
    if let Some(json) = &verdict.replacement {
        out.replace(json);
    }
}

fn to_object_ref(target: Target) -> types::ObjectRef {
    types::ObjectRef {
        api_version: target.api_version,
        kind: target.kind,
        namespace: target.namespace,
        name: target.name,
    }
}

fn to_target(object: types::ObjectRef) -> Target {
    Target {
        api_version: object.api_version,
        kind: object.kind,
        namespace: object.namespace,
        name: object.name,
    }
}

fn to_wit_request(request: HttpRequest) -> http::HttpRequest {
    http::HttpRequest {
        method: request.method,
        path: request.path,
        headers: request.headers,
        body: request.body,
    }
}

fn to_reply(reply: http::HttpReply) -> HttpReply {
    HttpReply {
        status: reply.status,
        headers: reply.headers,
        body: reply.body,
    }
}

fn to_failure(error: Error) -> types::Failure {
    types::Failure {
        reason: error.reason,
        message: error.message,
        retry: error.retry,
    }
}

fn to_error(failure: types::Failure) -> Error {
    Error {
        reason: failure.reason,
        message: failure.message,
        retry: failure.retry,
    }
}

/// The real host, reached through the module's Wasm imports.
struct WasmHost;

impl Host for WasmHost {
    fn config(&self) -> String {
        context::config()
    }

    fn get(&self, target: Target) -> Result<Option<String>> {
        context::get(&to_object_ref(target)).map_err(to_error)
    }

    fn select(
        &self,
        api_version: &str,
        kind: &str,
        namespace: Option<&str>,
        selector: &str,
    ) -> Result<Vec<String>> {
        context::select(api_version, kind, namespace, selector).map_err(to_error)
    }

    fn cluster(&self) -> Option<String> {
        context::cluster()
    }

    fn now(&self) -> u64 {
        context::now()
    }

    fn random_bytes(&self, length: u32) -> Vec<u8> {
        context::random_bytes(length)
    }
}
