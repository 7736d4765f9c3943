apiVersion: v1
data:
  key: grüße 🚣
kind: ConfigMap
metadata:
  name: added
  namespace: default
---
apiVersion: v1
data:
  key: old
kind: ConfigMap
metadata:
  name: kept
  namespace: default
---
apiVersion: v1
data:
  key: old
kind: ConfigMap
metadata:
  name: kept-far
  namespace: other
---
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
        key: grüße 🚣
      kind: ConfigMap
      metadata:
        name: added
  - call: response.keep-child
    name: kept
  - call: response.keep-child
    name: kept-far
  - call: response.delete-child
    name: retained
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
