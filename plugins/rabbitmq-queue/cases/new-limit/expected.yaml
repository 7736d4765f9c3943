# oarlock format 3
delete:
  method: DELETE
  path: /queues/%2F/shop.orders
endpoint: broker
external: /queues/%2F/shop.orders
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
      max-length: 500
    pattern: ^shop\.orders$
  method: PUT
  path: /policies/%2F/shop.orders
---
delete:
  method: DELETE
  path: /exchanges/%2F/shop.orders
endpoint: broker
external: /exchanges/%2F/shop.orders
---
endpoint: broker
external: /bindings/%2F/e/shop.orders/q/shop.orders
---
apiVersion: examples.oarlock.dev/v1
kind: Queue
metadata:
  name: orders
  namespace: shop
spec:
  maxLength: 500
  users: {}
status:
  conditions:
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for External broker:/policies/%2F/shop.orders to become ready
    observedGeneration: 1
    reason: Progressing
    status: "False"
    type: Ready
  - lastTransitionTime: "2026-01-01T00:00:00Z"
    message: waiting for External broker:/policies/%2F/shop.orders to become ready
    observedGeneration: 1
    reason: Progressing
    status: "True"
    type: Reconciling
  exchange: shop.orders
  observedGeneration: 1
  queue: shop.orders
