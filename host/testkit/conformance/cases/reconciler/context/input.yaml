# Offline there is no cluster, and the clock is fixed.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: context.config}
  - {call: context.now}
  - {call: context.random-bytes, length: 16}
  - {call: context.random-bytes, length: 0}
  - {call: context.cluster, name: apps/v1}
  - {call: response.set-status}
