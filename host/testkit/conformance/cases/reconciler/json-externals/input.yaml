# Each SDK's helper makes the same requests of the same replies.
apiVersion: conformance.test/v1
kind: Script
metadata: {name: script}
spec:
  steps:
  - {call: json-external, manifest: {path: "/missing?page=1", body: {size: 1}}}
  - {call: json-external, manifest: {path: /posted, createAt: /all, body: {size: 1}}}
  - {call: json-external, manifest: {path: /current, body: {size: 1, ratio: 2.5, tags: [a], none: [], deep: {is: true}}}}
  - {call: json-external, manifest: {path: /differs, updateWith: PATCH, writeAt: /admin/differs, body: {tags: [a]}}}
  - {call: json-external, manifest: {path: /hidden, body: {password: secret}, compare: {}}}
  - {call: json-external, manifest: {path: "/list/{id}", listedAt: /list, keys: [type, name], body: {name: "a b/c", type: 1, size: 2}}}
  - {call: json-external, manifest: {path: "/list/{id}", listedAt: /list, keys: [name], body: {name: new}}}
  - {call: json-external, manifest: {path: "/wrapped/{id}", listedAt: /wrapped, keys: [name], items: /result, id: /key, body: {name: lost}, needsReply: true}}
  - {call: json-external, manifest: {path: "/wrapped/{id}", listedAt: /wrapped, keys: [name], items: /result, id: /key, body: {name: told}, needsReply: true}}
  - {call: json-external, manifest: {path: /replaced, body: {size: 1}, needsReply: true}}
  - {call: json-external, manifest: {path: /foreign, body: {size: 1}}}
