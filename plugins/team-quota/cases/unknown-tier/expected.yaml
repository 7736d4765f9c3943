apiVersion: examples.oarlock.dev/v1
kind: TeamQuota
metadata:
  name: checkout
  namespace: default
spec:
  tier: huge
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: there is no ConfigMap platform/tier-huge
    observedGeneration: 1
    reason: UnknownTier
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: there is no ConfigMap platform/tier-huge
    observedGeneration: 1
    reason: UnknownTier
    status: "True"
    type: Stalled
  observedGeneration: 1
