apiVersion: conformance.test/v1
kind: Script
metadata:
  annotations:
    example.com/note: grüße
  labels:
    example.com/empty: ""
    example.com/tier: web
    own: label
  name: script
  namespace: default
spec:
  steps:
  - call: response.set-parent-label
    name: example.com/tier
    value: web
  - call: response.set-parent-label
    name: example.com/empty
    value: ""
  - call: response.set-parent-annotation
    name: example.com/note
    value: grüße
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
