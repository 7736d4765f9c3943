apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: files.paths
  - call: files.read
    name: nested/greeting
  - call: files.read
    name: empty
  - call: files.read
    name: absent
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
  - - files.paths
    - - empty
      - field
      - name
      - nested/greeting
  - - files.read
    - grüße
  - - files.read
    - ""
  - - files.read
    - null
