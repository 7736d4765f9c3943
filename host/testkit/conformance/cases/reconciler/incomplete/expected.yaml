# oarlock format 3
apiVersion: v1
data:
  key: new
kind: ConfigMap
metadata:
  name: known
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
        name: known
  - call: response.incomplete
    message: the address is not assigned yet
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: the address is not assigned yet
    observedGeneration: 1
    reason: Incomplete
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: the address is not assigned yet
    observedGeneration: 1
    reason: Incomplete
    status: "True"
    type: Reconciling
  observedGeneration: 1
