apiVersion: conformance.test/v0
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps: []
  unconvertible: v1 has no place for this
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: "it cannot be converted to conformance.test/v1: Unconvertible: v1 has no place for this"
    observedGeneration: 1
    reason: ConversionFailed
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: "it cannot be converted to conformance.test/v1: Unconvertible: v1 has no place for this"
    observedGeneration: 1
    reason: ConversionFailed
    status: "True"
    type: Stalled
  observedGeneration: 1
