apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
  annotations: {examples.oarlock.dev/service-per-pod: "80:8080"}
spec:
  replicas: 2
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers: [{name: db, image: "registry.example/db:1"}]
