results:
- kind: Script
  name: script
  namespace: default
  verdict: warned
  warnings:
  - "conformance: review.object: \"new\""
  - "conformance: review.old-object: \"old\""
  - "conformance: review.attributes: \"UPDATE by ada\""
