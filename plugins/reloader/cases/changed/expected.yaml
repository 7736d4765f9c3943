# oarlock format 3
fields:
  /metadata/annotations/reloader.example.com~1seen: "{\"settings\":\"57e69b1d493a6c1a\"}"
  /spec/template/metadata/annotations/reloader.example.com~1restarted-for: generation 4 of 5d1c0b2e
patch: Deployment shop/web
---
apiVersion: examples.oarlock.dev/v1
kind: Reloader
metadata:
  name: all
  namespace: shop
spec:
  selector: ""
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
