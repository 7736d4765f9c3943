# A wrong URL often answers with a web page.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: json-external, manifest: {path: /a, body: {size: 1}}}
