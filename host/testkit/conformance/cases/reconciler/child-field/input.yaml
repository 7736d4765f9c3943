# A field keeps its type. An absent field or child gives null.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: request.child-field, name: a, pointer: /data/key}
  - {call: request.child-field, name: a, pointer: /data/key, namespace: other}
  - {call: request.child-field, name: a, pointer: /data}
  - {call: request.child-field, name: a, pointer: /immutable}
  - {call: request.child-field, name: a, pointer: /metadata/labels/example.com~1tier}
  - {call: request.child-field, name: a, pointer: /data/absent}
  - {call: request.child-field, name: absent, pointer: /data}
  - {call: response.set-status}
