{apiVersion: v1, kind: ConfigMap, metadata: {name: plain}, data: {key: old}}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: recreated}, data: {key: old}}
