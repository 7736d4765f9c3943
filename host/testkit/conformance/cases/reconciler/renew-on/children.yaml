{apiVersion: v1, kind: ConfigMap, metadata: {name: current, annotations: {oarlock.dev/epoch: summer}}, data: {key: old}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: due, annotations: {oarlock.dev/epoch: spring}}, data: {key: old}}
