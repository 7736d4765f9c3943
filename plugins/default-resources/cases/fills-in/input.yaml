apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  containers:
  - {name: app, image: "web:1"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    spec:
      containers:
      - name: app
        image: web:1
        resources: {limits: {memory: 64Mi}}
