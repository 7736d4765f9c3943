"""Connects plugin.py to the host. componentize-py finds these classes by their names."""

import inspect
import json
import traceback
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import oarlock
import plugin
from componentize_py_types import Err
from wit_world import exports
from wit_world.imports import context, files, http, types

try:
    from wit_world.imports import reconciliation as wit
except ImportError:
    pass  # A policy has no such import.
try:
    from wit_world.imports import admission
except ImportError:
    pass  # Only a policy has this import.

T = TypeVar("T")

oarlock._context = context
oarlock._files = files
oarlock._HostError = Err


def guarded(call: Callable[[], T]) -> T:
    """Runs `call`, and turns any exception into a failure for the host."""
    try:
        return call()
    except Err:
        raise
    except oarlock.Failure as failure:
        raise Err(types.Failure(failure.reason, failure.message, failure.retry)) from None
    except Exception as error:  # noqa: BLE001 - the host must hear of every exception
        place = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{type(error).__name__}: {error}, at {place.filename.rsplit('/', 1)[-1]}:{place.lineno}"
        raise Err(types.Failure("PluginFailed", message, False)) from None


def call(name: str, request: object, reply: object) -> object:
    """Calls a function of plugin.py.

    Fails if it is async or a generator. Its body has then not run, and the untouched reply would delete every child
    or accept every object.
    """
    result = vars(plugin)[name](request, reply)
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise oarlock.Failure("PluginFailed", f"{name} must be a plain function, not async and not a generator")
    return result


def refuse_returned(name: str, result: object) -> None:
    message = f"{name} must fill in its second argument; it has returned a {type(result).__name__} instead"
    raise oarlock.Failure("PluginFailed", message)


def reconcile(request: oarlock.Request, response: oarlock.Response) -> None:
    result = call("reconcile", request, response)
    if result is not response and isinstance(result, oarlock.Response):
        refuse_returned("reconcile", result)
    if result and isinstance(result, dict | list | tuple) and not response.children:
        refuse_returned("reconcile", result)


def finalize(request: oarlock.Request, response: oarlock.Response) -> bool:
    result = call("finalize", request, response)
    if isinstance(result, dict | oarlock.Response):
        raise oarlock.Failure("PluginFailed", f"finalize must return True or False, not a {type(result).__name__}")
    return bool(result)


def evaluate(review: oarlock.Review, verdict: oarlock.Verdict) -> None:
    result = call("evaluate", review, verdict)
    is_objection = result is False or (result and result is not True and result is not verdict)
    if is_objection and verdict == oarlock.Verdict():
        refuse_returned("evaluate", result)


def convert(parent: oarlock.Object, api_version: str) -> str:
    result = vars(plugin)["convert"](parent, api_version, json.loads(context.config()))
    if not isinstance(result, dict):
        raise oarlock.Failure("PluginFailed", f"convert must return a dict, not a {type(result).__name__}")
    return json.dumps(result)


def reference(manifest: oarlock.Object) -> Any:
    metadata = manifest["metadata"]
    return types.ObjectRef(manifest["apiVersion"], manifest["kind"], metadata.get("namespace"), metadata["name"])


def object_ref(target: oarlock.Target) -> Any:
    return types.ObjectRef(target.api_version, target.kind, target.namespace, target.name)


def add(child: oarlock.Child, out: Any) -> Any:
    """Sends a child, an external or a patch to `out`, and returns its handle."""
    if child.patched is not None:
        return out.add_patch(object_ref(child.patched), json.dumps(child.manifest))
    if (external := child.external) is None:
        return out.keep_child(reference(child.manifest)) if child.kept else out.add_child(json.dumps(child.manifest))
    requests = (external.write, external.delete)
    write, delete = (it and http.HttpRequest(it.method, it.path, list(it.headers), it.body) for it in requests)
    handle = out.add_external(external.endpoint, external.name, write, delete)
    if lookup := external.look_up_id:
        handle.look_up_id(lookup.path, lookup.items, json.dumps(lookup.fields), lookup.id)
    return handle


def answer(function: Callable[[oarlock.Request, oarlock.Response], T], asked: Any, out: Any) -> T:
    """Calls `function` with the host's request, and sends the response that it fills in to `out`."""
    response = oarlock.Response()
    result = function(oarlock.Request(context, types, asked, http), response)

    handles = {}
    for child in response.children:
        handles[child] = add(child, out)
        child._send_options(handles)
    for gone in response.deletes:
        out.delete_child(object_ref(gone.target))
    for endpoint, name in response.external_deletes:
        out.delete_external(endpoint, name)
    if response.incomplete is not None:
        out.incomplete(response.incomplete)
    if response.status is not None:
        out.set_status(json.dumps(response.status))
    statuses = {True: wit.ConditionStatus.MET, False: wit.ConditionStatus.UNMET, None: wit.ConditionStatus.UNKNOWN}
    for name, (met, reason, message) in response.conditions.items():
        out.set_condition(name, statuses[met], reason, message)
    for kind, events in ((wit.EventType.NORMAL, response.events), (wit.EventType.WARNING, response.warnings)):
        for reason, message in events:
            out.emit_event(kind, reason, message)
    for key, value in response.parent_labels.items():
        out.set_parent_label(key, value)
    for key, value in response.parent_annotations.items():
        out.set_parent_annotation(key, value)
    if response.delete_parent:
        out.delete_parent()
    if response.requeue_after is not None:
        out.requeue_after(max(0, response.requeue_after // timedelta(milliseconds=1)))
    return result


class Metadata:
    def describe(self) -> str:
        defined = vars(plugin)
        return json.dumps(defined["describe"]() if "describe" in defined else defined["DESCRIPTION"])


class Reconciler:
    def reconcile(self, request: Any, response: Any) -> None:
        guarded(lambda: answer(reconcile, request, response))


class Finalizer:
    def finalize(self, request: Any, response: Any) -> Any:
        done = guarded(lambda: answer(finalize, request, response))
        return exports.finalizer.Progress.DONE if done else exports.finalizer.Progress.PENDING


class Converter:
    def convert(self, parent: str, api_version: str) -> str:
        return guarded(lambda: convert(json.loads(parent), api_version))


class Policy:
    def evaluate(self, review: Any, out: Any) -> None:
        new, old = (json.loads(text or "null") for text in (review.object(), review.old_object()))
        verdict = oarlock.Verdict()
        question = oarlock.Review(context, types, new, old, json.loads(review.attributes()))
        guarded(lambda: evaluate(question, verdict))
        for field, message in verdict.denials:
            out.deny(message, field or None)
        for warning in verdict.warnings:
            out.warn(warning)
        for rule, action, field, message in verdict.reports:
            out.report(rule, admission.Action[action.upper()], message, field or None)
        if verdict.replacement is not None:
            out.replace(json.dumps(verdict.replacement))
