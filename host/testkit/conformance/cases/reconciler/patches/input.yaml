# A patch whose object is missing waits for it.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-patch, name: a, manifest: {data: {key: new, other: null}}}
  - {call: response.add-patch, name: a, namespace: other, manifest: {data: {key: there}}}
  - {call: response.add-patch, name: absent, manifest: {data: {key: new}}}
