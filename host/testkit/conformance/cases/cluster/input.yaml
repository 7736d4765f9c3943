# What no offline command shows: the cluster, the marks of child options, and the type of an event.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: context.cluster, name: apps/v1/Deployment}
  - {call: context.cluster, name: absent/v1}
  - {call: response.set-status}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: retained}, data: {key: one}}}
  - {call: child.retain}
  - {call: response.add-child, manifest: {apiVersion: v1, kind: ConfigMap, metadata: {name: needed}, data: {key: one}}}
  - {call: child.needed-by-finalize}
  - {call: response.emit-event, reason: Started, message: first}
  - {call: response.emit-event, reason: Late, message: second, warning: true}
