# A denial may name a field.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: verdict.deny, field: spec.steps, message: grüße}
  - {call: verdict.deny, message: no field}
  - {call: verdict.warn, message: careful}
