# The parent keeps the label that it has.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script, labels: {own: label}}
spec:
  steps:
  - {call: response.set-parent-label, name: example.com/tier, value: web}
  - {call: response.set-parent-label, name: example.com/empty, value: ""}
  - {call: response.set-parent-annotation, name: example.com/note, value: grüße}
