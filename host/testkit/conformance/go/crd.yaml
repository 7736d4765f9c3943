apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: scripts.conformance.test}
spec:
  group: conformance.test
  scope: Namespaced
  names: {kind: Script, plural: scripts}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
  - name: v0
    served: true
    storage: false
    subresources: {status: {}}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
