# A condition is true, false or unknown. The status stays, since no step sets it.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.set-condition, name: Met, met: true, reason: One, message: grüße}
  - {call: response.set-condition, name: Unmet, met: false, reason: Two, message: second}
  - {call: response.set-condition, name: Open, reason: Three, message: third}
status: {note: earlier}
