apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: context.config
  - call: context.now
  - call: context.random-bytes
    length: 16
  - call: context.random-bytes
    length: 0
  - call: context.cluster
    name: apps/v1
  - call: response.set-status
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
  results:
  - - context.config
    - nested:
        list:
        - 1
        - 2.5
        - true
      text: grüße 🚣 <&>
  - - context.now
    - 1767225600000
  - - context.random-bytes
    - differs: true
      length: 16
  - - context.random-bytes
    - differs: false
      length: 0
  - - context.cluster
    - null
