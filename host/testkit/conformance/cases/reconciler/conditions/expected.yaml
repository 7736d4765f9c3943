apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: response.set-condition
    message: grüße
    met: true
    name: Met
    reason: One
  - call: response.set-condition
    message: second
    met: false
    name: Unmet
    reason: Two
  - call: response.set-condition
    message: third
    name: Open
    reason: Three
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: grüße
    observedGeneration: 1
    reason: One
    status: "True"
    type: Met
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: second
    observedGeneration: 1
    reason: Two
    status: "False"
    type: Unmet
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: third
    observedGeneration: 1
    reason: Three
    status: Unknown
    type: Open
  note: earlier
  observedGeneration: 1
