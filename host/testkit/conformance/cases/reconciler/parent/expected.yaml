# oarlock format 3
apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
  resourceVersion: "7"
spec:
  steps:
  - call: request.parent-without-status
  - call: request.parent
  - call: request.parent-without-status
  - call: response.delete-parent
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
  - - request.parent-without-status
    - - script
      - null
      - null
  - - request.parent
    - - script
      - "7"
      - earlier
  - - request.parent-without-status
    - - script
      - null
      - null
