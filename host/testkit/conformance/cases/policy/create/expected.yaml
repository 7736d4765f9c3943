results:
- kind: Script
  name: script
  namespace: default
  verdict: warned
  warnings:
  - "conformance: review.object: \"new\""
  - "conformance: review.old-object: null"
  - "conformance: review.attributes: \"CREATE by ada\""
