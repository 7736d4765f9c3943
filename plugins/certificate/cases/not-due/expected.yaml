# oarlock format 3
apiVersion: v1
data:
  tls.crt: dGhlIGZpcnN0IGNlcnRpZmljYXRl
  tls.key: dGhlIGZpcnN0IGtleQ==
kind: Secret
metadata:
  name: shop
  namespace: default
type: kubernetes.io/tls
---
apiVersion: examples.oarlock.dev/v1
kind: SelfSignedCertificate
metadata:
  creationTimestamp: "2026-01-01T00:00:00Z"
  name: shop
  namespace: default
spec:
  days: 90
  dnsNames:
  - shop.example
status:
  conditions:
  - lastTransitionTime: "2026-03-01T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  expires: "2026-04-01T00:00:00Z"
  observedGeneration: 1
  renews: "2026-03-02T00:00:00Z"
