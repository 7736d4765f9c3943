# oarlock format 3
apiVersion: v1
data:
  tls.crt: LS0tLS1CRUdJTiBDRVJUSUZJQ0FURS0tLS0tCk1JSUJSakNCN0tBREFnRUNBaEVBdEt5cllNcEREUktpeWJ6NlVScU1UVEFLQmdncWhrak9QUVFEQWpBV01SUXcKRWdZRFZRUUREQXR6Wld4bUxYTnBaMjVsWkRBZUZ3MHlOakF6TURJd01EQXdNREJhRncweU5qQTFNekV3TURBdwpNREJhTUJZeEZEQVNCZ05WQkFNTUMzTmxiR1l0YzJsbmJtVmtNRmt3RXdZSEtvWkl6ajBDQVFZSUtvWkl6ajBECkFRY0RRZ0FFTnBSLzlQQ3lZU04ya3ZqRUNHVGJzdzdyQXVHTHVMZGF4bnVSYnJhaElocmNYWHQ3aXZGbDRuVEoKZHJaOGpTNlk0SWhvRXpLa2RtYmdwUzlJQkRJK3hhTWJNQmt3RndZRFZSMFJCQkF3RG9JTWMyaHZjQzVsZUdGdApjR3hsTUFvR0NDcUdTTTQ5QkFNQ0Ewa0FNRVlDSVFESlJ1eUI0YXVFcExlYUVJS3BHN2MycE96L0J0a0xlR3M1CmsreHhaTUgwVlFJaEFJT05mbWU1QWwwRTVac2dYdmlkbE5NVzJRWjhFM3MwM0N3bFVzSFlNdjNQCi0tLS0tRU5EIENFUlRJRklDQVRFLS0tLS0K
  tls.key: LS0tLS1CRUdJTiBQUklWQVRFIEtFWS0tLS0tCk1JR0hBZ0VBTUJNR0J5cUdTTTQ5QWdFR0NDcUdTTTQ5QXdFSEJHMHdhd0lCQVFRZzF2QlpqWWpOUlpyMVk1WVkKYWx0RUFaYWs1NWVMSVVJWStWVjZKOGNiMmsyaFJBTkNBQVEybEgvMDhMSmhJM2FTK01RSVpOdXpEdXNDNFl1NAp0MXJHZTVGdXRxRWlHdHhkZTN1SzhXWGlkTWwydG55TkxwamdpR2dUTXFSMlp1Q2xMMGdFTWo3RgotLS0tLUVORCBQUklWQVRFIEtFWS0tLS0tCg==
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
  - lastTransitionTime: "2026-03-02T00:00:00Z"
    message: every child is up to date and ready
    observedGeneration: 1
    reason: Reconciled
    status: "True"
    type: Ready
  expires: "2026-05-31T00:00:00Z"
  observedGeneration: 1
  renews: "2026-05-01T00:00:00Z"
