apiVersion: v1
data:
  greeting: Hello, world!
kind: ConfigMap
metadata:
  name: sample
  namespace: default
---
apiVersion: example.com/v1
kind: "@kind@"
metadata:
  name: sample
  namespace: default
spec:
  to: world
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  greeted: false
  observedGeneration: 1
