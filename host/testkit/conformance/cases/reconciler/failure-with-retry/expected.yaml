apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: fail
    message: later
    reason: NotYet
    retry: true
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: later
    observedGeneration: 1
    reason: NotYet
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: later
    observedGeneration: 1
    reason: NotYet
    status: "True"
    type: Reconciling
  observedGeneration: 1
