results:
- kind: Script
  name: script
  namespace: default
  verdict: warned
  warnings:
  - "conformance: review.object: null"
  - "conformance: review.old-object: \"old\""
  - "conformance: review.attributes: \"DELETE by ada\""
