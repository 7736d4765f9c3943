# The rest of the answer then changes no child.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: new}, data: {key: one}}}
  - {call: response.delete-parent}
