apiVersion: examples.oarlock.dev/v1
kind: Queue
metadata: {name: orders, namespace: shop}
spec:
  maxLength: 500
