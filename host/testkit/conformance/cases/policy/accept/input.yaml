# An untouched verdict accepts the object.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps: []
