# A plugin that is loaded without a config gets an empty one.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: context.config}
  - {call: response.set-status}
