apiVersion: batch/v1
kind: Job
metadata:
  name: plain
  namespace: default
spec:
  ttlSecondsAfterFinished: 0
---
apiVersion: batch/v1
kind: Job
metadata:
  name: once
  namespace: default
spec:
  ttlSecondsAfterFinished: 0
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
        name: plain
      spec:
        ttlSecondsAfterFinished: 0
  - call: response.add-child
    manifest:
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: once
      spec:
        ttlSecondsAfterFinished: 0
  - call: child.once
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Job default/plain, Job default/once to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Job default/plain, Job default/once to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  observedGeneration: 1
