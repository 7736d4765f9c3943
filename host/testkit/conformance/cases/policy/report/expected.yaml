results:
- denials:
  - "conformance: [first] spec.steps: grüße"
  kind: Script
  logged:
  - "conformance: [second] noted"
  name: script
  namespace: default
  verdict: denied
  warnings:
  - "conformance: [second] careful"
