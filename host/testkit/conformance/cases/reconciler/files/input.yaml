# An empty file is not an absent one.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: files.paths}
  - {call: files.read, name: nested/greeting}
  - {call: files.read, name: empty}
  - {call: files.read, name: absent}
  - {call: response.set-status}
