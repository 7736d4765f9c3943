# Only the child that was written for another epoch gets the new content.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: current}, data: {key: new}}}
  - {call: child.renew-on, value: summer}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: due}, data: {key: new}}}
  - {call: child.renew-on, value: summer}
