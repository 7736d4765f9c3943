apiVersion: v1
kind: Pod
metadata:
  name: db-1
  labels: {examples.oarlock.dev/role: primary}
status: {phase: Failed}
---
apiVersion: v1
kind: Pod
metadata:
  name: db-2
  labels: {examples.oarlock.dev/role: replica}
status:
  conditions: [{type: Ready, status: "True"}]
