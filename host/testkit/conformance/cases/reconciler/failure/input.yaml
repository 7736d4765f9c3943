# After a failure, nothing of the answer is used.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: new}, data: {key: one}}}
  - {call: fail, reason: NoLicence, message: "100%s grüße"}
