apiVersion: examples.oarlock.dev/v2
kind: BusRoute
metadata:
  name: line-9
spec:
  line: "9"
  inService: true
  report:
    schedule: 0 4 * * *
    timeZone: Europe/Oslo
