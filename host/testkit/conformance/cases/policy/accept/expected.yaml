results:
- kind: Script
  name: script
  namespace: default
  verdict: allowed
