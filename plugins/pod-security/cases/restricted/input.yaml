apiVersion: v1
kind: Pod
metadata:
  name: plain
spec:
  containers:
  - {name: app, image: "web:1"}
