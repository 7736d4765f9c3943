apiVersion: examples.oarlock.dev/v1
kind: TestEnvironment
metadata:
  creationTimestamp: "2025-12-01T00:00:00Z"
  name: pr-12
  namespace: default
spec:
  image: shop:pr-12
  snapshot: nightly
  team: checkout
  timeToLive: 168h
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
