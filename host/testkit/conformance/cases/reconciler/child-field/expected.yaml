apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: request.child-field
    name: a
    pointer: /data/key
  - call: request.child-field
    name: a
    namespace: other
    pointer: /data/key
  - call: request.child-field
    name: a
    pointer: /data
  - call: request.child-field
    name: a
    pointer: /immutable
  - call: request.child-field
    name: a
    pointer: /metadata/labels/example.com~1tier
  - call: request.child-field
    name: a
    pointer: /data/absent
  - call: request.child-field
    name: absent
    pointer: /data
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
  - - request.child-field
    - here
  - - request.child-field
    - there
  - - request.child-field
    - key: here
  - - request.child-field
    - false
  - - request.child-field
    - web
  - - request.child-field
    - null
  - - request.child-field
    - null
