# This many milliseconds do not fit in 32 bits.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.requeue-after, milliseconds: 5184000000}
