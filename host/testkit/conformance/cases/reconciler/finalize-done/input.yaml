# The clean-up is over, so its child is not created.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script, deletionTimestamp: "2026-01-01T00:00:00Z"}
spec:
  done: true
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: farewell}, data: {key: one}}}
