# Only the whole parent has its resourceVersion and its status.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script, resourceVersion: "7"}
spec:
  steps:
  - {call: request.parent-without-status}
  - {call: request.parent}
  - {call: request.parent-without-status}
  - {call: response.set-status}
status: {note: earlier}
