apiVersion: v1
kind: Secret
metadata:
  name: shop
  annotations: {oarlock.dev/epoch: "2026-01-01T00:00:00Z/1"}
type: kubernetes.io/tls
stringData: {tls.crt: the first certificate, tls.key: the first key}
