apiVersion: examples.oarlock.dev/v1
kind: TeamQuota
metadata:
  name: checkout
spec: {}
