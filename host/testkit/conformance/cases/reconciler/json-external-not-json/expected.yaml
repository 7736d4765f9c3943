# oarlock format 3
apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: json-external
    manifest:
      body:
        size: 1
      path: /a
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: GET /a at the endpoint api answers with no JSON
    observedGeneration: 1
    reason: UnexpectedReply
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: GET /a at the endpoint api answers with no JSON
    observedGeneration: 1
    reason: UnexpectedReply
    status: "True"
    type: Stalled
  observedGeneration: 1
