# controller-gen can make this file from your types.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: "@plural@.example.com"
spec:
  group: example.com
  names: {kind: "@kind@", plural: "@plural@"}
  scope: Namespaced
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema:
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [to]
            properties:
              to: {type: string, description: Whom to greet.}
          status:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            # So that Flux and kubectl do not take a new parent for one that is up to date.
            default: {observedGeneration: -1}
