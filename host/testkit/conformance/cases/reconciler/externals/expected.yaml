# oarlock format 3
delete:
  method: DELETE
  path: /new
endpoint: api
external: new
write:
  headers:
    content-type: application/json
  json:
    size: 1
  method: PUT
  path: /new
---
delete:
  method: DELETE
  path: /list/{id}
endpoint: api
external: listed
lookUpId:
  fields:
    name: a
  id: /key
  items: /items
  path: /list
write:
  headers:
    content-type: application/json
  json:
    name: a
  method: POST
  path: /list
---
endpoint: api
external: settled
---
apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: response.add-external
    delete:
      method: DELETE
      path: /new
    name: new
    write:
      json:
        size: 1
      method: PUT
      path: /new
  - call: response.add-external
    delete:
      method: DELETE
      path: /list/{id}
    name: listed
    write:
      json:
        name: a
      method: POST
      path: /list
  - call: child.look-up-id
    field: /key
    manifest:
      name: a
    path: /list
    pointer: /items
  - call: child.after
    index: 0
  - call: response.add-external
    name: settled
  - call: response.delete-external
    name: unwanted
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: the plugin's answer would delete External api:left-out, which may hold data; to confirm that, run `oarlock prune script/script -n default`
    observedGeneration: 1
    reason: PruneHeld
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: the plugin's answer would delete External api:left-out, which may hold data; to confirm that, run `oarlock prune script/script -n default`
    observedGeneration: 1
    reason: PruneHeld
    status: "True"
    type: Stalled
  observedGeneration: 1
