# After a failure, nothing of the verdict is used.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: verdict.warn, message: careful}
  - {call: fail, reason: NoRules, message: there are none}
