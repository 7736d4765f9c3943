# oarlock format 3
fields:
  /spec/replicas: 0
patch: Deployment shop/web
---
apiVersion: examples.oarlock.dev/v1
kind: Downtime
metadata:
  name: nights
  namespace: shop
spec:
  from: "19:00"
  selector: ""
  timeZone: Europe/Berlin
  until: 07:00
status:
  conditions:
  - lastTransitionTime: "2026-03-28T23:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  down: true
  nextChange: "2026-03-29T05:00:00Z"
  observedGeneration: 1
