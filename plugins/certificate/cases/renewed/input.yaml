# On day 60 the first certificate is replaced.
apiVersion: examples.oarlock.dev/v1
kind: SelfSignedCertificate
metadata: {name: shop, creationTimestamp: "2026-01-01T00:00:00Z"}
spec: {dnsNames: [shop.example], days: 90}
