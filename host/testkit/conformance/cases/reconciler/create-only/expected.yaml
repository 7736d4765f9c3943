apiVersion: batch/v1
kind: Job
metadata:
  name: running
  namespace: default
spec: {}
---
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
  name: create-only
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
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: running
      spec: {}
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: new
      kind: ConfigMap
      metadata:
        name: plain
  - call: child.after
    index: 0
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: new
      kind: ConfigMap
      metadata:
        name: create-only
  - call: child.after
    index: 0
  - call: child.create-only
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Job default/running to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Job default/running to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  observedGeneration: 1
