"""What a Python plugin is written against. Kubernetes objects are plain dicts.

plugin.py defines DESCRIPTION, or `describe()` if that depends on its files, and either `reconcile(request, response)`, perhaps with
`finalize(request, response) -> bool` (true when done), or `evaluate(review, verdict)`.
Each is a plain function, not `async` and not a generator, that fills in its second argument.
If the parent kind has several versions, `convert(parent, api_version, config)` returns the parent in that version.
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

Object = dict[str, Any]


def file_paths() -> list[str]:
    """The sorted paths of the files that `oarlock pack` has put in the module. Call it in a function, not on import."""
    return list(_files.paths())


def read_file(path: str) -> bytes | None:
    """The content of one of those files."""
    content = _files.read(path)
    return None if content is None else bytes(content)


def log(level: Literal["debug", "info", "warn", "error"], message: object) -> None:
    """Writes to the host's log. What a plugin prints goes there too, as "info". Call it in a function, not on import."""
    _context.log(_context.Level[level.upper()], str(message))


# What componentize-py generates, which entry.py sets: the host's interfaces `context` and `files`, and the
# exception that a function of the host raises.
_context: Any = None
_files: Any = None
_HostError: Any = None


@dataclass
class Failure(Exception):
    """Raise it to fail the call. The host then changes no child. `reason` is one CamelCase word.

    `get` and `select` raise it too, when the host refuses a read.
    """

    reason: str
    message: str
    retry: bool = False


def _read(function: Callable[..., Any], *arguments: object) -> Any:
    """Calls a function of the host that may fail."""
    try:
        return function(*arguments)
    except _HostError as error:
        raise Failure(error.value.reason, error.value.message, error.value.retry) from None


