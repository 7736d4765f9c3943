results:
- denials:
  - "conformance: spec.steps: grüße"
  - "conformance: no field"
  kind: Script
  name: script
  namespace: default
  verdict: denied
  warnings:
  - "conformance: careful"
