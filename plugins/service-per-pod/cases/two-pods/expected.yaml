apiVersion: v1
kind: Service
metadata:
  name: db-0
  namespace: default
spec:
  ports:
  - name: port-80
    port: 80
    targetPort: 8080
  selector:
    statefulset.kubernetes.io/pod-name: db-0
---
apiVersion: v1
kind: Service
metadata:
  name: db-1
  namespace: default
spec:
  ports:
  - name: port-80
    port: 80
    targetPort: 8080
  selector:
    statefulset.kubernetes.io/pod-name: db-1
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  annotations:
    examples.oarlock.dev/service-per-pod: 80:8080
  name: db
  namespace: default
spec:
  replicas: 2
  selector:
    matchLabels:
      app: db
  template:
    metadata:
      labels:
        app: db
    spec:
      containers:
      - image: registry.example/db:1
        name: db
