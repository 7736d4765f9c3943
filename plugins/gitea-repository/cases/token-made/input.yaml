apiVersion: examples.oarlock.dev/v1
kind: Repository
metadata: {name: website, namespace: shop}
spec:
  description: The pages of the shop
