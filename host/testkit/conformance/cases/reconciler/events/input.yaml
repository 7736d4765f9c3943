# The case in ../../cluster shows their types.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.emit-event, reason: Started, message: grüße}
  - {call: response.emit-event, reason: Late, message: second, warning: true}
