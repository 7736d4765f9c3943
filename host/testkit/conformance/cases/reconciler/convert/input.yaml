# The converter moves the steps from the field that the config names to the one that a packed file names.
apiVersion: conformance.test/v0
kind: Script
metadata: {name: script}
spec:
  actions:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: converted}, data: {key: grüße}}}