@dataclass
class Context:
    """What any plugin may ask of the host."""

    _host: Any
    _types: Any

    @property
    def config(self) -> Object:
        return dict(json.loads(self._host.config()))

    @property
    def now(self) -> datetime:
        return datetime.fromtimestamp(self._host.now() / 1000, UTC)

    def random_bytes(self, length: int) -> bytes:
        """Fit for passwords. The module `random` is not: its state is frozen when the plugin is built."""
        return bytes(self._host.random_bytes(length))

    @property
    def cluster(self) -> Object | None:
        """The cluster's `version` and `apiVersions`, or None if there is no cluster."""
        info = self._host.cluster()
        return None if info is None else dict(json.loads(info))

    def get(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Object | None:
        found = _read(self._host.get, self._types.ObjectRef(api_version, kind, namespace, name))
        return None if found is None else dict(json.loads(found))

    def select(self, api_version: str, kind: str, labels: str = "", namespace: str | None = None) -> list[Object]:
        return [json.loads(found) for found in _read(self._host.select, api_version, kind, namespace, labels)]


@dataclass(frozen=True)
class Target:
    """Names one object. A cluster-scoped one has no namespace."""

    api_version: str
    kind: str
    namespace: str | None
    name: str


@dataclass(eq=False)
class Observed:
    """A child that exists. Each part is fetched when the plugin first reads it."""

    _handle: Any

    @cached_property
    def target(self) -> Target:
        target = self._handle.target()
        return Target(target.api_version, target.kind, target.namespace, target.name)

    @cached_property
    def object(self) -> Object:
        return dict(json.loads(self._handle.object()))

    @cached_property
    def ready(self) -> bool:
        return bool(self._handle.ready())

    @cached_property
    def failed(self) -> bool:
        """It will not become ready by waiting, like a Job that has run out of retries."""
        return bool(self._handle.failed())


@dataclass
class HttpRequest:
    """A request that the host sends for the plugin. The host adds the endpoint's URL and its login."""

    method: str
    #: It begins with "/", is percent-encoded, and may have a query.
    path: str
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytes = b""


@dataclass
class HttpReply:
    """An endpoint's reply. The names of its headers are in lower case, and none carries a login."""

    status: int
    headers: list[tuple[str, str]] = field(default_factory=list)
    body: bytes = b""

    @property
    def is_success(self) -> bool:
        return self.status // 100 == 2

    @property
    def is_not_found(self) -> bool:
        return self.status in (404, 410)

    def json(self) -> Any:
        """The body, or None if that is empty."""
        return json.loads(self.body or b"null")


@dataclass
class IdLookup:
    """Has the host read the JSON list at `path` before it sends a delete.

    It finds the item that has `fields`, and puts that item's id in place of {id} in the delete's path. `items` and `id`
    are JSON Pointers.
    """

    path: str
    items: str
    fields: Object
    id: str


@dataclass
class External:
    """Something outside the cluster that should exist. `oarlock_http.JsonExternal` makes one for the usual API."""

    endpoint: str
    name: str
    #: Makes it as it should be, or is None if it is so already. After a write the host reads afresh and calls again.
    write: HttpRequest | None = None
    #: Is sent when the external is pruned, or the parent goes.
    delete: HttpRequest | None = None
    look_up_id: IdLookup | None = None


@dataclass
class Request(Context):
    """A parent and its children. Each part is fetched when the plugin first reads it."""

    _handle: Any
    _http: Any

    @cached_property
    def parent(self) -> Object:
        return dict(json.loads(self._handle.parent()))

    @cached_property
    def parent_without_status(self) -> Object:
        """Also without its resourceVersion, so that a write of the status does not change it."""
        return dict(json.loads(self._handle.parent_without_status()))

    @property
    def name(self) -> str:
        # A cached property is among the instance's variables once it has been fetched.
        parent = vars(self).get("parent") or self.parent_without_status
        return str(parent["metadata"]["name"])

    @cached_property
    def children(self) -> list[Observed]:
        """Sorted by group, kind, namespace and name."""
        return [Observed(handle) for handle in self._handle.children()]

    def child(self, kind: str, name: str) -> Observed | None:
        return next((it for it in self.children if (it.target.kind, it.target.name) == (kind, name)), None)

    def child_field(self, api_version: str, kind: str, name: str, pointer: str, namespace: str | None = None) -> Any:
        """The value at a JSON Pointer, such as `/status/readyReplicas`. None if there is no such child or field."""
        found = self._handle.child_field(self._types.ObjectRef(api_version, kind, namespace, name), pointer)
        return None if found is None else json.loads(found)

    def http_get(self, endpoint: str, path: str) -> HttpReply:
        """Reads a path. The host polls it, and calls the plugin again when the reply changes. A 404 is a reply."""
        reply = _read(self._http.get, endpoint, path)
        return HttpReply(reply.status, list(reply.headers), bytes(reply.body))

    def owns_external(self, endpoint: str, name: str) -> bool:
        """Whether this parent has made or adopted the external."""
        return bool(self._handle.owns_external(endpoint, name))

    def last_reply(self, endpoint: str, name: str) -> HttpReply | None:
        """The reply to the external's last write, if that succeeded. It can hold what is told only once."""
        reply = self._handle.last_reply(endpoint, name)
        return None if reply is None else HttpReply(reply.status, list(reply.headers), bytes(reply.body))


@dataclass(eq=False)
class Child:
    """A child that should exist. `after` and `update_after` may name only children that were added before it."""

    manifest: Object
    after: Sequence["Child"] = ()
    update_after: Sequence["Child"] = ()
    recreate: bool = False
    create_only: bool = False
    retain: bool = False
    ready: bool | None = None
    kept: bool = False
    #: If it disappears after it has succeeded, it is created again only when its manifest changes.
    once: bool = False
    #: It stays until `finalize` is done, even if its parent is deleted in the foreground.
    needed_by_finalize: bool = False
    #: An epoch. The child is like a `create_only` one until the epoch changes, and is then updated.
    renew_on: str | None = None
    #: Set for an external, whose `manifest` is empty.
    external: External | None = None
    #: Set for a patch. `manifest` then has the fields to set.
    patched: Target | None = None

    def _send_options(self, handles: dict["Child", Any]) -> None:
        """Passes the options to the host. `handles` has the host's handle of each child so far."""
        handle = handles[self]
        for option in ("recreate", "create_only", "retain", "once", "needed_by_finalize"):
            if getattr(self, option):
                getattr(handle, option)()
        if self.renew_on is not None:
            handle.renew_on(str(self.renew_on))
        if self.ready is not None:
            handle.set_ready(self.ready)
        for other in self.after:
            handle.after(handles[other])
        for other in self.update_after:
            handle.update_after(handles[other])


@dataclass
class Response:
    """The desired state. An observed child that is neither added, kept nor retained is deleted."""

    children: list[Child] = field(default_factory=list)
    deletes: list[Observed] = field(default_factory=list)
    status: Object | None = None
    #: By type: whether it is met, a reason and a message.
    conditions: dict[str, tuple[bool | None, str, str]] = field(default_factory=dict)
    #: Each is a reason and a message.
    events: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)
    parent_labels: dict[str, str] = field(default_factory=dict)
    parent_annotations: dict[str, str] = field(default_factory=dict)
    delete_parent: bool = False
    requeue_after: timedelta | None = None
    #: What the plugin waits for, if it cannot work out all of the children yet. Nothing is pruned then.
    incomplete: str | None = None
    #: The externals to delete now, each as its endpoint and its name.
    external_deletes: list[tuple[str, str]] = field(default_factory=list)

    def add(self, manifest: Object, **options: Any) -> Child:
        """The options are the fields of Child."""
        self.children.append(Child(manifest, **options))
        return self.children[-1]

    def add_external(self, external: External, **options: Any) -> Child:
        return self.add({}, external=external, **options)

    def add_patch(self, target: Target, fields: Object, **options: Any) -> Child:
        """Sets some fields of someone else's object. They get their earlier values back when the patch is left out."""
        return self.add(fields, patched=target, **options)

    def keep(self, child: Observed, **options: Any) -> Child:
        """Leaves a child as it is, and does not read it."""
        target = child.target
        metadata = {"namespace": target.namespace, "name": target.name}
        manifest = {"apiVersion": target.api_version, "kind": target.kind, "metadata": metadata}
        return self.add(manifest, kept=True, **options)


