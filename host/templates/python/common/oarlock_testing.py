"""Stands in for the host, so that a plain Python test can call a plugin's `reconcile`.

    response = Response()
    reconcile(Scenario(parent, replies={("broker", "/queues/a"): reply(200, {"size": 1})}).request(), response)

It checks neither the grant nor the CRD's schema. `oarlock test` runs the built module with both.
"""

import json
import random
from dataclasses import dataclass, field
from types import SimpleNamespace

from oarlock import HttpReply, Object, Request, Target
from oarlock_http import value_at


def reply(status: int, body: object) -> HttpReply:
    """A reply with a JSON body."""
    return HttpReply(status, [], json.dumps(body).encode())


@dataclass
class Scenario:
    """What a plugin can read in a test. The clock stands at the start of 2026."""

    parent: Object
    config: Object = field(default_factory=dict)
    #: The children that exist. Each is ready.
    children: list[Object] = field(default_factory=list)
    #: The other objects that can be read. A selector may have only terms such as `tier=web`.
    objects: list[Object] = field(default_factory=list)
    #: By endpoint and path, query included. Any other path is not found.
    replies: dict[tuple[str, str], HttpReply] = field(default_factory=dict)
    #: The externals that the parent owns, by endpoint and name, each with the reply to its last write or with None.
    externals: dict[tuple[str, str], HttpReply | None] = field(default_factory=dict)

    def request(self) -> Request:
        host = SimpleNamespace(
            config=lambda: json.dumps(self.config),
            now=lambda: 1_767_225_600_000,
            random_bytes=random.Random(0).randbytes,
            cluster=lambda: None,
            get=lambda target: next(map(json.dumps, self._named(self.objects, target)), None),
            select=self._select,
        )
        handle = SimpleNamespace(
            parent=lambda: json.dumps(self.parent),
            parent_without_status=lambda: json.dumps({key: it for key, it in self.parent.items() if key != "status"}),
            children=lambda: list(map(self._observed, self.children)),
            child_field=self._child_field,
            owns_external=lambda *key: key in self.externals,
            last_reply=lambda *key: self.externals.get(key),
        )
        http = SimpleNamespace(get=lambda *key: self.replies.get(key, HttpReply(404)))
        return Request(host, SimpleNamespace(ObjectRef=Target), handle, http)

    def _target(self, found: Object) -> Target:
        namespace = found["metadata"].get("namespace", self.parent["metadata"].get("namespace"))
        return Target(found["apiVersion"], found["kind"], namespace, found["metadata"]["name"])

    def _named(self, objects: list[Object], target: Target) -> list[Object]:
        namespace = target.namespace or self.parent["metadata"].get("namespace")
        return [
            it for it in objects if self._target(it) == Target(target.api_version, target.kind, namespace, target.name)
        ]

    def _select(self, api_version: str, kind: str, namespace: str | None, labels: str) -> list[str]:
        def is_selected(found: Object) -> bool:
            own = self._target(found)
            terms = {f"{key}={value}" for key, value in found["metadata"].get("labels", {}).items()}
            target = Target(api_version, kind, own.namespace if namespace == "*" else namespace, own.name)
            return bool(self._named([found], target)) and set(filter(None, labels.split(","))) <= terms

        return [json.dumps(it) for it in self.objects if is_selected(it)]

    def _observed(self, child: Object) -> SimpleNamespace:
        return SimpleNamespace(
            target=lambda: self._target(child),
            object=lambda: json.dumps(child),
            ready=lambda: True,
            failed=lambda: False,
        )

    def _child_field(self, target: Target, pointer: str) -> str | None:
        found = value_at(next(iter(self._named(self.children, target)), None), pointer)
        return None if found is None else json.dumps(found)
