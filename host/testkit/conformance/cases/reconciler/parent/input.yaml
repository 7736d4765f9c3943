# Only the whole parent has its resourceVersion and its status. The script deletes the parent, since a status that
# holds the resourceVersion would never settle.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script, resourceVersion: "7"}
spec:
  steps:
  - {call: request.parent-without-status}
  - {call: request.parent}
  - {call: request.parent-without-status}
  - {call: response.delete-parent}
  - {call: response.set-status}
status: {note: earlier}
