# Rego v1, with a library.
apiVersion: templates.gatekeeper.sh/v1
kind: ConstraintTemplate
metadata:
  name: trustedimages
spec:
  crd:
    spec:
      names: {kind: TrustedImages}
      validation:
        openAPIV3Schema:
          type: object
          properties:
            prefixes:
              type: array
              items: {type: string}
  targets:
  - target: admission.k8s.gatekeeper.sh
    code:
    - engine: Rego
      source:
        version: v1
        rego: |
          package trustedimages

          import data.lib.pods

          violation contains {"msg": msg} if {
            some container in pods.containers
            not strings.any_prefix_match(container.image, input.parameters.prefixes)
            msg := sprintf("the image %s is not trusted", [container.image])
          }
        libs:
        - |
          package lib.pods

          containers contains container if {
            some list in ["containers", "initContainers", "ephemeralContainers"]
            some container in input.review.object.spec[list]
          }
---
apiVersion: constraints.gatekeeper.sh/v1beta1
kind: TrustedImages
metadata:
  name: our-registry
spec:
  match:
    kinds:
    - {apiGroups: [""], kinds: [Pod]}
    excludedNamespaces: [sandbox-*]
  parameters:
    prefixes: [registry.example/]
