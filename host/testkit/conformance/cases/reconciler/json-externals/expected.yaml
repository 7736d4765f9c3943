# oarlock format 3
delete:
  method: DELETE
  path: /missing
endpoint: api
external: /missing
write:
  headers:
    content-type: application/json
  json:
    size: 1
  method: PUT
  path: /missing
---
delete:
  method: DELETE
  path: /posted
endpoint: api
external: /posted
write:
  headers:
    content-type: application/json
  json:
    size: 1
  method: POST
  path: /all
---
delete:
  method: DELETE
  path: /current
endpoint: api
external: /current
---
delete:
  method: DELETE
  path: /admin/differs
endpoint: api
external: /differs
write:
  headers:
    content-type: application/json
  json:
    tags:
    - a
  method: PATCH
  path: /admin/differs
---
delete:
  method: DELETE
  path: /hidden
endpoint: api
external: /hidden
---
delete:
  method: DELETE
  path: /list/{id}
endpoint: api
external: /list?name=a%20b%2Fc&type=1
lookUpId:
  fields:
    name: a b/c
    type: 1
  id: /id
  items: ""
  path: /list
write:
  headers:
    content-type: application/json
  json:
    name: a b/c
    size: 2
    type: 1
  method: PUT
  path: /list/7
---
delete:
  method: DELETE
  path: /list/{id}
endpoint: api
external: /list?name=new
lookUpId:
  fields:
    name: new
  id: /id
  items: ""
  path: /list
write:
  headers:
    content-type: application/json
  json:
    name: new
  method: POST
  path: /list
---
delete:
  method: DELETE
  path: /wrapped/{id}
endpoint: api
external: /wrapped?name=lost
lookUpId:
  fields:
    name: lost
  id: /key
  items: /result
  path: /wrapped
write:
  method: DELETE
  path: /wrapped/k%201
---
delete:
  method: DELETE
  path: /wrapped/{id}
endpoint: api
external: /wrapped?name=told
lookUpId:
  fields:
    name: told
  id: /key
  items: /result
  path: /wrapped
---
delete:
  method: DELETE
  path: /replaced
endpoint: api
external: /replaced
write:
  method: DELETE
  path: /replaced
---
delete:
  method: DELETE
  path: /foreign
endpoint: api
external: /foreign
---
apiVersion: conformance.test/v1
kind: Script
metadata:
  name: script
  namespace: default
spec:
  steps:
  - call: json-external
    manifest:
      body:
        size: 1
      path: /missing?page=1
  - call: json-external
    manifest:
      body:
        size: 1
      createAt: /all
      path: /posted
  - call: json-external
    manifest:
      body:
        deep:
          is: true
        none: []
        ratio: 2.5
        size: 1
        tags:
        - a
      path: /current
  - call: json-external
    manifest:
      body:
        tags:
        - a
      path: /differs
      updateWith: PATCH
      writeAt: /admin/differs
  - call: json-external
    manifest:
      body:
        password: secret
      compare: {}
      path: /hidden
  - call: json-external
    manifest:
      body:
        name: a b/c
        size: 2
        type: 1
      keys:
      - type
      - name
      listedAt: /list
      path: /list/{id}
  - call: json-external
    manifest:
      body:
        name: new
      keys:
      - name
      listedAt: /list
      path: /list/{id}
  - call: json-external
    manifest:
      body:
        name: lost
      id: /key
      items: /result
      keys:
      - name
      listedAt: /wrapped
      needsReply: true
      path: /wrapped/{id}
  - call: json-external
    manifest:
      body:
        name: told
      id: /key
      items: /result
      keys:
      - name
      listedAt: /wrapped
      needsReply: true
      path: /wrapped/{id}
  - call: json-external
    manifest:
      body:
        size: 1
      needsReply: true
      path: /replaced
  - call: json-external
    manifest:
      body:
        size: 1
      path: /foreign
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: "External api:/foreign exists and is not this Script's; rename the Script, or set adoption: Uncontrolled on the endpoint"
    observedGeneration: 1
    reason: NameTaken
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: "External api:/foreign exists and is not this Script's; rename the Script, or set adoption: Uncontrolled on the endpoint"
    observedGeneration: 1
    reason: NameTaken
    status: "True"
    type: Stalled
  observedGeneration: 1
