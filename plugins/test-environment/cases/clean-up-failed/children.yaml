apiVersion: v1
kind: Namespace
metadata:
  name: env-default-pr-12
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
  namespace: env-default-pr-12
---
apiVersion: batch/v1
kind: Job
metadata:
  name: clean-up-1
  namespace: env-default-pr-12
status:
  conditions: [{type: Failed, status: "True"}]
