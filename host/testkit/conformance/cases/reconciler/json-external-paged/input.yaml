# An item may be on a later page, so its absence from this one proves nothing.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: json-external, manifest: {path: "/list/{id}", listedAt: /list, keys: [name], body: {name: a}}}
