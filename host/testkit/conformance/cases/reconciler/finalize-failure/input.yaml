# A finalizer fails as a reconciler does.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script, deletionTimestamp: "2026-01-01T00:00:00Z"}
spec:
  done: true
  steps:
  - {call: fail, reason: NoBackup, message: not yet}
