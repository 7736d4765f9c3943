# The child that the answer leaves out is not pruned, and the parent is not ready.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: known}, data: {key: new}}}
  - {call: response.incomplete, message: the address is not assigned yet}
