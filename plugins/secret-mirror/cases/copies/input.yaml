apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {examples.oarlock.dev/mirror: "true"}
