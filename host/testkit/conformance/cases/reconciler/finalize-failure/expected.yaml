apiVersion: conformance.test/v1
kind: Script
metadata:
  deletionTimestamp: "2026-01-01T00:00:00Z"
  name: script
  namespace: default
spec:
  done: true
  steps:
  - call: fail
    message: not yet
    reason: NoBackup
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: not yet
    observedGeneration: 1
    reason: NoBackup
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: not yet
    observedGeneration: 1
    reason: NoBackup
    status: "True"
    type: Stalled
  observedGeneration: 1
