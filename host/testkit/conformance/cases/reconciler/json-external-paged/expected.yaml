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
        name: a
      keys:
      - name
      listedAt: /list
      path: /list/{id}
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: GET /list at the endpoint api answers with one of several pages
    observedGeneration: 1
    reason: UnexpectedReply
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: GET /list at the endpoint api answers with one of several pages
    observedGeneration: 1
    reason: UnexpectedReply
    status: "True"
    type: Stalled
  observedGeneration: 1
