# The parent is not Stalled, since the host tries again.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: fail, reason: NotYet, message: later, retry: true}
