# A child that the answer leaves out stays while the clean-up goes on.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script, deletionTimestamp: "2026-01-01T00:00:00Z"}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: farewell}, data: {key: one}}}
