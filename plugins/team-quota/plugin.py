"""A TeamQuota gives its namespace the ResourceQuota of one of the platform's tiers."""

from oarlock import Failure, Request, Response, parent

SPEC = {"type": "object", "properties": {"tier": {"type": "string", "default": "small"}}}

DESCRIPTION = {
    "name": "team-quota",
    "version": "0.1.0",
    "description": "Gives a namespace the ResourceQuota of one of the platform's tiers",
    **parent("examples.oarlock.dev/v1", "TeamQuota", "teamquotas", SPEC),
    "children": [{"apiVersion": "v1", "kind": "ResourceQuota"}],
    "reads": [{"apiVersion": "v1", "kind": "ConfigMap", "namespaces": ["platform"], "names": ["tier-*"]}],
}


def reconcile(request: Request, response: Response) -> None:
    name = request.parent["spec"]["tier"]
    tier = request.get("v1", "ConfigMap", f"tier-{name}", "platform")
    if tier is None:
        raise Failure("UnknownTier", f"there is no ConfigMap platform/tier-{name}")
    spec = {"hard": tier["data"]}
    response.add({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": request.name}, "spec": spec})
    response.status = {"granted": tier["data"]}
