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
  - call: http.get
    path: /a?page=2
  - call: http.get
    path: /absent
  - call: request.owns-external
    name: mine
  - call: request.owns-external
    name: other
  - call: request.last-reply
    name: mine
  - call: request.last-reply
    name: unanswered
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
  - - http.get
    - - 200
      - - - etag
          - one
        - - x-count
          - "2"
      - grüße
  - - http.get
    - - 204
      - []
      - ""
  - - http.get
    - - 404
      - []
      - ""
  - - request.owns-external
    - true
  - - request.owns-external
    - false
  - - request.last-reply
    - - 201
      - []
      - "{\"id\":7}"
  - - request.last-reply
    - null
