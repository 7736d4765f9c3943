# A read that names no namespace looks in the parent's. The plugin can catch a refusal.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: context.get, name: a}
  - {call: context.get, name: a, namespace: other}
  - {call: context.get, name: absent}
  - {call: context.select}
  - {call: context.select, selector: tier=web}
  - {call: context.select, namespace: other}
  - {call: context.select, namespace: "*", selector: tier}
  - {call: context.select, selector: tier=db}
  - {call: context.get, name: a, namespace: secret, catch: true}
  - {call: context.select, namespace: secret, catch: true}
  - {call: response.set-status}
