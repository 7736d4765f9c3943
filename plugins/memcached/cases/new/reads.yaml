apiVersion: v1
kind: ConfigMap
metadata: {name: images, namespace: platform}
data: {memcached: "memcached:1.6"}
