apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: one
      kind: ConfigMap
      metadata:
        name: new
  - call: response.delete-parent
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
