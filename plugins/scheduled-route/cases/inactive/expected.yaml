apiVersion: examples.oarlock.dev/v1
kind: BusRoute
metadata:
  name: line-7
  namespace: default
spec:
  active: false
  number: "7"
  schedule: 0 3 * * *
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  lastRun: "2025-12-31T03:00:00Z"
  observedGeneration: 1
