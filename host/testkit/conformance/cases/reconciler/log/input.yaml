# Each line keeps its level.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: context.log, level: debug, message: "one"}
  - {call: context.log, level: info, message: "100%s"}
  - {call: context.log, level: warn, message: "grüße"}
  - {call: context.log, level: error, message: "four"}
