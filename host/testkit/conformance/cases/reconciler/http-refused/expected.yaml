# oarlock format 3
apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: http.get
    path: /a
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: "GET /a at the endpoint api failed: the login is refused; it answers 401"
    observedGeneration: 1
    reason: ReadFailed
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: "GET /a at the endpoint api failed: the login is refused; it answers 401"
    observedGeneration: 1
    reason: ReadFailed
    status: "True"
    type: Stalled
  observedGeneration: 1
