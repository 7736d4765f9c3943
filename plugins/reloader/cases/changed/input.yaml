apiVersion: examples.oarlock.dev/v1
kind: Reloader
metadata: {name: all, namespace: shop}
spec:
  selector: ""
