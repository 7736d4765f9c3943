apiVersion: examples.oarlock.dev/v1
kind: TestEnvironment
metadata:
  name: pr-12
spec:
  team: checkout
  image: shop:pr-12
  snapshot: nightly
