# A certificate is issued for 90 days.
apiVersion: examples.oarlock.dev/v1
kind: SelfSignedCertificate
metadata: {name: shop, creationTimestamp: "2026-01-01T00:00:00Z"}
spec: {dnsNames: [shop.example], days: 90}
