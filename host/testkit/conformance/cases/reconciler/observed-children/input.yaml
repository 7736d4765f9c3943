# A ConfigMap is ready, one Job still runs, and another has failed.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: request.children}
  - {call: observed-child.target, name: broken}
  - {call: observed-child.target, name: far}
  - {call: observed-child.object, name: near}
  - {call: observed-child.ready, name: near}
  - {call: observed-child.ready, name: running}
  - {call: observed-child.ready, name: broken}
  - {call: observed-child.failed, name: near}
  - {call: observed-child.failed, name: running}
  - {call: observed-child.failed, name: broken}
  - {call: response.set-status}