@dataclass
class Review(Context):
    #: None for a delete.
    object: Object | None
    #: None for a create.
    old_object: Object | None
    #: The other fields of an AdmissionRequest.
    attributes: Object


@dataclass
class Verdict:
    """Untouched, it accepts the object."""

    denials: list[tuple[str, str]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    replacement: Object | None = None
    reports: list[tuple[str, str, str, str]] = field(default_factory=list)

    def deny(self, path: str, message: str) -> None:
        self.denials.append((path, message))

    def report(self, rule: str, action: Literal["deny", "warn", "log"], path: str, message: str) -> None:
        """A violation of one of the description's `rules`. Exceptions, metrics and audits go by the rule's name."""
        if action not in ("deny", "warn", "log"):
            raise ValueError(f"the action {action!r} is not deny, warn or log")
        self.reports.append((rule, action, path, message))


def parent(api_version: str, kind: str, plural: str, spec: Object) -> Object:
    """The `parent` and `crd` of a description, for a namespaced kind whose spec has this schema."""
    group, version = api_version.split("/")
    status = {
        "type": "object",
        "x-kubernetes-preserve-unknown-fields": True,
        # With -1, tools that follow kstatus do not consider a new parent up to date before the host has seen it.
        "default": {"observedGeneration": -1},
        "properties": {"observedGeneration": {"type": "integer", "format": "int64", "default": -1}},
    }
    schema = {"type": "object", "required": ["spec"], "properties": {"spec": spec, "status": status}}
    ready = {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'}
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": [ready],
    }
    crd = {"group": group, "names": {"kind": kind, "plural": plural}, "scope": "Namespaced", "versions": [served]}
    return {"parent": {"apiVersion": api_version, "kind": kind}, "crd": {"spec": crd}}
