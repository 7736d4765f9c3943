# Both options hold back a change, and only `after` holds back a creation.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: ready}, data: {key: old}}}
  - {call: response.add-child, manifest: {apiVersion: batch/v1, kind: Job, metadata: {name: running}, spec: {}}}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: new-after}, data: {key: new}}}
  - {call: child.after, index: 0}
  - {call: child.after, index: 1}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: new-update-after}, data: {key: new}}}
  - {call: child.update-after, index: 1}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: old-update-after}, data: {key: new}}}
  - {call: child.update-after, index: 1}
