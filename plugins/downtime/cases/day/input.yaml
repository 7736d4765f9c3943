apiVersion: examples.oarlock.dev/v1
kind: Downtime
metadata: {name: nights, namespace: shop}
spec:
  from: "19:00"
  until: "07:00"
  timeZone: Europe/Berlin
