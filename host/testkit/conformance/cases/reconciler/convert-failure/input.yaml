# A converter fails with its own message.
apiVersion: conformance.test/v0
kind: Script
metadata: {name: script}
spec:
  unconvertible: v1 has no place for this
  steps: []
