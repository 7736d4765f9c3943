# The host warns of a Job with a time to live, unless it has the option.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-child, manifest: {apiVersion: batch/v1, kind: Job, metadata: {name: plain}, spec: {ttlSecondsAfterFinished: 0}}}
  - {call: response.add-child, manifest: {apiVersion: batch/v1, kind: Job, metadata: {name: once}, spec: {ttlSecondsAfterFinished: 0}}}
  - {call: child.once}
