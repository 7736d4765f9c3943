# The child that is recreated is not ready until it is back. The other is changed in place.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {key: new}}}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: recreated}, data: {key: new}}}
  - {call: child.recreate}
