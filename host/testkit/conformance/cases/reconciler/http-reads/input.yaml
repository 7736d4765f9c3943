# A path with no recorded reply is not found.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: http.get, path: /a}
  - {call: http.get, path: "/a?page=2"}
  - {call: http.get, path: /absent}
  - {call: request.owns-external, name: mine}
  - {call: request.owns-external, name: other}
  - {call: request.last-reply, name: mine}
  - {call: request.last-reply, name: unanswered}
  - {call: response.set-status}
