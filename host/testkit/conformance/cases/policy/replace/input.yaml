# The replacement has another spec.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: verdict.replace, value: grüße}
