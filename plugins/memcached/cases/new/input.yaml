apiVersion: examples.oarlock.dev/v1
kind: Memcached
metadata: {name: sessions, namespace: shop}
spec: {servers: 3}
