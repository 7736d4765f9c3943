# Rego v0, with parameters.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: musthavelabels
spec:
  crd:
    spec:
      names: {kind: MustHaveLabels}
      validation:
        openAPIV3Schema:
          type: object
          required: [labels]
          properties:
            labels:
              type: array
              items: {type: string, pattern: "^[a-z-]+$"}
            advice: {type: string, default: ask your team}
  targets:
  - target: admission.k8s.gatekeeper.sh
    rego: |
      package musthavelabels

      violation[{"msg": msg}] {
        label := input.parameters.labels[_]
        not input.review.object.metadata.labels[label]
        msg := sprintf("it has no label %s; %s", [label, input.parameters.advice])
      }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: MustHaveLabels
metadata:
  name: owner
spec:
  match:
    kinds:
    - {apiGroups: [""], kinds: [Pod]}
    namespaceSelector:
      matchLabels: {tier: production}
  parameters:
    labels: [owner]
