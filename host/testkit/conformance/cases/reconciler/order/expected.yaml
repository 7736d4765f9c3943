apiVersion: v1
data:
  key: old
kind: ConfigMap
metadata:
  name: ready
  namespace: default
---
apiVersion: batch/v1
kind: Job
metadata:
  name: running
  namespace: default
spec: {}
---
apiVersion: v1
data:
  key: new
kind: ConfigMap
metadata:
  name: new-after
  namespace: default
---
apiVersion: v1
data:
  key: new
kind: ConfigMap
metadata:
  name: new-update-after
  namespace: default
---
apiVersion: v1
data:
  key: new
kind: ConfigMap
metadata:
  name: old-update-after
  namespace: default
---
apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: old
      kind: ConfigMap
      metadata:
        name: ready
  - call: response.add-child
    manifest:
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: running
      spec: {}
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: new
      kind: ConfigMap
      metadata:
        name: new-after
  - call: child.after
    index: 0
  - call: child.after
    index: 1
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: new
      kind: ConfigMap
      metadata:
        name: new-update-after
  - call: child.update-after
    index: 1
  - call: response.add-child
    manifest:
      apiVersion: v1
      data:
        key: new
      kind: ConfigMap
      metadata:
        name: old-update-after
  - call: child.update-after
    index: 1
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Job default/running to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Job default/running to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  observedGeneration: 1
