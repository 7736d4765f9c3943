# oarlock format 3
fields:
  /data/key: new
  /data/other: null
patch: ConfigMap default/a
---
fields:
  /data/key: there
patch: ConfigMap other/a
---
apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: response.add-patch
    manifest:
      data:
        key: new
        other: null
    name: a
  - call: response.add-patch
    manifest:
      data:
        key: there
    name: a
    namespace: other
  - call: response.add-patch
    manifest:
      data:
        key: new
    name: absent
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Patch of ConfigMap default/absent (ConfigMap default/absent does not exist, or lacks the labels that spec.patches demands) to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for Patch of ConfigMap default/absent (ConfigMap default/absent does not exist, or lacks the labels that spec.patches demands) to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  observedGeneration: 1
