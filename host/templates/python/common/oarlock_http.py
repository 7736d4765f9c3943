"""Helpers for the usual kind of external: a JSON document at a path."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

from oarlock import Child, External, Failure, HttpReply, HttpRequest, IdLookup, Request, Response


def escape(text: str) -> str:
    """Percent-encodes text for one segment of a path, or for a value in a query."""
    return quote(text, safe="")


def json_request(method: str, path: str, body: object) -> HttpRequest:
    """A request with this body and its Content-Type."""
    return HttpRequest(method, path, [("content-type", "application/json")], json.dumps(body).encode())


def _without_query(path: str) -> str:
    return path.partition("?")[0]


def _text_of(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def value_at(value: Any, pointer: str) -> Any:
    """The value at a JSON Pointer, or None."""
    for token in pointer.split("/")[1:]:
        fields = {str(index): it for index, it in enumerate(value)} if isinstance(value, list) else value
        value = fields.get(token.replace("~1", "/").replace("~0", "~")) if isinstance(fields, dict) else None
    return value


def _holds(found: Any, wanted: Any) -> bool:
    """Whether `found` has all that `wanted` has."""
    if isinstance(wanted, dict):
        fields = found if isinstance(found, dict) else {}
        return all(_holds(fields.get(name), value) for name, value in wanted.items())
    if isinstance(wanted, list | tuple):
        items = [] if found is None else found
        return isinstance(items, list) and len(items) == len(wanted) and all(map(_holds, items, wanted))
    return bool(found == wanted) and isinstance(found, bool) == isinstance(wanted, bool)


@dataclass
class JsonExternal:
    """A JSON document that is read by GET, written by PUT or POST, and removed by DELETE.

    It is up to date if it has every field of the body, whatever the server has added.
    """

    endpoint: str
    #: A query in it is used only for reading.
    path: str
    body: Any
    #: Compared in place of the body. Use it if the server does not show what it is sent, such as a password.
    compare: Any = None
    #: The path to which a POST creates it, in place of a PUT to its own.
    create_at: str | None = None
    update_with: str = "PUT"
    #: Where it is written and deleted, if that is not `path`.
    write_at: str | None = None
    #: For a server that assigns the id. The external is the item of the list at this path that has the body's values
    #: for `keys`, and is created by a POST there. `path` then has {id} in it.
    listed_at: str | None = None
    keys: Sequence[str] = field(default_factory=list)
    #: JSON Pointers to the list in the reply, and to the id in an item.
    items: str = ""
    id: str = "/id"
    #: The reply to its creation holds something that is told only once, such as a token. If that reply is lost, it is
    #: deleted and created again. An update would replace the reply, so a change to the body recreates it too, once
    #: that is confirmed.
    needs_reply: bool = False

    @property
    def name(self) -> str:
        """The path, or that of the list with the keys as a query."""
        if self.listed_at is None:
            return _without_query(self.path)
        keys = "&".join(f"{key}={escape(_text_of(self.body[key]))}" for key in sorted(self.keys))
        return f"{_without_query(self.listed_at)}?{keys}"

    def read(self, request: Request) -> Any:
        """The document as the server has it, or None if it does not exist. An empty reply is an empty dict."""
        reply = request.http_get(self.endpoint, self.listed_at or self.path)
        if reply.is_not_found:
            return None
        if not reply.is_success:
            raise self._unexpected(f"answers {reply.status}")
        try:
            found = reply.json()
        except ValueError:
            raise self._unexpected("answers with no JSON") from None
        if self.listed_at is not None:
            return self._find_in(value_at(found, self.items), reply)
        return {} if found is None else found

    def add_to(self, request: Request, response: Response, **options: Any) -> Child:
        """Reads it, and adds it to the response with the request that brings it up to date, if it needs one."""
        path = self.write_at or _without_query(self.path)
        external = External(self.endpoint, self.name, delete=HttpRequest("DELETE", path))
        if self.listed_at is not None:
            external.look_up_id = IdLookup(self.listed_at, self.items, self._key_values(), self.id)
        found = self.read(request)
        post = self.create_at or _without_query(self.listed_at or "")
        if found is None:
            external.write = json_request("POST" if post else "PUT", post or path, self.body)
        # If it is not the parent's, the host adopts it or reports that its name is taken.
        elif request.owns_external(self.endpoint, self.name):
            external.write = self._update(request, found, path)
        return response.add_external(external, **options)

    def _key_values(self) -> dict[str, Any]:
        return {key: self.body[key] for key in self.keys}

    def _find_in(self, items: Any, reply: HttpReply) -> Any:
        if not isinstance(items, list):
            raise self._unexpected("answers with no list")
        matching = [item for item in items if _holds(item, self._key_values())]
        if len(matching) > 1:
            raise self._unexpected("lists it more than once")
        if not matching and any(name == "link" and "rel=next" in it.replace('"', "") for name, it in reply.headers):
            raise self._unexpected("answers with one of several pages")
        return matching[0] if matching else None

    def _update(self, request: Request, found: Any, path: str) -> HttpRequest | None:
        if self.listed_at is not None:
            if (assigned := value_at(found, self.id)) is None:
                raise self._unexpected("lists it with no id")
            path = path.replace("{id}", escape(_text_of(assigned)))
        is_current = _holds(found, self.body if self.compare is None else self.compare)
        if self.needs_reply and not (is_current and request.last_reply(self.endpoint, self.name)):
            return HttpRequest("DELETE", path)
        return None if is_current else json_request(self.update_with, path, self.body)

    def _unexpected(self, fault: str) -> Failure:
        return Failure("UnexpectedReply", f"GET {self.listed_at or self.path} at the endpoint {self.endpoint} {fault}")
