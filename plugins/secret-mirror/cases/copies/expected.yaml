apiVersion: v1
data:
  token: ZXhhbXBsZQ==
kind: Secret
metadata:
  name: registry-credentials
  namespace: shop
---
apiVersion: v1
kind: Namespace
metadata:
  labels:
    examples.oarlock.dev/mirror: "true"
  name: shop
