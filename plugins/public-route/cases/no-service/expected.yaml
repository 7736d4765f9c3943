apiVersion: examples.oarlock.dev/v1
kind: PublicRoute
metadata:
  name: shop
  namespace: default
spec:
  port: 80
  service: web
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: there is no Service web in this namespace
    observedGeneration: 1
    reason: NoService
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: there is no Service web in this namespace
    observedGeneration: 1
    reason: NoService
    status: "True"
    type: Stalled
  observedGeneration: 1
