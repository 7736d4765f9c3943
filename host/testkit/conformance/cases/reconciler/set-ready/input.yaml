# The plugin's judgement replaces the host's, in both directions and also for a kept child.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: unready}, data: {key: one}}}
  - {call: child.set-ready, met: false}
  - {call: response.keep-child, name: running}
  - {call: child.set-ready, met: true}
