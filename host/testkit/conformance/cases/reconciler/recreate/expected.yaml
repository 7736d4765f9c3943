apiVersion: v1
data:
  key: new
kind: ConfigMap
metadata:
  name: plain
  namespace: default
---
apiVersion: v1
data:
  key: new
kind: ConfigMap
metadata:
  name: recreated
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
        name: plain
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: new
      kind: ConfigMap
      metadata:
        name: recreated
  - call: child.recreate
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for ConfigMap default/recreated to go
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for ConfigMap default/recreated to go
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  observedGeneration: 1
