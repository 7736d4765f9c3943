apiVersion: v1
data:
  key: grüße
kind: ConfigMap
metadata:
  name: converted
  namespace: default
---
apiVersion: conformance.test/v0
kind: Script
metadata:
  name: script
  namespace: default
spec:
  actions:
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: grüße
      kind: ConfigMap
      metadata:
        name: converted
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
