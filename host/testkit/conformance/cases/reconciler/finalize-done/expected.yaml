apiVersion: conformance.test/v1
kind: Script
metadata:
  deletionTimestamp: "2026-01-01T00:00:00Z"
  name: script
  namespace: default
spec:
  done: true
  steps:
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: one
      kind: ConfigMap
      metadata:
        name: farewell
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: the plugin is cleaning up
    observedGeneration: 1
    reason: Deleting
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: the plugin is cleaning up
    observedGeneration: 1
    reason: Deleting
    status: "True"
    type: Reconciling
  observedGeneration: 1
