apiVersion: v1
kind: ConfigMap
metadata: {name: a}
data: {key: old, other: old}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: a, namespace: other}
