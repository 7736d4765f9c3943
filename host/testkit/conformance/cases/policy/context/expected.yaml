results:
- kind: Script
  name: script
  namespace: default
  verdict: warned
  warnings:
  - "conformance: context.get: \"a-here\""
  - "conformance: context.now: 1767225600000"
  - "conformance: files.read: \"conformance\""
  - "conformance: context.log: null"
