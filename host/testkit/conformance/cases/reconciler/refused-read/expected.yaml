apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: context.get
    name: a
    namespace: secret
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: reading ConfigMap secret/a is outside spec.reads of conformance
    observedGeneration: 1
    reason: NotGranted
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: reading ConfigMap secret/a is outside spec.reads of conformance
    observedGeneration: 1
    reason: NotGranted
    status: "True"
    type: Stalled
  observedGeneration: 1
