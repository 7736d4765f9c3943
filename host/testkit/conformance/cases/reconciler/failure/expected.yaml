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
        key: one
      kind: ConfigMap
      metadata:
        name: new
  - call: fail
    message: 100%s grüße
    reason: NoLicence
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: 100%s grüße
    observedGeneration: 1
    reason: NoLicence
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: 100%s grüße
    observedGeneration: 1
    reason: NoLicence
    status: "True"
    type: Stalled
  observedGeneration: 1
