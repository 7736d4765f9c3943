# A report names its rule, and has one of three actions.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: verdict.report, name: first, value: deny, field: spec.steps, message: grüße}
  - {call: verdict.report, name: second, value: warn, message: careful}
  - {call: verdict.report, name: second, value: log, message: noted}
