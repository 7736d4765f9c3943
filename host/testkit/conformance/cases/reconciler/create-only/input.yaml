# A create-only child that differs is left alone, so it has no change that waits.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: batch/v1, kind: Job, metadata: {name: running}, spec: {}}}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {key: new}}}
  - {call: child.after, index: 0}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: create-only}, data: {key: new}}}
  - {call: child.after, index: 0}
  - {call: child.create-only}
