apiVersion: v1
data:
  key: one
kind: ConfigMap
metadata:
  name: unready
  namespace: default
---
apiVersion: batch/v1
kind: Job
metadata:
  name: running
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
        key: one
      kind: ConfigMap
      metadata:
        name: unready
  - call: child.set-ready
    met: false
  - call: response.keep-child
    name: running
  - call: child.set-ready
    met: true
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for ConfigMap default/unready to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for ConfigMap default/unready to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  observedGeneration: 1
