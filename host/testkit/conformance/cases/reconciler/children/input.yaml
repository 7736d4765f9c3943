# A retained child goes only by delete-child. The one that no step names is pruned.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: added}, data: {key: "grüße 🚣"}}}
  - {call: response.keep-child, name: kept}
  - {call: response.keep-child, name: kept-far}
  - {call: response.delete-child, name: retained}
