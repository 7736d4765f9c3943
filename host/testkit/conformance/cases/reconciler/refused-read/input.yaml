# A refusal that the plugin does not catch fails the call, with the reason that the host gave.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: context.get, name: a, namespace: secret}
