results:
- kind: Script
  name: script
  namespace: default
  object:
    apiVersion: conformance.test/v1
    kind: Script
    metadata:
      name: script
      namespace: default
    spec:
      note: grüße
  verdict: mutated
