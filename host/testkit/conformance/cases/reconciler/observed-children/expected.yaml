apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: request.children
  - call: observed-child.target
    name: broken
  - call: observed-child.target
    name: far
  - call: observed-child.object
    name: near
  - call: observed-child.ready
    name: near
  - call: observed-child.ready
    name: running
  - call: observed-child.ready
    name: broken
  - call: observed-child.failed
    name: near
  - call: observed-child.failed
    name: running
  - call: observed-child.failed
    name: broken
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
  - - request.children
    - - near
      - far
      - broken
      - running
  - - observed-child.target
    - - batch/v1
      - Job
      - default
      - broken
  - - observed-child.target
    - - v1
      - ConfigMap
      - other
      - far
  - - observed-child.object
    - key: one
  - - observed-child.ready
    - true
  - - observed-child.ready
    - false
  - - observed-child.ready
    - false
  - - observed-child.failed
    - false
  - - observed-child.failed
    - false
  - - observed-child.failed
    - true
