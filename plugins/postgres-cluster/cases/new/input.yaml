apiVersion: examples.oarlock.dev/v1
kind: PostgresCluster
metadata:
  name: db
spec:
  instances: 2
  image: postgres:17
  storage: 1Gi
