apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: context.log
    level: debug
    message: one
  - call: context.log
    level: info
    message: 100%s
  - call: context.log
    level: warn
    message: grüße
  - call: context.log
    level: error
    message: four
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
