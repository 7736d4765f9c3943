apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: shop
  namespace: default
spec:
  rules:
  - host: shop.default.apps.corp.example
    http:
      paths:
      - backend:
          service:
            name: web
            port:
              number: 80
        path: /
        pathType: Prefix
---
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
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  observedGeneration: 1
  url: http://shop.default.apps.corp.example/
