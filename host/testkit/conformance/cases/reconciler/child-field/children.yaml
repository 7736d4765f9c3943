{apiVersion: v1, kind: ConfigMap, metadata: {name: a, labels: {example.com/tier: web}}, data: {key: here}, immutable: false}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: other}, data: {key: there}}
