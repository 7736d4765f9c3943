apiVersion: examples.oarlock.dev/v1
kind: PublicRoute
metadata:
  name: shop
spec:
  service: web
