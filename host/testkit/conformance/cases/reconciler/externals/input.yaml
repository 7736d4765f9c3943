# Externals are ordered like children.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: response.add-external, name: new, write: {method: PUT, path: /new, json: {size: 1}}, delete: {method: DELETE, path: /new}}
  - {call: response.add-external, name: listed, write: {method: POST, path: /list, json: {name: a}}, delete: {method: DELETE, path: "/list/{id}"}}
  - {call: child.look-up-id, path: /list, pointer: /items, manifest: {name: a}, field: /key}
  - {call: child.after, index: 0}
  - {call: response.add-external, name: settled}
  - {call: response.delete-external, name: unwanted}
