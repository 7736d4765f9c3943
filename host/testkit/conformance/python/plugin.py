"""The conformance plugin in Python. ../README.md says what each step does."""

import json
import re
from datetime import timedelta
from typing import Any

from oarlock import (
    Context,
    External,
    Failure,
    HttpReply,
    HttpRequest,
    IdLookup,
    Object,
    Observed,
    Request,
    Response,
    Review,
    Target,
    Verdict,
    file_paths,
    log,
    parent,
    read_file,
)
from oarlock_http import JsonExternal, json_request


def describe() -> Object:
    kind = parent(
        "conformance.test/v1", "Script", "scripts", {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    )
    versions = kind["crd"]["spec"]["versions"]
    versions.append({**versions[0], "name": "v0", "storage": False})
    kind["parent"] |= {"allowLabels": ["example.com/*"], "allowAnnotations": ["example.com/*"], "allowDelete": True}
    config_maps = {"apiVersion": "v1", "kind": "ConfigMap", "namespaces": [".", "other"]}
    return {
        "name": text_of("name"),
        **kind,
        "children": [config_maps, {"apiVersion": "batch/v1", "kind": "Job"}],
        "reads": [config_maps],
        "patches": [{**config_maps, "fields": ["/data"]}],
        "endpoints": [
            {
                "name": "api",
                "paths": ["/**?page=*"],
                "methods": ["GET", "PUT", "POST", "PATCH", "DELETE"],
                "loginCheck": "/whoami",
            }
        ],
        "match": {"rules": [{"apiGroups": ["conformance.test"], "resources": ["scripts"], "operations": ["*"]}]},
        "mutating": True,
        "rules": ["first", "second"],
    }


def text_of(path: str) -> str | None:
    content = read_file(path)
    return None if content is None else content.decode()


def ask_context(context: Context, step: Object) -> Any:
    """Takes a step that a reconciler and a policy share."""
    try:
        match step["call"]:
            case "context.config":
                return context.config
            case "context.get":
                found = context.get("v1", "ConfigMap", step["name"], step.get("namespace"))
                return found and found["data"]["key"]
            case "context.select":
                selected = context.select("v1", "ConfigMap", step.get("selector", ""), step.get("namespace"))
                return [it["data"]["key"] for it in selected]
            case "context.now":
                return round(context.now.timestamp() * 1000)
            case "context.random-bytes":
                first, second = context.random_bytes(step["length"]), context.random_bytes(step["length"])
                return {"length": len(first), "differs": first != second}
            case "context.log":
                log(step["level"], step["message"])
                return None
            case "context.cluster":
                cluster = context.cluster
                return cluster and [cluster["version"][:3], step["name"] in cluster["apiVersions"]]
            case "files.paths":
                return file_paths()
            case "files.read":
                return text_of(step["name"])
            case "fail":
                raise Failure(step["reason"], step["message"], step.get("retry", False))
    except Failure as failure:
        if step.get("catch"):
            return failure.reason
        raise
    raise Failure("UnknownStep", step["call"])


def summary(name: str, script: Object) -> list[str | None]:
    return [name, script["metadata"].get("resourceVersion"), script.get("status", {}).get("note")]


def request_of(given: Object | None) -> HttpRequest | None:
    if given is None:
        return None
    method, path = given["method"], given["path"]
    return json_request(method, path, given["json"]) if "json" in given else HttpRequest(method, path)


def summary_of(reply: HttpReply | None) -> list[Any] | None:
    return None if reply is None else [reply.status, reply.headers, reply.body.decode()]


def find_child(request: Request, step: Object) -> Observed | None:
    return request.child("ConfigMap", step["name"]) or request.child("Job", step["name"])


def ask_request(request: Request, step: Object) -> Any:
    match step["call"]:
        case "request.parent":
            return summary(request.name, request.parent)
        case "request.parent-without-status":
            return summary(request.name, request.parent_without_status)
        case "request.children":
            return [it.target.name for it in request.children]
        case "request.child-field":
            return request.child_field("v1", "ConfigMap", step["name"], step["pointer"], step.get("namespace"))
        case "http.get":
            return summary_of(request.http_get("api", step["path"]))
        case "request.owns-external":
            return request.owns_external("api", step["name"])
        case "request.last-reply":
            return summary_of(request.last_reply("api", step["name"]))
        case "observed-child.target":
            child = find_child(request, step)
            return child and [child.target.api_version, child.target.kind, child.target.namespace, child.target.name]
        case "observed-child.object":
            child = find_child(request, step)
            return child and child.object.get("data")
        case "observed-child.ready":
            child = find_child(request, step)
            return child and child.ready
        case "observed-child.failed":
            child = find_child(request, step)
            return child and child.failed
    return ask_context(request, step)


def set_option(response: Response, step: Object) -> None:
    child = response.children[-1]
    match step["call"]:
        case "child.recreate":
            child.recreate = True
        case "child.create-only":
            child.create_only = True
        case "child.renew-on":
            child.renew_on = step["value"]
        case "child.after":
            child.after = [*child.after, response.children[step["index"]]]
        case "child.update-after":
            child.update_after = [*child.update_after, response.children[step["index"]]]
        case "child.retain":
            child.retain = True
        case "child.needed-by-finalize":
            child.needed_by_finalize = True
        case "child.look-up-id" if child.external:
            child.external.look_up_id = IdLookup(step["path"], step["pointer"], step["manifest"], step["field"])
        case "child.once":
            child.once = True
        case "child.set-ready":
            child.ready = step["met"]
        case unknown:
            raise Failure("UnknownStep", unknown)


def reconcile(request: Request, response: Response) -> None:
    results: list[Any] = []
    for step in request.parent_without_status["spec"]["steps"]:
        match step["call"]:
            case "response.add-child":
                response.add(step["manifest"])
            case "response.keep-child":
                if child := find_child(request, step):
                    response.keep(child)
            case "response.delete-child":
                if child := find_child(request, step):
                    response.deletes.append(child)
            case "response.add-external":
                write, delete = request_of(step.get("write")), request_of(step.get("delete"))
                response.add_external(External("api", step["name"], write, delete))
            case "json-external":
                given = {re.sub("([A-Z])", r"_\1", name).lower(): value for name, value in step["manifest"].items()}
                JsonExternal("api", **given).add_to(request, response)
            case "response.delete-external":
                response.external_deletes.append(("api", step["name"]))
            case "response.add-patch":
                response.add_patch(Target("v1", "ConfigMap", step.get("namespace"), step["name"]), step["manifest"])
            case "response.set-status":
                response.status = {"results": list(results)}
            case "response.set-condition":
                response.conditions[step["name"]] = (step.get("met"), step["reason"], step["message"])
            case "response.emit-event":
                events = response.warnings if step.get("warning") else response.events
                events.append((step["reason"], step["message"]))
            case "response.set-parent-label":
                response.parent_labels[step["name"]] = step["value"]
            case "response.set-parent-annotation":
                response.parent_annotations[step["name"]] = step["value"]
            case "response.incomplete":
                response.incomplete = step["message"]
            case "response.delete-parent":
                response.delete_parent = True
            case "response.requeue-after":
                response.requeue_after = timedelta(milliseconds=step["milliseconds"])
            case call if call.startswith("child."):
                set_option(response, step)
            case call:
                results.append([call, ask_request(request, step)])


def finalize(request: Request, response: Response) -> bool:
    reconcile(request, response)
    return bool(request.parent_without_status["spec"].get("done"))


def convert(script: Object, api_version: str, config: Object) -> Object:
    spec = script.get("spec", {})
    if "unconvertible" in spec:
        raise Failure("Unconvertible", spec["unconvertible"])
    names = [config.get("field", "before"), text_of("field")]
    old, new = names if api_version == "conformance.test/v1" else reversed(names)
    if old in spec:
        spec[new] = spec.pop(old)
    return script


def ask_review(review: Review, step: Object) -> Any:
    match step["call"]:
        case "review.object":
            return review.object and review.object["spec"]["note"]
        case "review.old-object":
            return review.old_object and review.old_object["spec"]["note"]
        case "review.attributes":
            return f"{review.attributes['operation']} by {review.attributes['userInfo']['username']}"
    return ask_context(review, step)


def evaluate(review: Review, verdict: Verdict) -> None:
    script = review.object or review.old_object or {}
    for step in script["spec"]["steps"]:
        match step["call"]:
            case "verdict.deny":
                verdict.deny(step.get("field", ""), step["message"])
            case "verdict.warn":
                verdict.warnings.append(step["message"])
            case "verdict.report":
                verdict.report(step["name"], step["value"], step.get("field", ""), step["message"])
            case "verdict.replace":
                verdict.replacement = {**script, "spec": {"note": step["value"]}}
            case call:
                verdict.warnings.append(f"{call}: {json.dumps(ask_review(review, step))}")
