# As a float of seconds, this delay is a little less than 1.001.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.requeue-after, milliseconds: 1001}
