results:
- denials:
  - "conformance: NoRules: there are none"
  kind: Script
  name: script
  namespace: default
  verdict: failed
