"""Gives each @kind@ a ConfigMap."""

from oarlock import Request, Response, parent

SPEC = {"type": "object", "required": ["to"], "properties": {"to": {"type": "string"}}}

DESCRIPTION = {
    "name": "@name@",
    "version": "0.1.0",
    **parent("example.com/v1", "@kind@", "@plural@", SPEC),
    "children": [{"apiVersion": "v1", "kind": "ConfigMap"}],
}


def reconcile(request: Request, response: Response) -> None:
    data = {"greeting": f"Hello, {request.parent['spec']['to']}!"}
    response.add({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": request.name}, "data": data})
    response.status = {"greeted": request.child("ConfigMap", request.name) is not None}
