apiVersion: v1
kind: ResourceQuota
metadata:
  name: checkout
  namespace: default
spec:
  hard:
    pods: "10"
---
apiVersion: examples.oarlock.dev/v1
kind: TeamQuota
metadata:
  name: checkout
  namespace: default
spec:
  tier: small
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  granted:
    pods: "10"
  observedGeneration: 1
