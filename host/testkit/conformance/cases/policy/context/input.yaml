# A policy can ask the host what a reconciler can.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: context.get, name: a}
  - {call: context.now}
  - {call: files.read, name: name}
  - {call: context.log, level: warn, message: judged}
