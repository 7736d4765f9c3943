apiVersion: examples.oarlock.dev/v1
kind: TestEnvironment
metadata:
  name: pr-12
  creationTimestamp: "2025-12-01T00:00:00Z"
spec:
  team: checkout
  image: shop:pr-12
  snapshot: nightly
