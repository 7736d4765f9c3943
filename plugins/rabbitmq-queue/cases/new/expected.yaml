# oarlock format 3
delete:
  method: DELETE
  path: /queues/%2F/shop.orders
endpoint: broker
external: /queues/%2F/shop.orders
write:
  headers:
    content-type: application/json
  json:
    durable: true
  method: PUT
  path: /queues/%2F/shop.orders
---
delete:
  method: DELETE
  path: /policies/%2F/shop.orders
endpoint: broker
external: /policies/%2F/shop.orders
write:
  headers:
    content-type: application/json
  json:
    apply-to: queues
    definition:
      max-length: 10000
    pattern: ^shop\.orders$
  method: PUT
  path: /policies/%2F/shop.orders
---
delete:
  method: DELETE
  path: /exchanges/%2F/shop.orders
endpoint: broker
external: /exchanges/%2F/shop.orders
write:
  headers:
    content-type: application/json
  json:
    durable: true
    type: fanout
  method: PUT
  path: /exchanges/%2F/shop.orders
---
endpoint: broker
external: /bindings/%2F/e/shop.orders/q/shop.orders
write:
  headers:
    content-type: application/json
  json: {}
  method: POST
  path: /bindings/%2F/e/shop.orders/q/shop.orders
---
apiVersion: v1
data:
  password: eXMzcGlwZjR4ZHkyazVlYnllaHptYmMyM3g0aGg1NHA=
  username: c2hvcC5vcmRlcnMuYmlsbGluZw==
kind: Secret
metadata:
  name: orders-billing
  namespace: shop
---
delete:
  method: DELETE
  path: /users/shop.orders.billing
endpoint: broker
external: /users/shop.orders.billing
write:
  headers:
    content-type: application/json
  json:
    hashing_algorithm: rabbit_password_hashing_sha256
    password_hash: C9uxu0gP852vwPDUn4y341DNv2+RR4JYK4pDbPB7u4jz771s
    tags: []
  method: PUT
  path: /users/shop.orders.billing
---
delete:
  method: DELETE
  path: /permissions/%2F/shop.orders.billing
endpoint: broker
external: /permissions/%2F/shop.orders.billing
write:
  headers:
    content-type: application/json
  json:
    configure: ""
    read: ^shop\.orders$
    write: ""
  method: PUT
  path: /permissions/%2F/shop.orders.billing
---
apiVersion: v1
data:
  password: d25tYWtkcHVjajY0dDRucDhkZGU0Y3VqY2h4enhla3k=
  username: c2hvcC5vcmRlcnMuY2hlY2tvdXQ=
kind: Secret
metadata:
  name: orders-checkout
  namespace: shop
---
delete:
  method: DELETE
  path: /users/shop.orders.checkout
endpoint: broker
external: /users/shop.orders.checkout
write:
  headers:
    content-type: application/json
  json:
    hashing_algorithm: rabbit_password_hashing_sha256
    password_hash: Sr2dyktaEwFHGW2VrvmrPKQ6iQtRs7w9AkTwoP8YOBBs6l9n
    tags: []
  method: PUT
  path: /users/shop.orders.checkout
---
delete:
  method: DELETE
  path: /permissions/%2F/shop.orders.checkout
endpoint: broker
external: /permissions/%2F/shop.orders.checkout
write:
  headers:
    content-type: application/json
  json:
    configure: ""
    read: ""
    write: ^shop\.orders$
  method: PUT
  path: /permissions/%2F/shop.orders.checkout
---
apiVersion: examples.oarlock.dev/v1
kind: Queue
metadata:
  name: orders
  namespace: shop
spec:
  maxLength: 10000
  users:
    billing: Read
    checkout: Write
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for External broker:/queues/%2F/shop.orders to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for External broker:/queues/%2F/shop.orders to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  exchange: shop.orders
  observedGeneration: 1
  queue: shop.orders
