# oarlock format 3
apiVersion: v1
data:
  key: old
kind: ConfigMap
metadata:
  name: current
  namespace: default
---
apiVersion: v1
data:
  key: new
kind: ConfigMap
metadata:
  name: due
  namespace: default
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
        key: new
      kind: ConfigMap
      metadata:
        name: current
  - call: child.renew-on
    value: summer
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: new
      kind: ConfigMap
      metadata:
        name: due
  - call: child.renew-on
    value: summer
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
