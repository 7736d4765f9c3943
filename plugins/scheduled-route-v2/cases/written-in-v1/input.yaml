apiVersion: examples.oarlock.dev/v1
kind: BusRoute
metadata:
  name: line-7
spec:
  number: "7"
  active: true
  schedule: 0 3 * * *
