apiVersion: examples.oarlock.dev/v1
kind: WebApp
metadata:
  name: shop
spec:
  image: shop:1.0
  replicas: 2
  settings:
    GREETING: hello
