apiVersion: v1
kind: Secret
metadata:
  name: registry-credentials
  namespace: shared-secrets
stringData: {token: example}
