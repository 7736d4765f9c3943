"""What a Python plugin is written against. Kubernetes objects are plain dicts.

plugin.py defines DESCRIPTION, or `describe()` if that depends on its files, and either `reconcile(request, response)`, perhaps with
`finalize(request, response) -> bool` (true when done), or `evaluate(review, verdict)`.
Each is a plain function, not `async` and not a generator, that fills in its second argument.
If the parent kind has several versions, `convert(parent, api_version, config)` returns the parent in that version.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

Object = dict[str, Any]


def file_paths() -> list[str]:
    """The sorted paths of the files that `oarlock pack` has put in the module. Call it in a function, not on import."""
    return list(_files.paths())


def read_file(path: str) -> bytes | None:
    """The content of one of those files."""
    content = _files.read(path)
    return None if content is None else bytes(content)


# The host's `files` interface, which entry.py sets.
_files: Any = None


@dataclass
class Failure(Exception):
    """Raise it to fail the call. The host then changes no child. `reason` is one CamelCase word."""

    reason: str
    message: str
    retry: bool = False


@dataclass
class Context:
    """What any plugin may ask of the host. What it prints goes to the log."""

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
        found = self._host.get(self._types.ObjectRef(api_version, kind, namespace, name))
        return None if found is None else dict(json.loads(found))

    def select(self, api_version: str, kind: str, labels: str = "", namespace: str | None = None) -> list[Object]:
        return [json.loads(found) for found in self._host.select(api_version, kind, namespace, labels)]


@dataclass
class Observed:
    """A child that exists."""

    object: Object
    ready: bool
    failed: bool


@dataclass
class Request(Context):
    parent: Object
    children: list[Observed]

    @property
    def name(self) -> str:
        return str(self.parent["metadata"]["name"])

    def child(self, kind: str, name: str) -> Observed | None:
        matches = (it for it in self.children if (it.object["kind"], it.object["metadata"]["name"]) == (kind, name))
        return next(matches, None)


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

    def add(self, manifest: Object, **options: Any) -> Child:
        """The options are the fields of Child."""
        self.children.append(Child(manifest, **options))
        return self.children[-1]

    def keep(self, child: Observed, **options: Any) -> Child:
        return self.add(child.object, kept=True, **options)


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

    def deny(self, path: str, message: str) -> None:
        self.denials.append((path, message))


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
