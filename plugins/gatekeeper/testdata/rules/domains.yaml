# A referential rule.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: onedomaineach
  annotations:
    metadata.gatekeeper.sh/requires-sync-data: |
      "[[{"groups": [""], "versions": ["v1"], "kinds": ["Service"]}]]"
spec:
  crd:
    spec:
      names: {kind: OneDomainEach}
  targets:
  - target: admission.k8s.gatekeeper.sh
    rego: |
      package onedomaineach

      violation[{"msg": msg}] {
        own := input.review.object.metadata
        other := data.inventory.namespace[namespace].v1.Service[name].metadata
        other.labels.domain == own.labels.domain
        [namespace, name] != [own.namespace, own.name]
        msg := sprintf("%s/%s has the domain %s", [namespace, name, own.labels.domain])
      }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: OneDomainEach
metadata:
  name: domains
spec:
  match:
    kinds:
    - {apiGroups: [""], kinds: [Service]}
