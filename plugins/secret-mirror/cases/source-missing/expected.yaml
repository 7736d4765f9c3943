apiVersion: v1
kind: Namespace
metadata:
  labels:
    examples.oarlock.dev/mirror: "true"
  name: shop
