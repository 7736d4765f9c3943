"""Makes every Deployment name its owner."""

from oarlock import Review, Verdict

DESCRIPTION = {
    "name": "@name@",
    "version": "0.1.0",
    "match": {"rules": [{"apiGroups": ["apps"], "resources": ["deployments"]}]},
}


def evaluate(review: Review, verdict: Verdict) -> None:
    if review.object and "owner" not in review.object["metadata"].get("labels", {}):
        verdict.deny("metadata.labels.owner", "name the team that owns this")
