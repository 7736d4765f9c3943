- {endpoint: broker, path: "/queues/%2F/shop.orders?disable_stats=true", json: {name: shop.orders, durable: true}}
- endpoint: broker
  path: /policies/%2F/shop.orders
  json: {pattern: '^shop\.orders$', apply-to: queues, definition: {max-length: 10000}, priority: 0}
- {endpoint: broker, path: "/exchanges/%2F/shop.orders?disable_stats=true", json: {type: fanout, durable: true}}
- {endpoint: broker, path: /bindings/%2F/e/shop.orders/q/shop.orders, json: [{routing_key: ""}]}
- {endpoint: broker, external: /queues/%2F/shop.orders}
- {endpoint: broker, external: /policies/%2F/shop.orders}
- {endpoint: broker, external: /exchanges/%2F/shop.orders}
- {endpoint: broker, external: /bindings/%2F/e/shop.orders/q/shop.orders}
